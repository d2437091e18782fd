"""The full-text index over all events. It is filled between turns and before a search, never during a step."""

import sqlite3
from collections.abc import Iterable, Iterator

from msgspec import Struct

from treadle.core.search import Query, excerpt, indexable, punctuation_words
from treadle.core.transcript import spoken
from treadle.journal.database import Database
from treadle.journal.rows import decode

_BATCH = 500


class Hit(Struct, frozen=True):
    session: str
    seq: int
    speaker: str
    excerpt: str


def _entries(rows: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    for event_id, data in rows:
        if text := spoken(decode(data))[1]:
            yield event_id, " ".join([indexable(text), *punctuation_words(text)])


def catch_up(database: Database) -> None:
    while database.query("SELECT 1 FROM events WHERE id > (SELECT last_event FROM search_progress) LIMIT 1"):
        with database.transaction() as connection:
            sql = "SELECT id, data FROM events WHERE id > (SELECT last_event FROM search_progress) ORDER BY id LIMIT ?"
            if rows := connection.execute(sql, (_BATCH,)).fetchall():
                connection.executemany("INSERT INTO search (rowid, text) VALUES (?, ?)", _entries(rows))
                connection.execute("UPDATE search_progress SET last_event = ?", (rows[-1][0],))


def erase_events(connection: sqlite3.Connection, session: int) -> None:
    """Remove the session's events, and every word of them from the index."""
    indexed = "SELECT id, data FROM events WHERE session = ? AND id <= (SELECT last_event FROM search_progress)"
    entries = _entries(connection.execute(indexed, (session,)))
    connection.executemany("INSERT INTO search (search, rowid, text) VALUES ('delete', ?, ?)", entries)
    connection.execute("INSERT INTO search (search) VALUES ('optimize')")  # until a merge, deleted words stay on disk
    connection.execute("DELETE FROM events WHERE session = ?", (session,))
    newest = "(SELECT coalesce(max(id), 0) FROM events)"  # SQLite will hand out the ids above it again
    connection.execute(f"UPDATE search_progress SET last_event = min(last_event, {newest})")


def search(database: Database, text: str, user: str, limit: int) -> list[Hit]:
    """The latest match in each of the user's sessions."""
    catch_up(database)
    query = Query(text)
    hits: dict[str, Hit] = {}
    for event_id, name, seq in _candidates(database, query, user):
        if name not in hits:
            for (data,) in database.query("SELECT data FROM events WHERE id = ?", (event_id,)):
                speaker, said = spoken(decode(data))
                if (position := query.find(said)) is not None:
                    hits[name] = Hit(name, seq, speaker, " ".join(excerpt(said, position, 120).split()))
        if len(hits) == limit:
            break
    return list(hits.values())


def _candidates(database: Database, query: Query, user: str) -> Iterator[tuple[int, str, int]]:
    """Newest first: whole words, which are cheap, and then beginnings of words."""
    sql = """SELECT events.id, name, seq FROM search
        CROSS JOIN events ON events.id = search.rowid CROSS JOIN sessions ON sessions.id = events.session
        WHERE user = ? AND search MATCH ? AND search.rowid < ? ORDER BY search.rowid DESC LIMIT ?"""
    for pattern in filter(None, (query.all_terms(prefixes=False), query.all_terms())):
        before, page = 2**62, _BATCH
        while rows := database.query(sql, (user, pattern, before, page)):
            yield from rows
            before, page = rows[-1][0], page * 2

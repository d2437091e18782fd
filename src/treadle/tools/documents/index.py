"""A full-text index of a library, which every search first brings up to date."""

import hashlib
import os
import sqlite3
import threading
import time
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from msgspec import msgpack

from treadle.core.cancel import Cancel
from treadle.core.events import Progress, Show
from treadle.core.search import FTS_TOKENIZER, Query, indexable
from treadle.stamps import UNSETTLED
from treadle.system import open_private
from treadle.tools.base import ToolError
from treadle.tools.documents.library import SUFFIXES, Library, Passage, is_document, passages

_RESULTS = 5
_MOST_RANKED = 5_000  # passages; ranking takes time for each
_SCHEMA = f"""
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS stamps (only INTEGER PRIMARY KEY, stamps BLOB);
CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, name TEXT, page INTEGER, heading TEXT, text TEXT);
CREATE INDEX IF NOT EXISTS passages_by_name ON passages (name);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(name, heading, text, content='', tokenize="porter {FTS_TOKENIZER}");
"""


class Index:
    def __init__(self, library: Library, cache: Path) -> None:
        self._library = library
        # A passage is taken out of the index by its words, so these must be folded as they were when it went in.
        key = os.fsencode(f"{library.root} {unicodedata.unidata_version} {_SCHEMA}")
        self._path = cache / f"{hashlib.sha256(key).hexdigest()[:24]}.index"
        self._lock = threading.Lock()

    def search(self, query: str, cancel: Cancel, show: Show) -> list[Passage]:
        phrases = Query(query).phrases()
        try:
            with self._lock, closing(self._connect()) as database, ThreadPoolExecutor(1) as beside:
                stamps = _stored_stamps(database)
                ranking = beside.submit(_rank, database, phrases)  # on the guess that nothing has changed
                unchanged, found = self._library.is_unchanged(stamps), ranking.result()
                if not unchanged:
                    stamps = self._update(database, cancel, show)
                    found = _rank(database, phrases)
        except (sqlite3.Error, OSError) as error:
            raise ToolError(
                f"The index {self._path} cannot be used: {error}. Check the disk's free space, "
                "or delete that file to have it built again."
            ) from error
        if not found and not any(map(is_document, stamps)):
            raise ToolError(f"{self._library.root} holds no documents. These count: {' '.join(SUFFIXES)}")
        return found

    def _connect(self) -> sqlite3.Connection:
        if not self._path.exists():
            os.close(open_private(self._path))
        database = sqlite3.connect(self._path, timeout=600, isolation_level=None, check_same_thread=False)
        database.executescript(_SCHEMA)
        return database

    def _update(self, database: sqlite3.Connection, cancel: Cancel, show: Show) -> dict[str, int]:
        """What was done before a cancel is kept."""
        database.execute("BEGIN IMMEDIATE")
        before, stamps = _stored_stamps(database), self._library.stamps()
        for name in before.keys() - stamps.keys():
            _remove(database, name)
        stale = [name for name, new in stamps.items() if is_document(name) and not before.get(name) == new != UNSETTLED]
        next_report = 0.0 if len(stale) >= 200 else time.monotonic() + 1
        for done, name in enumerate(stale):
            if cancel.ended:
                stamps |= dict.fromkeys(stale[done:], UNSETTLED)
                break
            if time.monotonic() >= next_report:
                show(Progress(f"Indexing documents: {done:,} of {len(stale):,}"))
                next_report = time.monotonic() + 1
            _remove(database, name)
            self._add(database, name, show)
        database.execute("REPLACE INTO stamps VALUES (1, ?)", (msgpack.encode(stamps),))
        database.execute("COMMIT")
        cancel.check()
        return stamps

    def _add(self, database: sqlite3.Connection, name: str, show: Show) -> None:
        try:
            text = self._library.read(name)
        except ToolError as error:
            show(Progress(f"Not indexed: {error}"))
            return
        if "\ufffd" in text:
            show(Progress(f"{name} is not all UTF-8, so some of it cannot be found. Save it as UTF-8."))
        for passage in passages(name, text):
            row = database.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", passage).lastrowid
            database.execute(
                "INSERT INTO words (rowid, name, heading, text) VALUES (?, ?, ?, ?)", (row, *_words(passage))
            )


def _remove(database: sqlite3.Connection, name: str) -> None:
    for row, *passage in database.execute("SELECT * FROM passages WHERE name = ?", (name,)).fetchall():
        removal = "INSERT INTO words (words, rowid, name, heading, text) VALUES ('delete', ?, ?, ?, ?)"
        database.execute(removal, (row, *_words(Passage(*passage))))
        database.execute("DELETE FROM passages WHERE id = ?", (row,))


def _words(passage: Passage) -> list[str]:
    return [indexable(part) for part in (passage.name.rpartition(".")[0], passage.heading, passage.text)]


def _stored_stamps(database: sqlite3.Connection) -> dict[str, int]:
    row = database.execute("SELECT stamps FROM stamps").fetchone()
    return msgpack.decode(row[0]) if row else {}


def _rank(database: sqlite3.Connection, phrases: list[str]) -> list[Passage]:
    """By BM25, in which a word counts most in a document's name, and more in a heading than in the text."""
    if not (expression := _expression(database, phrases)):
        return []
    best = "SELECT rowid, bm25(words, 6, 3, 1) AS score FROM words WHERE words MATCH ? ORDER BY score LIMIT ?"
    query = f"SELECT name, page, heading, text FROM ({best}) AS best JOIN passages ON id = best.rowid ORDER BY score"
    return [Passage(*row) for row in database.execute(query, (expression, _RESULTS))]


def _expression(database: sqlite3.Connection, phrases: list[str]) -> str:
    """Any of the phrases. If that is too many passages to rank, then those with one of the rarer phrases."""
    count = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
    counts = {phrase: database.execute(count, (phrase, _MOST_RANKED)).fetchone()[0] for phrase in phrases}
    present = sorted(filter(counts.get, phrases), key=counts.__getitem__)
    rare = present[:1]
    while len(rare) < len(present) and sum(counts[phrase] for phrase in present[: len(rare) + 1]) < _MOST_RANKED:
        rare = present[: len(rare) + 1]
    return " OR ".join(present) if rare == present else f"({' OR '.join(rare)}) AND ({' OR '.join(present)})"

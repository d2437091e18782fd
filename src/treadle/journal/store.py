"""The journal: every session of every user, and what can be done to one without running it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

import msgspec

from treadle.core.errors import ConfigError, StorageError
from treadle.core.events import Event, ModelReply, TurnStarted
from treadle.core.text import suggest
from treadle.journal import index, rows
from treadle.journal.database import Database
from treadle.journal.locks import SessionLock
from treadle.journal.names import check_name, random_name
from treadle.journal.rows import DEFAULT_USER, SessionInfo
from treadle.system import data_folder

_PAGE = 500


class Journal:
    """Threads may share one, and processes may share its file.

    Without `keep_index` the search index is filled only when somebody searches.
    """

    def __init__(self, path: str | Path | None = None, *, keep_index: bool = True) -> None:
        self.path = Path(path).resolve() if path else data_folder() / "sessions.db"
        self.keep_index = keep_index
        self.database = Database(self.path)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _select(self, condition: str, *parameters: object) -> list[SessionInfo]:
        return [SessionInfo(*row) for row in self.database.query(f"SELECT * FROM sessions {condition}", parameters)]

    def sessions(self, user: str = DEFAULT_USER, folder: Path | None = None, limit: int = 0) -> list[SessionInfo]:
        """The user's sessions, the latest first."""
        condition = "WHERE user = ? AND folder = coalesce(?, folder) ORDER BY updated DESC LIMIT ?"
        return self._select(condition, check_name(user, "user"), folder and str(folder), min(limit, 2**62) or -1)

    def find(self, name: str, user: str = DEFAULT_USER) -> SessionInfo | None:
        return next(iter(self._select("WHERE user = ? AND name = ?", check_name(user, "user"), check_name(name))), None)

    def get(self, name: str, user: str = DEFAULT_USER) -> SessionInfo:
        if session := self.find(name, user):
            return session
        latest = [session.name for session in self.sessions(user, limit=12)]
        raise ConfigError(f"There is no session named {name!r}. {suggest(name, latest)}")

    def unused_name(self, user: str = DEFAULT_USER) -> str:
        return next(name for name in iter(random_name, None) if not self.find(name, user))

    def lock(self, name: str, user: str = DEFAULT_USER) -> SessionLock:
        with self.database.explained():
            return SessionLock(self.path, check_name(user, "user"), check_name(name))

    def events(self, name: str, user: str = DEFAULT_USER) -> list[Event]:
        """All that happened, undone turns included. The first has the number 1."""
        return [event for _, event in self.read(self.get(name, user))]

    def read(self, session: SessionInfo, after: int = 0, without: str = "") -> Iterator[tuple[int, Event]]:
        """Numbered events, a page at a time, leaving out those of one type. A fork reads through its ancestors."""
        sql = """WITH RECURSIVE lineage (id, parent, parent_seq, last) AS (
                SELECT id, parent, parent_seq, 1 << 62 FROM sessions WHERE id = ?1
                UNION ALL
                SELECT s.id, s.parent, s.parent_seq, min(l.last, l.parent_seq)
                FROM sessions s JOIN lineage l ON s.id = l.parent
            ), owner AS (SELECT id, last FROM lineage WHERE parent_seq <= ?2 AND ?2 < last)
            SELECT seq, iif(type = ?3, NULL, data) FROM events
            WHERE session = (SELECT id FROM owner) AND seq > ?2 AND seq <= (SELECT last FROM owner)
            ORDER BY seq LIMIT ?4"""
        while page := self.database.query(sql, (session.id, after, without, _PAGE)):
            yield from ((seq, rows.decode(data)) for seq, data in page if data)
            after = page[-1][0]

    def length(self, session: SessionInfo) -> int:
        sql = (
            "SELECT coalesce(max(seq), (SELECT parent_seq FROM sessions WHERE id = ?1)) FROM events WHERE session = ?1"
        )
        return int(self.database.query(sql, (session.id,))[0][0])

    def search(self, query: str, user: str = DEFAULT_USER, limit: int = 20) -> list[index.Hit]:
        return index.search(self.database, query, check_name(user, "user"), limit)

    @contextmanager
    def _claim(self, name: str, user: str) -> Iterator[None]:
        with closing(self.lock(name, user)):
            if self.find(name, user):
                raise ConfigError(f"A session named {name!r} already exists. Choose another name, or delete it.")
            yield

    def create(self, name: str, events: Sequence[Event], folder: Path, user: str = DEFAULT_USER) -> SessionInfo:
        """A new session that holds these events, all or none."""
        with self._claim(name, user), self.database.transaction() as connection:
            session = rows.insert_session(connection, user, name, str(folder), time.time())
            for seq, event in enumerate(events, 1):
                rows.insert_event(connection, session, seq, event, msgspec.json.encode(event).decode())
            rows.update_summary(connection, session, events, time.time())
        return self.get(name, user)

    def fork(
        self,
        name: str,
        new_name: str | None = None,
        user: str = DEFAULT_USER,
        *,
        turn: int | None = None,
        step: int | None = None,
    ) -> SessionInfo:
        """A session that shares the parent's events up to its end, or to the end of a turn or a step."""
        parent, new_name = self.get(name, user), new_name or self.unused_name(user)
        events = _through([event for _, event in self.read(parent)], turn, step)
        with self._claim(new_name, user), self.database.transaction() as connection:
            self.get(name, user)  # it may have been deleted meanwhile
            fork = rows.insert_session(connection, user, new_name, parent.folder, time.time())
            sql = "UPDATE sessions SET parent = ?, parent_seq = ? WHERE id = ?"
            connection.execute(sql, (parent.id, len(events), fork))
            rows.update_summary(connection, fork, events, time.time())
        return self.get(new_name, user)

    def rename(self, name: str, new_name: str, user: str = DEFAULT_USER) -> None:
        with closing(self.lock(name, user)):
            session = self.get(name, user)
            if new_name != name:
                with self._claim(new_name, user):
                    self.database.query("UPDATE sessions SET name = ? WHERE id = ?", (new_name, session.id))

    def delete(self, name: str, user: str = DEFAULT_USER) -> None:
        """Erase the session's text from the disk. What its forks share passes to the one that shares most."""
        with closing(self.lock(name, user)), self.database.transaction() as connection:
            session = self.get(name, user)
            for heir in self._select("WHERE parent = ? ORDER BY parent_seq DESC LIMIT 1", session.id):
                sql = "UPDATE events SET session = ? WHERE session = ? AND seq <= ?"
                connection.execute(sql, (heir.id, session.id, heir.parent_seq))
                connection.execute("UPDATE sessions SET parent = ? WHERE parent = ?", (heir.id, session.id))
                sql = "UPDATE sessions SET parent = ?, parent_seq = min(parent_seq, ?) WHERE id = ?"
                connection.execute(sql, (session.parent, session.parent_seq, heir.id))
            index.erase_events(connection, session.id)
            connection.execute("DELETE FROM sessions WHERE id = ?", (session.id,))
        if self.database.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise StorageError(
                f"{name!r} is deleted, but its text stays in {self.path}-wal until the program that is reading "
                "the journal lets go of it. Close that program."
            )


def _through(events: list[Event], turn: int | None, step: int | None) -> list[Event]:
    """Turns and steps count from 1, over the whole session. A step is a reply and its results."""
    if turn is not None and step is not None:
        raise ConfigError("Fork at a turn or at a step, not both.")
    kind, number = (TurnStarted, turn) if step is None else (ModelReply, step)
    if number is None:
        return events
    starts = [place for place, event in enumerate(events) if isinstance(event, kind)]
    if not 1 <= number <= len(starts):
        word = "turn" if step is None else "step"
        raise ConfigError(f"There is no {word} {number}: the session has {len(starts)}, counted from 1.")
    ends = (n for n in range(starts[number - 1] + 1, len(events)) if isinstance(events[n], TurnStarted | kind))
    return events[: next(ends, len(events))]

"""One work tree's checkpoints, in one SQLite file. A checkpoint holds only what differs from the one before it."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from msgspec import msgpack

from treadle.core.errors import StorageError, TreadleError
from treadle.system import open_private
from treadle.workspace.files import ABSENT, IGNORED, LEFT_OUT, Entry

KEPT_DAYS = 30
_DAY = 86_400
_SCHEMA = (
    "CREATE TABLE contents (digest BLOB UNIQUE, content BLOB)",
    "CREATE TABLE checkpoints (number INTEGER PRIMARY KEY, name TEXT UNIQUE, used REAL)",
    "CREATE TABLE entries (path BLOB, since INTEGER, mode INTEGER, digest BLOB, PRIMARY KEY (path, since))",
    "CREATE INDEX entries_by_checkpoint ON entries (since)",
    f"CREATE INDEX entries_left_out ON entries (path) WHERE mode = {LEFT_OUT}",
    "CREATE TABLE latest (stamps BLOB)",
    "INSERT INTO latest VALUES (x'80')",  # an empty map
    "PRAGMA user_version = 1",
)


@contextmanager
def open_store(path: Path) -> Iterator["Store"]:
    """One transaction. Other processes and threads wait until it ends."""
    try:
        if not path.exists():
            os.close(open_private(path))
        with closing(sqlite3.connect(path, timeout=300, isolation_level=None)) as database:
            if not path.stat().st_size:
                database.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL")
            database.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16000; BEGIN IMMEDIATE")
            if not database.execute("PRAGMA user_version").fetchone()[0]:
                for statement in _SCHEMA:
                    database.execute(statement)
            yield Store(database, path)
            database.execute("COMMIT")
    except sqlite3.Error as error:
        raise StorageError(
            f"Cannot use the checkpoints in {path}: {error}. Check the disk's free space. "
            "If the file is damaged, delete it; earlier turns can then not be undone."
        ) from error


class Store:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._run = database.execute
        self._path = path
        newest = self._run("SELECT number, name FROM checkpoints ORDER BY number DESC LIMIT 1").fetchone()
        self._newest: int = newest[0] if newest else 0
        self._name: str = newest[1] if newest else ""
        self._changed = not newest

    def stamps(self) -> dict[bytes, int]:
        """Every path of the newest checkpoint, with the stamp that it had then."""
        stamps: dict[bytes, int] = msgpack.decode(self._run("SELECT stamps FROM latest").fetchone()[0])
        return stamps

    def set_stamps(self, stamps: dict[bytes, int]) -> None:
        self._run("UPDATE latest SET stamps = ?", (msgpack.encode(stamps),))

    def put(self, path: bytes, entry: Entry, content: bytes = b"") -> None:
        """Make it part of the checkpoint that `seal` will name."""
        if entry == (self._stored(path, self._newest) if self._newest else ABSENT):
            return
        self._changed = True
        self._run("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", (path, self._newest + 1, *entry))
        if entry.saved:
            self._run("INSERT OR IGNORE INTO contents VALUES (?, ?)", (entry.digest, content))

    def seal(self) -> str:
        """The name of the new checkpoint, or of the newest if nothing differs from it."""
        now = time.time()
        if self._changed:
            self._newest, self._name = self._newest + 1, os.urandom(10).hex()
            self._run("INSERT INTO checkpoints VALUES (?, ?, ?)", (self._newest, self._name, now))
        # Times count to the day, so that most checkpoints of an unchanged tree write nothing.
        self._run("UPDATE checkpoints SET used = ? WHERE number = ? AND used < ?", (now, self._newest, now - _DAY))
        expiry = now - (KEPT_DAYS + 1) * _DAY
        (oldest,) = self._run("SELECT used FROM checkpoints ORDER BY number LIMIT 1").fetchone()
        if oldest < expiry - _DAY:
            self._prune(expiry)
        if self._changed:
            self._remove_abandoned_stores(expiry)
        return self._name

    def left_out(self) -> list[bytes]:
        ever = self._run(f"SELECT DISTINCT path FROM entries WHERE mode = {LEFT_OUT} ORDER BY path").fetchall()
        return [path for (path,) in ever if self._stored(path, self._newest).mode == LEFT_OUT]

    def differences(self, before: str, after: str) -> list[tuple[bytes, Entry, Entry]]:
        """Each path that differs between two checkpoints, with what is there in the one and in the other."""
        first, second = self._number(before), self._number(after)
        query = "SELECT DISTINCT path FROM entries WHERE since > ? AND since <= ?"
        paths = sorted(path for (path,) in self._run(query, sorted((first, second))))
        found = ((path, self._entry(path, first), self._entry(path, second)) for path in paths)
        return [(path, old, new) for path, old, new in found if old != new and not path.endswith(b"/")]

    def content(self, entry: Entry) -> bytes:
        return bytes(self._run("SELECT content FROM contents WHERE digest = ?", (entry.digest,)).fetchone()[0])

    def _number(self, name: str) -> int:
        if row := self._run("SELECT number FROM checkpoints WHERE name = ?", (name,)).fetchone():
            return int(row[0])
        raise TreadleError(
            f"That turn's checkpoint is not kept here. Checkpoints are pruned after {KEPT_DAYS} days, and belong to "
            "the folder and the machine where they were taken. Use git to take the files back."
        )

    def _entry(self, path: bytes, number: int) -> Entry:
        """A path in a folder that was not looked into may well have been there, so it counts as ignored."""
        entry, folder = self._stored(path, number), path
        while entry == ABSENT and (folder := folder.rpartition(b"/")[0]):
            entry = ABSENT if self._stored(folder + b"/", number) == ABSENT else IGNORED
        return entry

    def _stored(self, path: bytes, number: int) -> Entry:
        query = "SELECT mode, digest FROM entries WHERE path = ? AND since <= ? ORDER BY since DESC LIMIT 1"
        return Entry(*(self._run(query, (path, number)).fetchone() or ABSENT))

    def _prune(self, expiry: float) -> None:
        (first,) = self._run("SELECT min(number) FROM checkpoints WHERE used >= ?", (expiry,)).fetchone()
        self._run("DELETE FROM checkpoints WHERE number < ?", (first,))
        self._run(
            "DELETE FROM entries WHERE since <= :first AND (mode = 0 OR EXISTS (SELECT 1 FROM entries AS later "
            "WHERE later.path = entries.path AND later.since > entries.since AND later.since <= :first))",
            {"first": first},
        )
        self._run("DELETE FROM contents WHERE digest NOT IN (SELECT digest FROM entries)")

    def _remove_abandoned_stores(self, expiry: float) -> None:
        for other in self._path.parent.glob(f"*{self._path.suffix}"):
            with suppress(OSError):
                if other != self._path and other.stat().st_mtime < expiry:
                    other.unlink()

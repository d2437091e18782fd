"""One SQLite file: opening it, migrating it, and putting its faults into words. docs/journal.md has the schema."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from treadle.core.errors import ConfigError, StorageError
from treadle.core.search import FTS_TOKENIZER
from treadle.system import open_private, sync_file

APPLICATION_ID = 0x74726564
BUSY_SECONDS = 60

# The format's version is the number of migrations applied. Append to this list; never edit a released entry.
MIGRATIONS = [
    [
        f"PRAGMA application_id = {APPLICATION_ID}",
        """CREATE TABLE sessions (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            user TEXT NOT NULL,
            name TEXT NOT NULL,
            folder TEXT NOT NULL,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            title TEXT NOT NULL DEFAULT '',
            status TEXT,
            parent INTEGER REFERENCES sessions,
            parent_seq INTEGER NOT NULL DEFAULT 0,
            UNIQUE (user, name)
        )""",
        "CREATE INDEX sessions_by_recency ON sessions (user, updated)",
        """CREATE TABLE events (
            id INTEGER PRIMARY KEY,
            session INTEGER NOT NULL REFERENCES sessions,
            seq INTEGER NOT NULL,
            type TEXT NOT NULL,
            data TEXT NOT NULL,
            UNIQUE (session, seq)
        )""",
        f'CREATE VIRTUAL TABLE search USING fts5 (text, content = "", columnsize = 0, tokenize = "{FTS_TOKENIZER}")',
        "CREATE TABLE search_progress (last_event INTEGER NOT NULL)",
        "INSERT INTO search_progress VALUES (0)",
    ],
]

_NO_ROOM = "Free some disk space, then resume; what was recorded is safe."
_NO_ACCESS = "Make its folder writable, or choose another: with TREADLE_HOME, or for a batch with -o."
DAMAGED = "It was left as it is. Restore it from a backup, try sqlite3's .recover, or move it aside to start afresh."
_CURES = {
    sqlite3.SQLITE_FULL: _NO_ROOM,
    sqlite3.SQLITE_IOERR: f"The disk may be full or failing. {_NO_ROOM}",
    sqlite3.SQLITE_CORRUPT: DAMAGED,
    sqlite3.SQLITE_NOTADB: DAMAGED,
    sqlite3.SQLITE_BUSY: "Another program has kept it locked. Close that program, then resume.",
}


class Database:
    """A connection that threads share, one statement or transaction at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._log_path = f"{os.path.realpath(path)}-wal"  # SQLite follows links too
        self._lock = threading.RLock()
        with self.explained():
            if not path.exists():  # closing a descriptor would drop the locks of this process's other connections
                os.close(open_private(path))
            self._connection = sqlite3.connect(
                path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare()
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self) -> None:
        version = self._version()
        self._enter_wal_mode()
        self._connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        if version < len(MIGRATIONS):
            with self.transaction() as connection:
                for migration in MIGRATIONS[self._version() :]:  # another process may have got here first
                    for statement in migration:
                        connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _version(self) -> int:
        [(version, application, tables)] = self.query(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        )
        if tables and application != APPLICATION_ID:
            raise StorageError(f"{self.path} is another program's database. Move it, or set TREADLE_HOME elsewhere.")
        if version > len(MIGRATIONS):
            raise StorageError(f"{self.path} was written by a newer treadle (format {version}). Upgrade treadle.")
        return int(version)

    def _enter_wal_mode(self) -> None:
        """SQLite does not apply the busy timeout to this switch, so first starts at once would fail."""
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            cure = _CURES.get(code, _NO_ACCESS if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN) else "")
            raise StorageError(f"Cannot use the journal {self.path}: {error}. {cure}".strip()) from error
        except UnicodeEncodeError as error:
            raise ConfigError(
                f"{error.object!r} is not UTF-8, so the journal cannot take it. Rename or retype it."
            ) from None
        except OSError as error:
            import errno

            cure = _NO_ROOM if error.errno in (errno.ENOSPC, errno.EDQUOT) else _NO_ACCESS
            raise StorageError(f"Cannot use the journal {self.path}: {error}. {cure}") from error

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._lock, self.explained():
            return self._connection.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self, durable: bool = False, one_statement: bool = False) -> Iterator[sqlite3.Connection]:
        """Any commit survives the process. A durable one waits for the disk, and so survives the machine."""
        with self.explained():
            with self._lock, self._connection as connection:
                if not one_statement:  # which is a transaction by itself
                    connection.execute("BEGIN IMMEDIATE")
                yield connection
            if durable:  # what `synchronous = FULL` adds, but without making every other writer wait for the disk
                sync_file(self._log_path)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

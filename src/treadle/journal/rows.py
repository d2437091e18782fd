"""Sessions and events as they are stored."""

import sqlite3
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from treadle.core.errors import StorageError
from treadle.core.events import Event, Status, TurnEnded, TurnResumed, TurnStarted
from treadle.core.text import one_line
from treadle.journal.database import DAMAGED

DEFAULT_USER = "default"
SUMMARISED = (TurnStarted, TurnResumed, TurnEnded)  # the events that `update_summary` heeds
_DECODER = msgspec.json.Decoder(Event)


class SessionInfo(Struct, frozen=True):
    """A row of the `sessions` table, in the order of its columns."""

    id: int
    user: str
    name: str
    folder: str
    created: float
    updated: float
    title: str  # the start of the first task
    status: Status | None  # how the latest turn ended; None while it runs, or after a crash
    parent: int | None
    parent_seq: int


def decode(data: str | bytes) -> Event:
    try:
        event: Event = _DECODER.decode(data)
    except msgspec.DecodeError as error:
        raise StorageError(f"The journal holds an event that cannot be read: {error}. {DAMAGED}") from error
    return event


def insert_session(connection: sqlite3.Connection, user: str, name: str, folder: str, now: float) -> int:
    sql = "INSERT INTO sessions (user, name, folder, created, updated) VALUES (?, ?, ?, ?, ?)"
    return connection.execute(sql, (user, name, folder, now, now)).lastrowid or 0


def insert_event(connection: sqlite3.Connection, session: int, seq: int, event: Event, data: str) -> None:
    sql = "INSERT INTO events (session, seq, type, data) VALUES (?, ?, ?, ?)"
    connection.execute(sql, (session, seq, event.type, data))


def update_summary(connection: sqlite3.Connection, session: int, events: Iterable[Event], now: float) -> None:
    """Keep the columns that a listing shows in step with the turns."""
    for event in events:
        if isinstance(event, SUMMARISED):
            status = event.status if isinstance(event, TurnEnded) else None
            title = one_line(event.task, 100) if isinstance(event, TurnStarted) else ""
            sql = "UPDATE sessions SET updated = ?, status = ?, title = coalesce(nullif(title, ''), ?) WHERE id = ?"
            connection.execute(sql, (now, status, title, session))

"""A session that is open for writing: its lock, its state, and the one way to change that state."""

import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from treadle.core.events import Event, Listener, Live, OutputKept, Redone, ToolStarted, TurnEnded, Undone
from treadle.core.secrets import Secrets
from treadle.core.state import State, replay
from treadle.journal import index, rows
from treadle.journal.store import Journal


class Session:
    """A new one is stored with its first event, so a run that never starts leaves nothing behind."""

    def __init__(self, journal: Journal, name: str, user: str, folder: Path) -> None:
        self.journal, self.name, self.user = journal, name, user
        self.secrets, self.closed = Secrets(), False
        self.listeners: list[Listener] = []
        self._lock = journal.lock(name, user)
        try:
            info = journal.find(name, user)
            self.id = info.id if info else 0
            self.folder = Path(info.folder) if info else folder
            self.length = journal.length(info) if info else 0
            self.state = self._replay()
        except BaseException:
            self.close()
            raise

    def _replay(self) -> State:
        return replay(self.events())

    def events(self) -> list[Event]:
        """All but the long forms of shortened results."""
        return [event for _, event in self.read(without="output_kept")]

    def read(self, after: int = 0, without: str = "") -> Iterator[tuple[int, Event]]:
        info = self.journal.find(self.name, self.user)
        return self.journal.read(info, after, without) if info else iter(())

    def record(self, event: Event) -> None:
        """Commit the event, fold it into the state, and only then show it."""
        event, data = self._encode(event)
        durable, one_statement = isinstance(event, ToolStarted), self.id > 0 and not isinstance(event, rows.SUMMARISED)
        with self.journal.database.transaction(durable, one_statement) as connection:
            session = self.id or rows.insert_session(connection, self.user, self.name, str(self.folder), event.at)
            rows.insert_event(connection, session, self.length + 1, event, data)
            rows.update_summary(connection, session, [event], time.time())
        self.id, self.length = session, self.length + 1
        if isinstance(event, Undone | Redone):
            self.state = self._replay()
        else:
            self.state.apply(event)
        if not isinstance(event, OutputKept):
            self.show(event)
        if isinstance(event, TurnEnded) and self.journal.keep_index:
            index.catch_up(self.journal.database)

    def recover(self) -> None:
        """Read the state afresh, after an exception that may have struck between a commit and its fold."""
        if info := self.journal.find(self.name, self.user):
            self.id, self.length, self.state = info.id, self.journal.length(info), self._replay()

    def show(self, item: Event | Live) -> None:
        for listener in self.listeners:
            listener(item)

    def _encode(self, event: Event) -> tuple[Event, str]:
        """The event and its JSON, with no key and no broken character in either."""
        try:
            data = msgspec.json.encode(event).decode()
            if not self.secrets.are_in_json(data):
                return event, data
        except UnicodeEncodeError:
            pass
        data = msgspec.json.encode(self.secrets.clean(msgspec.to_builtins(event))).decode()
        return rows.decode(data), data

    def close(self) -> None:
        self.closed = True
        self._lock.close()

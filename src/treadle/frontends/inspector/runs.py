"""What there is to inspect: sessions in a journal, and files. Either may still be growing."""

from contextlib import suppress
from pathlib import Path
from typing import Protocol

from treadle.core.errors import ConfigError, StorageError
from treadle.core.events import Event
from treadle.core.text import suggest, well_formed
from treadle.formats.reading import read_file
from treadle.journal.rows import DEFAULT_USER, SessionInfo
from treadle.journal.store import Journal

_BATCH_JOURNAL = "journal.db"
_ENDING = ".traj.json"


class Run(Protocol):
    key: object  # tells it from the other runs, from one listing to the next
    name: str
    status: str  # as far as it is known without reading the run
    about: str

    def events(self) -> list[Event]:
        """The same list as last time, if nothing has changed. Raises `TreadleError`."""


class SessionRun:
    def __init__(self, journal: Journal, session: SessionInfo) -> None:
        self._journal, self._session = journal, session
        self.key: object = session.id
        self.name, self.about = session.name, session.title
        self.status: str = session.status or "Unfinished"
        self._events: list[Event] = []
        self._last = 0

    def events(self) -> list[Event]:
        if new := list(self._journal.read(self._session, self._last, without="output_kept")):
            self._last, self._events = new[-1][0], self._events + [event for _, event in new]
        return self._events


class FileRun:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.key: object = path
        self.name, self.status, self.about = well_formed(path.name).removesuffix(_ENDING), "", well_formed(str(path))
        self._events: list[Event] | None = None
        self._version = (0, 0)

    def events(self) -> list[Event]:
        version = self._version
        with suppress(OSError):
            if self._path.is_file():  # a pipe can be read only once
                stat = self._path.stat()
                version = stat.st_mtime_ns, stat.st_size
        if self._events is None or version != self._version:
            self._version, self._events = version, self._events or []  # a bad version is read only once
            self._events = [event for _, event in read_file(self._path)]
        return self._events


class Shelf:
    """The runs that a command line names, and the one to show first."""

    def __init__(self, journal: Journal, user: str, target: str | None) -> None:
        self._journal: Journal | None = journal
        self._batch: Journal | None = None
        self._path: Path | None = None
        self._user = user
        sessions = journal.sessions(user)
        if target is None and not Path(_BATCH_JOURNAL).is_file():
            here = str(Path.cwd().resolve())
            target = next((s.name for s in sessions if s.folder == here), sessions[0].name if sessions else None)
        names = [session.name for session in sessions]
        if target not in names:
            self._path = Path(target or ".")
            if not self._path.exists():
                hint = suggest(target or "", names[:12]) if names else ""
                raise ConfigError(f"There is no session, file or folder named {target!r}. {hint}".strip())
            if (self._path / _BATCH_JOURNAL).is_file():
                with suppress(StorageError):  # a folder that cannot be written to still has its trajectories
                    self._batch = Journal(self._path / _BATCH_JOURNAL, keep_index=False)
            self._journal, self._user = self._batch, DEFAULT_USER
        runs = self.runs()
        if not runs:
            raise ConfigError(f"There is no session, and no *{_ENDING} file under {str(self._path)!r}, to inspect.")
        self.first = runs[0] if self._path else next((run for run in runs if run.name == target), runs[0])

    def runs(self) -> list[Run]:
        """As they are now: a user's sessions with the latest first, or a folder's runs by name."""
        runs: list[Run] = []
        if self._journal:
            runs += [SessionRun(self._journal, session) for session in self._journal.sessions(self._user)]
        if self._path is None:
            return runs
        if not self._path.is_dir():
            return [FileRun(self._path)]
        in_journal = {self._path / run.name / f"{run.name}{_ENDING}" for run in runs}
        runs += [FileRun(path) for path in self._path.rglob(f"*{_ENDING}") if path not in in_journal]
        return sorted(runs, key=lambda run: (run.name, run.about))

    def close(self) -> None:
        if self._batch:
            self._batch.close()

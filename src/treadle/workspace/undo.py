"""A turn's changes to the working tree: recording them, showing them, and taking them back with the turn."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.events import Checkpointed, Event, Progress, Redone, ToolStarted, TurnStarted, Undone
from treadle.core.state import standing
from treadle.journal.session import Session
from treadle.system import data_folder
from treadle.workspace.checkpoints import Change, Checkpoints, Restored

Span = tuple[Checkpointed, Checkpointed]
NO_CHANGES = "No checkpoint of this session shows a changed file. Outside a git work tree none are taken."


def _checkpoints(folder: str) -> Checkpoints:
    if found := Checkpoints.find(Path(folder), data_folder() / "checkpoints"):
        return found
    raise TreadleError(f"{folder} is no longer a git work tree, so its checkpoints cannot be used.")


class Recorder:
    """Opens a span before a turn's first change and closes it when the turn stops. A failure stops only itself."""

    def __init__(self, session: Session, folder: str | None) -> None:
        self._session, self._folder = session, folder

    def open(self) -> None:
        if self._folder and not _open_span(self._session):
            folder, self._folder = self._folder, None
            if Checkpoints.find(Path(folder), data_folder() / "checkpoints"):
                _take(self._session, folder)

    def close(self) -> None:
        if opened := _open_span(self._session):
            _take(self._session, opened.folder)


def close_after_kill(session: Session) -> None:
    """Close a span that was left open. Since then the user may have been at work."""
    if opened := _open_span(session):
        _take(session, opened.folder, left_open=opened.tree)


def _open_span(session: Session) -> Checkpointed | None:
    taken = session.state.turn.checkpoints
    return taken[-1] if len(taken) % 2 else None


def _take(session: Session, folder: str, left_open: str = "") -> None:
    try:
        checkpoints = _checkpoints(folder)
        taken = checkpoints.take()
        later = checkpoints.changed_since(session.state.clock, left_open, taken.tree) if left_open else ()
    except TreadleError as error:
        session.show(Progress(f"No checkpoint, so undo will not bring files back. {error}"))
    else:
        session.record(replace(taken, folder=folder, changed_later=later))


def _spans(events: Iterable[Event]) -> list[Span]:
    taken = [event for event in events if isinstance(event, Checkpointed)]
    return list(zip(taken[::2], taken[1::2], strict=False))


def _turns(events: Iterable[Event]) -> list[list[Event]]:
    turns: list[list[Event]] = []
    for event in standing(events)[0]:
        if isinstance(event, TurnStarted):
            turns.append([])
        if turns:
            turns[-1].append(event)
    return turns


def changes(session: Session) -> list[Change]:
    """What the latest turn changed."""
    spans = _spans(session.state.turn.checkpoints)
    return _checkpoints(spans[0][0].folder).changes(spans[0][0].tree, spans[-1][1].tree) if spans else []


def diff(events: Iterable[Event], whole_session: bool = False) -> bytes:
    """A patch of the latest turn that changed files, or of all of them."""
    changed = []
    for turn in _turns(events):
        if taken := [event for event in turn if isinstance(event, Checkpointed)]:
            now = taken[-1] if not len(taken) % 2 else _checkpoints(taken[-1].folder).take()
            changed += [(taken[0], now)] if taken[0].tree != now.tree else []
    if not changed:
        return b""
    before = changed[0 if whole_session else -1][0]
    return _checkpoints(before.folder).diff(before.tree, changed[-1][1].tree)


def undo(session: Session) -> Restored:
    """Take back the latest turn, files first: if that is cut short, a second undo finishes it."""
    close_after_kill(session)
    if not (turns := _turns(session.events())):
        raise TreadleError("There is no turn to undo.")
    restored = _restore(turns[-1], [(after, before) for before, after in reversed(_spans(turns[-1]))])
    session.record(Undone())
    return replace(restored, caveat=_caveat(turns[-1]))


def _caveat(turn: list[Event]) -> str:
    if not _spans(turn) and any(isinstance(event, ToolStarted) and not event.read_only for event in turn):
        return "It ran without a checkpoint, as outside a git work tree, so what its calls changed stays changed."
    return ""


def redo(session: Session) -> Restored:
    if not (undone := standing(session.events())[1]):
        raise TreadleError("There is nothing to redo. A turn can be redone only until the next input.")
    restored = _restore(undone[-1], _spans(undone[-1]))
    session.record(Redone())
    return restored


def _restore(turn: list[Event], moves: list[Span]) -> Restored:
    """Only the spans count, so what the user did while the turn stood still is not taken for the agent's work."""
    files = Restored([], [])
    if moves:
        spared = {path for now, _ in moves for path in now.changed_later}
        files = _checkpoints(moves[0][0].folder).restore([(now.tree, wanted.tree) for now, wanted in moves], spared)
    return replace(files, task=next((event.task for event in turn if isinstance(event, TurnStarted)), ""))

"""A turn's changes to the working tree: recording them, showing them, and taking them back with the turn."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from treadle.core.errors import TreadleError
from treadle.core.events import (
    Checkpointed,
    Event,
    Progress,
    Redone,
    ToolStarted,
    TurnStarted,
    Undone,
)
from treadle.core.state import standing
from treadle.journal.session import Session
from treadle.system import data_folder
from treadle.workspace.checkpoints import Change, Checkpoints, Restored

Span = tuple[Checkpointed, Checkpointed]
NO_CHANGES = "No checkpoint shows a changed file. They are taken only in a git work tree."


def _checkpoints(folder: str) -> Checkpoints:
    if found := Checkpoints.find(Path(folder), data_folder() / "checkpoints"):
        return found
    raise TreadleError(f"{folder} is no longer a git work tree, so its checkpoints cannot be used.")


class Recorder:
    """Opens a span before a turn's first change and closes it when the turn stops. A failure stops only itself."""

    def __init__(self, session: Session, folder: str | None) -> None:
        self._session, self._folder = session, folder

    def open(self) -> None:
        if self._folder and not len(self._session.state.turn.checkpoints) % 2:
            folder, self._folder = self._folder, None
            if Checkpoints.find(Path(folder), data_folder() / "checkpoints"):
                self._take(folder)

    def close(self) -> None:
        if len(taken := self._session.state.turn.checkpoints) % 2:
            self._take(taken[-1].folder)

    def close_late(self) -> None:
        """For a span that a kill left open. Since then the user may have been at work."""
        if len(taken := self._session.state.turn.checkpoints) % 2:
            self._take(taken[-1].folder, opened=taken[-1])

    def _take(self, folder: str, opened: Checkpointed | None = None) -> None:
        try:
            checkpoints = _checkpoints(folder)
            taken = checkpoints.take()
            later = checkpoints.changed_since(self._session.state.clock, opened.tree, taken.tree) if opened else ()
        except TreadleError as error:
            self._session.show(Progress(f"No checkpoint, so undo will not bring files back. {error}"))
        else:
            self._session.record(replace(taken, folder=folder, changed_later=later))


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


def _events(session: Session) -> list[Event]:
    return [event for _, event in session.read(without="output_kept")]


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
    Recorder(session, None).close_late()
    if not (turns := _turns(_events(session))):
        raise TreadleError("There is no turn to undo.")
    restored = _restore(turns[-1], [(after, before) for before, after in reversed(_spans(turns[-1]))])
    session.record(Undone())
    return replace(restored, caveat=_caveat(turns[-1]))


def _caveat(turn: list[Event]) -> str:
    if not _spans(turn) and any(isinstance(event, ToolStarted) and not event.read_only for event in turn):
        return "It ran without a checkpoint, as outside a git work tree, so what its calls changed stays changed."
    return ""


def redo(session: Session) -> Restored:
    if not (undone := standing(_events(session))[1]):
        raise TreadleError("There is nothing to redo. A turn can be redone only until the next input.")
    restored = _restore(undone[-1], _spans(undone[-1]))
    session.record(Redone())
    return restored


def _restore(turn: list[Event], moves: list[Span]) -> Restored:
    """Span by span, so that what the user did while the turn stood still is not taken for the agent's work."""
    done = [_checkpoints(now.folder).restore(now.tree, wanted.tree, set(now.changed_later)) for now, wanted in moves]
    left_alone = {path for part in done for path in part.left_alone}
    restored = {path for part in done for path in part.restored} - left_alone
    task = next((event.task for event in turn if isinstance(event, TurnStarted)), "")
    return Restored(sorted(restored), sorted(left_alone), task)

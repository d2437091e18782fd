"""Makes a file's events into a session that is safe to continue.

Only the conversation comes along: nothing that chooses a server, an environment or files to restore, and no call
that is still waiting to run.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from treadle.core import events as e
from treadle.core import wording
from treadle.core.state import State, standing
from treadle.formats.reading import read_file, unreadable

_LEFT_BEHIND = e.Configured | e.EnvironmentAttached | e.Checkpointed | e.Overflowed
_INLINE_IMAGE = re.compile(r"data:image/[\w.+-]+;base64,")  # any other address would be fetched
_NEEDS_A_TURN = e.ModelReply | e.TurnResumed | e.Noted | e.Compacted | e.TurnEnded


def importable(path: Path) -> list[e.Event]:
    placed = read_file(path)
    places = {id(event): place for place, event in placed}
    settled = _Settled()
    for event in standing(event for _, event in placed)[0]:
        if not isinstance(event, _LEFT_BEHIND):
            if problem := settled.problem_with(event):
                raise unreadable(path, places[id(event)], problem)
            settled.add(event)
    if not settled.begun:
        raise unreadable(path, "", "it holds no message from a user")
    return settled.finish()


class _Settled:
    """Events in which every call is answered, in order, before the conversation goes on."""

    def __init__(self) -> None:
        self.events: list[e.Event] = []
        self.state = State()
        self.begun = False

    def problem_with(self, event: e.Event) -> str:
        if isinstance(event, _NEEDS_A_TURN) and not self.begun:
            return f"a {event.type} comes before any message from a user"
        if isinstance(event, e.ModelReply):
            ids = {call.id for call in event.calls if call.id}
            if len(ids) < len(event.calls) or not ids.isdisjoint(self.state.context.call_ids):
                return "a call's id is empty or already taken"
        if isinstance(event, e.ToolStarted | e.ToolFinished):
            call_id = event.call.id if isinstance(event, e.ToolStarted) else event.call_id
            if all(call.id != call_id for call in self.state.turn.pending):
                return f"no call with the id {call_id!r} is waiting for a result"
        return ""

    def add(self, event: e.Event) -> None:
        match event:
            case e.ToolFinished():
                self._answer(event.at, until=event.call_id)
            case e.ModelReply():
                self._answer(event.at)
                event = replace(event, native=None)  # it would go to a service unread
            case e.TurnStarted() | e.Compacted():
                self._answer(event.at)
                self.begun = True
                event = replace(event, images=tuple(image for image in event.images if _INLINE_IMAGE.match(image.url)))
            case e.Noted():
                self._answer(event.at)
            case e.TurnResumed() if event.comment:
                self._answer(event.at)
        self._keep(event)

    def finish(self) -> list[e.Event]:
        self._answer(self.state.clock)
        if not self.state.turn.ended:
            self._keep(e.TurnEnded("Interrupted", "The imported file ends before this turn does.", at=self.state.clock))
        return self.events

    def _keep(self, event: e.Event) -> None:
        self.events.append(event)
        self.state.apply(event)

    def _answer(self, at: float, until: str | None = None) -> None:
        for result in list(self._missing_results(at, until)):
            self._keep(result)

    def _missing_results(self, at: float, until: str | None) -> Iterator[e.ToolFinished]:
        for call in self.state.turn.pending:
            if call.id == until:
                return
            if call.id in self.state.turn.started:
                yield e.ToolFinished(call.id, call.name, "unknown", wording.OUTCOME_UNKNOWN, at=at)
            else:
                yield e.ToolFinished(call.id, call.name, "rejected", wording.NOT_RUN, at=at)

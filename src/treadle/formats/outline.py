"""A session as a reader takes it in: what was said, with each call beside its result."""

from collections.abc import Iterable

from msgspec import Struct

from treadle.core import events as e
from treadle.core.state import Spending, standing

Said = e.PromptSet | e.TurnStarted | e.TurnResumed | e.ModelReply | e.Noted | e.UserRan | e.Compacted | e.TurnEnded


class Action(Struct):
    call: e.ToolCall
    started: e.ToolStarted | None = None
    result: e.ToolFinished | None = None

    @property
    def ran(self) -> e.ToolCall:
        """The call after any edit by the user."""
        return self.started.call if self.started else self.call


class Entry(Struct):
    event: Said
    actions: list[Action] = []


class Outline(Struct):
    entries: list[Entry]
    replies: list[e.ModelReply]  # of every model call, summaries included
    spent: Spending
    ended: e.TurnEnded | None  # None while the latest turn runs, or after a crash

    @property
    def model(self) -> str:
        return self.replies[-1].model if self.replies else ""


def reply_in(event: e.Event) -> e.ModelReply | None:
    if isinstance(event, e.Compacted):
        return event.reply
    return event if isinstance(event, e.ModelReply) else None


def outline(events: Iterable[e.Event]) -> Outline:
    """Undone turns are left out."""
    whole = Outline([], [], Spending(), None)
    actions: dict[str, Action] = {}
    for event in standing(events)[0]:
        if reply := reply_in(event):
            whole.replies.append(reply)
            whole.spent.add(reply)
        match event:
            case e.ModelReply():
                whole.entries.append(Entry(event, [Action(call) for call in event.calls]))
                actions = {action.call.id: action for action in whole.entries[-1].actions}
            case e.ToolStarted() if event.call.id in actions:
                actions[event.call.id].started = event
            case e.ToolFinished() if event.call_id in actions:
                actions[event.call_id].result = event
            case e.TurnStarted() | e.TurnResumed() | e.TurnEnded():
                whole.ended = event if isinstance(event, e.TurnEnded) else None
                if not isinstance(event, e.TurnResumed) or event.comment:
                    whole.entries.append(Entry(event))
            case e.PromptSet() | e.Noted() | e.UserRan() | e.Compacted():
                whole.entries.append(Entry(event))
    return whole

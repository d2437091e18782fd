"""The state of a session is a fold of its events."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct, field

from treadle.core import events as e
from treadle.core.context import Context, Mark
from treadle.core.prompt import Prompt, UserMessage
from treadle.core.transcript import estimate_tokens, spoken

_LONGEST_CYCLE = 3  # a step is a repeat if it equals one of this many before it
_MODELS_WORK = (e.ModelReply, e.Compacted)


class Spending(Struct):
    usage: e.Usage = e.Usage()
    known_cost: float = 0.0
    unpriced: bool = False

    def add(self, reply: e.ModelReply) -> None:
        self.usage += reply.usage
        self.known_cost += reply.cost or 0.0
        self.unpriced |= reply.cost is None

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.known_cost


class Turn(Struct):
    read_only: bool = False
    first_instruction: int = 0  # its place in `Context.instructions`
    before: Mark | None = None  # what to go back to if it is abandoned; None once it has had an effect
    ended: e.TurnEnded | None = None

    reply: e.ModelReply | None = None  # the latest, until it has been dealt with
    pending: list[e.ToolCall] = []  # its calls that have no result yet
    started: dict[str, e.ToolStarted] = {}
    held: list[e.UserRan] = []  # nothing may come between a call and its result
    submission: str | None = None
    attached: bool = False
    checkpoints: list[e.Checkpointed] = []  # in pairs, before and after; an odd one is still open

    steps: int = 0
    seconds: float = 0.0
    spent: Spending = field(default_factory=Spending)
    bad_replies: int = 0
    repeats: int = 0
    warned: bool = False
    latest_steps: list[int] = []  # hashes of calls and results
    overflowed: e.Overflowed | None = None  # until a compaction has answered it
    compactions: int = 0  # since the last reply

    @property
    def completed(self) -> bool:
        return self.ended is not None and self.ended.status in e.COMPLETED


class State(Struct):
    settings: e.Json = {}
    environment: e.EnvironmentAttached | None = None
    system: str = ""
    tools: tuple[e.ToolSpec, ...] = ()
    preamble_tokens: int = 0
    learned_window: int | None = None
    context: Context = field(default_factory=Context)
    turn: Turn = field(default_factory=lambda: Turn(ended=e.TurnEnded("Answered", "")))
    spent: Spending = field(default_factory=Spending)
    clock: float = 0.0

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.system, self.tools, self.context.messages)

    @property
    def tokens(self) -> int:
        """The size of the next request."""
        return self.preamble_tokens + self.context.estimate + self.context.correction

    @property
    def next_context(self) -> Context:
        """What a new turn starts from. One that failed before it had any effect is left behind."""
        return self.turn.before.restore() if self.turn.before and not self.turn.completed else self.context

    def apply(self, event: e.Event) -> None:
        turn, context = self.turn, self.context
        turn.seconds += _time_at_work(event, max(event.at - self.clock, 0.0))
        self.clock = event.at
        match event:
            case e.ModelReply():
                self._hear(event)
            case e.ToolStarted():
                turn.started[event.call.id], turn.before = event, None
            case e.ToolFinished():
                self._finish_call(event)
            case e.TurnStarted():
                self.context = context = self.next_context
                self.turn = Turn(event.read_only, len(context.instructions), before=context.mark())
                self._instruct(UserMessage(event.text, event.images), event)
            case e.TurnResumed():
                turn.ended, turn.bad_replies, turn.repeats, turn.warned, turn.compactions = None, 0, 0, False, 0
                turn.overflowed = None
                if event.comment:
                    turn.reply = turn.submission = None
                    self._instruct(UserMessage(event.comment), event)
            case e.Noted():
                turn.reply = None
                turn.warned |= event.reason == "repetition"
                context.add(UserMessage(event.text), event)
            case e.UserRan():
                turn.held.append(event)
                turn.before = None
                self._release_held()
            case e.Overflowed():
                turn.overflowed = event
                self.learned_window = self.learned_window if event.guessed else event.window
            case e.Compacted():
                turn.overflowed, turn.compactions = None, turn.compactions + 1
                turn.before = None if turn.ended else turn.before  # one that the user asked for is kept
                context.compact(event)
                if event.reply:
                    self._pay(event.reply)
            case e.ReasoningDropped():
                context.drop_reasoning()
            case e.PromptSet():
                self.system, self.tools = event.system, event.tools
                self.preamble_tokens = estimate_tokens(event.system + msgspec.json.encode(event.tools).decode())
                context.drop_reasoning()  # its signatures were bound to the old prompt
            case e.Checkpointed():
                turn.checkpoints.append(event)
            case e.TurnEnded():
                turn.ended = event
                if event.error == "overflow":  # the cure may be to give the server a larger window
                    self.learned_window = None
            case e.Configured():
                if event.settings.get("model") != self.settings.get("model"):
                    self.learned_window = None
                self.settings = event.settings
            case e.EnvironmentAttached():
                self.environment, turn.attached = event, True

    def _instruct(self, message: UserMessage, event: e.Event) -> None:
        self.context.instructions.append(message)
        self.context.add(message, event)

    def _pay(self, reply: e.ModelReply) -> None:
        self.spent.add(reply)
        self.turn.spent.add(reply)

    def _hear(self, reply: e.ModelReply) -> None:
        turn, context = self.turn, self.context
        self._pay(reply)
        turn.reply, turn.pending, turn.started = reply, list(reply.calls), {}
        turn.steps, turn.compactions = turn.steps + 1, 0
        turn.bad_replies += 1  # until one of its calls proves sound
        context.add(reply, reply)
        estimated = self.preamble_tokens + context.estimate
        reported = reply.usage.input_tokens + reply.usage.output_tokens
        # A count far below ours is a missing one, or that of a server that truncates in silence.
        context.correction = reported - estimated if reported > 0.4 * estimated else 0

    def _finish_call(self, result: e.ToolFinished) -> None:
        turn = self.turn
        turn.pending = [call for call in turn.pending if call.id != result.call_id]
        self.context.add(result, result)
        if result.outcome != "invalid":
            turn.bad_replies = 0
        if result.submission is not None:
            turn.submission = result.submission
        if not turn.pending:
            self._close_step()

    def _close_step(self) -> None:
        turn = self.turn
        calls = [(call.name, repr(call.arguments)) for call in (turn.reply.calls if turn.reply else ())]
        step = hash((*calls, *[spoken(result)[1] for result in self.context.steps[-1][1:]]))
        if step in turn.latest_steps:
            turn.repeats += 1
        else:
            turn.repeats, turn.warned = 0, False
        turn.latest_steps = [*turn.latest_steps, step][-_LONGEST_CYCLE:]
        turn.reply = None
        self._release_held()

    def _release_held(self) -> None:
        while self.turn.held and not self.turn.pending:
            event = self.turn.held.pop(0)
            self.context.add(UserMessage(event.text), event)


def _time_at_work(event: e.Event, elapsed: float) -> float:
    """The turn's share of the time since the last event. The rest is the user's, or passed while it was stopped."""
    if isinstance(event, e.ToolFinished):
        return min(elapsed, event.seconds)
    return elapsed if isinstance(event, _MODELS_WORK) else 0.0


def standing(events: Iterable[e.Event]) -> tuple[list[e.Event], list[list[e.Event]]]:
    """The events that count once undo and redo are played out, and the turns that could still be redone."""
    kept: list[e.Event] = []
    undone: list[list[e.Event]] = []
    for event in events:
        match event:
            case e.Undone():
                start = next((n for n in reversed(range(len(kept))) if isinstance(kept[n], e.TurnStarted)), len(kept))
                turn = kept[start:]
                kept[start:] = [part for part in turn if isinstance(part, e.Configured)]
                undone.append([part for part in turn if not isinstance(part, e.Configured)])
            case e.Redone():
                kept += undone.pop() if undone else []
            case _:
                kept.append(event)
                if undone and not isinstance(event, e.Configured):
                    undone.clear()
    return kept, undone


def replay(events: Iterable[e.Event]) -> State:
    state = State()
    for event in standing(events)[0]:
        state.apply(event)
    return state

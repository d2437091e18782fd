"""The next action is a pure function of the state. Starting, following up and resuming all come through here."""

from msgspec import Struct

from treadle.core import compaction, wording
from treadle.core.events import ModelReply, Status
from treadle.core.settings import AgentSettings, ContextSettings
from treadle.core.state import State, Turn

_DECLINED = "The model declined, or its service withheld the reply. Reword the task, or use another model."


class AskModel(Struct, frozen=True):
    pass


class RunCalls(Struct, frozen=True):
    """Settle the next pending call, or the next few if they only read."""


class SkipCalls(Struct, frozen=True):
    """Give every pending call a result without running it."""


class Correct(Struct, frozen=True):
    reply: ModelReply
    complaint: str


class Warn(Struct, frozen=True):
    text: str


class Compact(Struct, frozen=True):
    window: int


class Stop(Struct, frozen=True):
    status: Status
    text: str
    error: str = ""


Action = AskModel | RunCalls | SkipCalls | Correct | Warn | Compact | Stop


def decide(state: State, agent: AgentSettings, context: ContextSettings, window: int | None) -> Action:
    turn = state.turn
    if turn.pending:
        return RunCalls() if turn.submission is None else SkipCalls()
    if turn.submission is not None:
        return Stop("Submitted", turn.submission)
    if turn.reply and turn.reply.stop == "refusal" and turn.bad_replies:  # a resume clears the count, and asks again
        return Stop("ModelError", f"{_DECLINED} {turn.reply.text}".strip(), "refusal")
    if turn.reply:
        complaint = _complaint(turn.reply, must_submit=agent.finish == "submit" and not turn.read_only)
        return Correct(turn.reply, complaint) if complaint else Stop("Answered", turn.reply.text)
    if stop := _reason_to_stop(turn, agent):
        return stop
    if agent.max_repeats and turn.repeats >= max(agent.max_repeats // 2, 1) and not turn.warned:
        return Warn(wording.REPETITION)
    if window and compaction.is_hopeless(state, window):
        return Stop("ModelError", _too_long(state, window), "overflow")
    if window and compaction.is_due(state, context, window):
        return Compact(window)
    return AskModel()


def fault_of(reply: ModelReply) -> str:
    """Why nothing in the reply may run or count as the answer, if that is so."""
    return (reply.problem or wording.UNUSABLE[reply.stop]) if reply.stop in wording.UNUSABLE else ""


def _complaint(reply: ModelReply, must_submit: bool) -> str:
    """Why a reply with no call is not the answer, if it is not."""
    if fault := fault_of(reply):
        return fault
    if must_submit:
        return wording.NO_ACTION
    if not reply.text.strip():
        return wording.EMPTY_REPLY
    return wording.COMMENTARY if reply.stop == "commentary" else ""


def _reason_to_stop(turn: Turn, agent: AgentSettings) -> Stop | None:
    if 0 < agent.max_consecutive_format_errors <= turn.bad_replies:
        return Stop("RepeatedFormatError", f"The model sent {turn.bad_replies} unusable replies in a row.")
    if 0 < agent.max_repeats <= turn.repeats:
        return Stop("Stuck", "The model kept making the same calls and getting the same results.")
    if 0 < agent.step_limit <= turn.steps:
        return Stop("LimitsExceeded", f"The turn reached its step limit, {agent.step_limit} (agent.step_limit).")
    if 0 < agent.cost_limit <= turn.spent.known_cost:
        spent = f"${turn.spent.known_cost:.4g}"
        return Stop("LimitsExceeded", f"The turn has cost {spent}, and its limit is ${agent.cost_limit:g} (-l).")
    return None


def _too_long(state: State, window: int) -> str:
    refused = state.turn.overflowed
    limit = f"the model's window of {window:,}" if not (refused and refused.guessed) else "what the service accepts"
    return (
        f"The task and the system prompt alone, about {compaction.fixed_tokens(state):,} tokens, do not fit {limit} "
        "with room for a reply. Shorten the task, put its bulk in a file, or use a model with a larger window."
        + (f"\n{refused.message}" if refused else "")
    )

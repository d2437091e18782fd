"""When to compact, and the one message that then stands for the conversation.

The prompt is left alone until it nears the window, since any edit loses the cache and voids signed reasoning.
Afterwards no assistant turn is replayed, so no call can lose its result. Each part has a share of the room that the
task leaves, and the shares add up to well under the trigger.
"""

from itertools import zip_longest

from treadle.core import wording
from treadle.core.context import message_tokens
from treadle.core.events import Compacted, Event, ModelReply, ToolFinished, TurnResumed, TurnStarted
from treadle.core.prompt import Prompt, UserMessage
from treadle.core.settings import ContextSettings
from treadle.core.state import State
from treadle.core.text import one_line, shorten
from treadle.core.transcript import call_text, estimate_tokens, spoken

_INSTRUCTIONS_SHARE = 0.25
_SUMMARY_SHARE, _LONGEST_SUMMARY = 0.1, 4_000
_KEPT_TURNS_SHARE, _LONGEST_QUOTE = 0.3, 30_000
_SMALLEST_QUOTE = 60


def fixed_tokens(state: State) -> int:
    """What no compaction removes: the system prompt, the tools, and this turn's instructions."""
    return state.preamble_tokens + sum(map(message_tokens, _current_instructions(state)))


def _current_instructions(state: State) -> list[UserMessage]:
    return state.context.instructions[state.turn.first_instruction :]


def _removable_tokens(state: State) -> int:
    return state.preamble_tokens + state.context.estimate - fixed_tokens(state)


def is_hopeless(state: State, window: int) -> bool:
    """Short of twice the window our estimate may be wrong, so the service gets the last word."""
    if state.turn.overflowed and (state.turn.compactions >= 2 or _removable_tokens(state) < _SMALLEST_QUOTE):
        return True
    return fixed_tokens(state) > 2 * window


def is_due(state: State, settings: ContextSettings, window: int) -> bool:
    if state.turn.overflowed:
        return True
    near_the_end = state.tokens > settings.compact_at * window
    return near_the_end and not state.turn.compactions and _removable_tokens(state) > 0.1 * window


def _room(state: State, window: int) -> int:
    """Tokens to share out. It is never more than is there now, so a compaction always shrinks the prompt."""
    return max(min(window - fixed_tokens(state), _removable_tokens(state)), 0)


def _summary_tokens(room: int) -> int:
    return max(min(int(room * _SUMMARY_SHARE), _LONGEST_SUMMARY), min(room // 2, 400), _SMALLEST_QUOTE)


def _fit(text: str, tokens: float) -> str:
    return shorten(text, int(len(text) * tokens / max(estimate_tokens(text), 1)))


def summary_request(state: State, window: int) -> Prompt:
    """After the conversation, which is cached, while that fits; or else alone with a shortened transcript."""
    room = _room(state, window)
    request = wording.SUMMARY_REQUEST.format(words=_summary_tokens(room) // 3)
    if not state.turn.overflowed and state.tokens + estimate_tokens(request) + _summary_tokens(room) < window:
        return Prompt(state.system, state.tools, [*state.context.messages, UserMessage(request)])
    steps = [_fit(_quote(step), room / 8) for step in state.context.steps]
    task = "\n\n".join(message.text for message in _current_instructions(state))
    transcript = "\n\n".join([_fit(task, window / 8), state.context.summary, *steps])
    return Prompt(state.system, (), [UserMessage(f"{_fit(transcript, room / 2)}\n\n{request}")])


def compact(state: State, settings: ContextSettings, window: int, reply: ModelReply | None) -> Compacted:
    """The event, built on the model's summary if it is usable and on a digest if not."""
    room = _room(state, window)
    usable = reply and reply.stop == "complete" and not reply.calls and reply.text.strip()
    summary = _fit(usable or _digest(state), _summary_tokens(room))
    quotes = _latest_steps(state, settings, room)
    can_recall = any(tool.name == "recall" for tool in state.tools)
    parts = [
        wording.USER_MESSAGES,
        *(f"<user>\n{text}\n</user>" for text in _kept_instructions(state, room * _INSTRUCTIONS_SHARE)),
        f"{wording.SUMMARY}\n<summary>\n{summary}\n</summary>",
        *([f"{wording.LATEST_STEPS}\n<steps>", *quotes, "</steps>"] if quotes else []),
        f"{wording.RECALL_HINT} {wording.GO_ON}" if can_recall else wording.GO_ON,
    ]
    images = tuple(image for message in _current_instructions(state) for image in message.images)
    return Compacted("\n\n".join(parts), summary, len(quotes), images, reply=reply)


def _kept_instructions(state: State, tokens: float) -> list[str]:
    """All of this turn's; and of the earlier ones, as far as there is room, the first and then the latest."""
    earlier = [message.text for message in state.context.instructions[: state.turn.first_instruction]]
    kept = {}
    for place in [0, *range(len(earlier) - 1, 0, -1)] if earlier else []:
        text = earlier[place]
        if estimate_tokens(text) + 6 > tokens > 2 * _SMALLEST_QUOTE:
            text = _fit(text, tokens * 0.75)
        if (size := estimate_tokens(text) + 6) <= tokens:
            tokens -= size
            kept[place] = text
    return [kept[place] for place in sorted(kept)] + [message.text for message in _current_instructions(state)]


def _quote(step: list[Event]) -> str:
    speaker, text = spoken(step[0])
    if isinstance(step[0], TurnStarted | TurnResumed):
        text = shorten(text, 400)  # it stands above, whole
    return "\n".join([f"[{speaker}]\n{text}", *(f"[result]\n{spoken(result)[1]}" for result in step[1:])])


def _latest_steps(state: State, settings: ContextSettings, room: int) -> list[str]:
    """As many whole steps as fit. The last one, and those of the kept turns, are shortened rather than left out."""
    steps = state.context.steps
    turn_starts = [place for place, step in enumerate(steps) if isinstance(step[0], TurnStarted)]
    kept_turns = turn_starts[-settings.keep_turns - 1 :] if settings.keep_turns else []
    budget = min(room * max(settings.keep, _KEPT_TURNS_SHARE if kept_turns else 0), _LONGEST_QUOTE)
    required = min(len(steps) - kept_turns[0] if kept_turns else 1, int(budget // _SMALLEST_QUOTE))
    quotes: list[str] = []
    for step in reversed(steps):
        quote = _quote(step)
        if len(quotes) < required:
            quote = _fit(quote, budget / (required - len(quotes)))
        elif estimate_tokens(quote) > budget:
            break
        budget -= estimate_tokens(quote)
        quotes.append(quote)
    return quotes[::-1]


def _digest(state: State) -> str:
    """A summary that needs no model: the one before, and a line for each call and answer since."""
    lines = [state.context.summary]
    for reply, *results in state.context.steps:
        if isinstance(reply, ModelReply):
            for call, result in zip_longest(reply.calls, results):
                if isinstance(result, ToolFinished):
                    lines.append(f"{one_line(call_text(call), 120)} ({result.outcome})")
            if not reply.calls:
                lines.append(f"You said: {one_line(reply.text, 200)}")
    return "\n".join(filter(None, lines)) or "Nothing has been done yet."

"""The prompt and the reply of every model call, undone and abandoned ones included.

A prompt is nearly always an earlier prompt, its reply and a little more. So each record names the one that it extends
and holds only the rest. docs/formats.md shows how to expand them.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, count, groupby
from operator import ne

from msgspec import Struct
from msgspec.structs import replace

from treadle.core import events as e
from treadle.core.prompt import Message, Prompt, UserMessage
from treadle.core.state import State, replay
from treadle.formats.messages import chat_message, chat_tool
from treadle.formats.outline import reply_in
from treadle.models.codec import as_one_message

_REPLAYED = e.Native("", None)


class _Call(Struct, frozen=True):
    system: str
    tools: tuple[e.ToolSpec, ...]
    reply: e.ModelReply


def training_records(events: Sequence[e.Event]) -> Iterator[e.Json]:
    """The fold is given a stand-in for each reply, which tells its record and whether `native` is still replayed."""
    calls: list[_Call] = []
    seen: list[e.Event] = []
    state: State | None = State()  # None after an undo or a redo, until it is needed
    for seq, event in enumerate(events, 1):
        if reply := reply_in(event):
            state = state or replay(seen)
            base, prompt = _since_base(state, event, reply.text_actions)
            calls.append(_Call(prompt.system, () if reply.text_actions else prompt.tools, reply))
            number, kind = len(calls) - 1, "step" if event is reply else "summary"
            yield {"id": number, "seq": seq, "kind": kind, **_record(base, prompt.messages, calls)}
            event = replace(reply, at=number, native=_REPLAYED) if event is reply else event
        seen.append(event)
        if isinstance(event, e.Undone | e.Redone):
            state = None
        elif state:
            state.apply(event)


def _since_base(state: State, event: e.Event, text_actions: bool) -> tuple[e.ModelReply | None, Prompt]:
    """The prompt's latest reply that was asked for in the same form, and the prompt with only what follows that."""
    rest: list[Message] = [UserMessage(event.request)] if isinstance(event, e.Compacted) else []
    if isinstance(event, e.Compacted) and event.standalone:
        return None, Prompt(state.system, (), rest)
    base = None
    for message in reversed(state.context.messages):
        if isinstance(message, e.ModelReply):
            if not (message.calls or message.text.strip()):
                continue  # an empty reply is never sent back
            if message.text_actions == text_actions:
                base = message
                break
        rest.append(message)
    return base, Prompt(state.system, state.tools, rest[::-1])


def _record(base: e.ModelReply | None, rest: Sequence[Message], calls: list[_Call]) -> e.Json:
    call, earlier = calls[-1], base and calls[int(base.at)]
    reply = call.reply
    record: e.Json = {"extends": base and int(base.at), "drop_native": bool(base and not base.native)}
    if not earlier or (earlier.system, earlier.tools) != (call.system, call.tools):
        record |= {"system": call.system, "tools": [chat_tool(tool) for tool in call.tools]}
    return record | {
        "messages": _as_sent(rest, reply.text_actions),
        "reply": _as_sent([reply], reply.text_actions)[0] | ({"native": reply.native} if reply.native else {}),
        **{name: getattr(reply, name) for name in ("reasoning", "stop", "model", "usage", "cost")},
        **_tokens(reply.sampled or e.Sampled(), (earlier and earlier.reply.sampled) or e.Sampled()),
    }


def _as_sent(messages: Sequence[Message], text_actions: bool) -> list[e.Json]:
    if not text_actions:
        return list(map(chat_message, messages))
    sent: list[Message] = []
    for are_replies, run in groupby(messages, lambda message: isinstance(message, e.ModelReply)):
        if are_replies:
            sent += [replace(m, calls=()) if isinstance(m, e.ModelReply) and m.text_actions else m for m in run]
        else:
            sent.append(as_one_message([message for message in run if not isinstance(message, e.ModelReply)]))
    return list(map(chat_message, sent))


def _tokens(sampled: e.Sampled, base: e.Sampled) -> e.Json:
    """A chat template may render an earlier reply anew, so the ids need not extend as far as the messages do."""
    earlier, prompt = [*(base.prompt_token_ids or ()), *(base.token_ids or ())], sampled.prompt_token_ids or []
    shared = next(compress(count(), map(ne, earlier, prompt)), min(len(earlier), len(prompt)))
    return {
        "shared_tokens": shared,
        "prompt_token_ids": prompt[shared:],
        "token_ids": sampled.token_ids or [],
        "logprobs": sampled.logprobs or [],
    }

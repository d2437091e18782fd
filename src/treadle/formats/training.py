"""The prompt and the reply of every model call, undone and abandoned ones included.

A prompt is nearly always an earlier prompt, its reply and a little more. So each record names the one that it extends
and holds only the rest. docs/formats.md shows how to expand them.
"""

from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import ne

from msgspec.structs import replace

from treadle.core import events as e
from treadle.core.prompt import Message, Prompt, UserMessage
from treadle.core.state import State, replay
from treadle.formats.messages import chat_message, chat_tool
from treadle.formats.outline import reply_in

_REPLAYED = e.Native("", None)


def training_records(events: Sequence[e.Event]) -> Iterator[e.Json]:
    calls: list[tuple[Prompt, e.ModelReply]] = []
    seen: list[e.Event] = []
    state: State | None = State()  # None after an undo or a redo, until it is needed
    for seq, event in enumerate(events, 1):
        if reply := reply_in(event):
            state = state or replay(seen)
            base, prompt = _since_last_reply(state, event)
            kind = "summary" if isinstance(event, e.Compacted) else "step"
            yield {"id": len(calls), "seq": seq, "kind": kind, **_record(base, prompt, reply, calls)}
            if event is reply:
                # The fold gets a stand-in, which tells later which record it is and whether `native` was dropped.
                event = replace(reply, at=len(calls), native=_REPLAYED)
            calls.append((prompt, reply))
        seen.append(event)
        if isinstance(event, e.Undone | e.Redone):
            state = None
        elif state:
            state.apply(event)


def _since_last_reply(state: State, event: e.Event) -> tuple[e.ModelReply | None, Prompt]:
    """The latest reply in the call's prompt, and the prompt with only the messages after it."""
    rest: list[Message] = [UserMessage(event.request)] if isinstance(event, e.Compacted) else []
    if isinstance(event, e.Compacted) and event.standalone:
        return None, Prompt(state.system, (), rest)
    for message in reversed(state.context.messages):
        if isinstance(message, e.ModelReply):
            return message, Prompt(state.system, state.tools, rest[::-1])
        rest.append(message)
    return None, Prompt(state.system, state.tools, rest[::-1])


def _record(
    base: e.ModelReply | None, prompt: Prompt, reply: e.ModelReply, calls: list[tuple[Prompt, e.ModelReply]]
) -> e.Json:
    base_prompt, base_reply = calls[int(base.at)] if base else (None, e.ModelReply())
    record: e.Json = {"extends": base and int(base.at), "drop_native": bool(base and not base.native)}
    if not base_prompt or (base_prompt.system, base_prompt.tools) != (prompt.system, prompt.tools):
        record |= {"system": prompt.system, "tools": [chat_tool(tool) for tool in prompt.tools]}
    return record | {
        "messages": [chat_message(message) for message in prompt.messages],
        "reply": chat_message(reply) | ({"native": reply.native} if reply.native else {}),
        **{name: getattr(reply, name) for name in ("reasoning", "stop", "model", "usage", "cost")},
        **_tokens(reply.sampled or e.Sampled(), base_reply.sampled or e.Sampled()),
    }


def _tokens(sampled: e.Sampled, base: e.Sampled) -> e.Json:
    earlier = [*(base.prompt_token_ids or ()), *(base.token_ids or ())]
    prompt = sampled.prompt_token_ids or []
    # A chat template may render an earlier reply differently, so the ids need not extend as the messages do.
    shared = next(compress(count(), map(ne, earlier, prompt)), min(len(earlier), len(prompt)))
    return {
        "shared_tokens": shared,
        "prompt_token_ids": prompt[shared:],
        "token_ids": sampled.token_ids or [],
        "logprobs": sampled.logprobs or [],
    }

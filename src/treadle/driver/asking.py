"""Asks the model: for the next step, or for a summary."""

import os
import time
from contextlib import suppress

from msgspec.structs import replace

from treadle.core import compaction
from treadle.core.cancel import Cancel
from treadle.core.errors import ModelError
from treadle.core.events import Live, Overflowed, Progress, ReasoningDropped, Retrying, ToolCall, Usage
from treadle.core.prompt import UserMessage
from treadle.driver.parts import Parts


def ask(parts: Parts, cancel: Cancel) -> None:
    session, state = parts.session, parts.session.state
    cancel.check()
    try:
        reply = parts.model.reply(state.prompt, cancel, session.show)
    except ModelError as error:
        if error.kind == "overflow":
            session.record(Overflowed(error.window or state.tokens, not error.window, str(error)))
        elif error.kind == "reasoning" and state.context.has_reasoning:
            session.record(ReasoningDropped())
        else:
            raise
        return
    first_unpriced = reply.cost is None and not state.spent.unpriced
    calls = _with_own_ids(reply.calls, state.context.call_ids)
    session.record(replace(reply, calls=calls, model=reply.model or parts.model.name, at=time.time()))
    if first_unpriced and parts.settings.cost_limit:
        name = reply.model or parts.model.name
        unpriced = f"The price of {name} is unknown, so the cost limit is off. Set model.price."
        uncounted = f"{name} reported no usage, so the cost is unknown and the cost limit is off."
        session.show(Progress(uncounted if reply.usage == Usage() else unpriced))


def _with_own_ids(calls: tuple[ToolCall, ...], taken: set[str]) -> tuple[ToolCall, ...]:
    unique: dict[str, ToolCall] = {}
    for call in calls:
        if not call.id or call.id in taken or call.id in unique:
            call = replace(call, id=f"call_{os.urandom(8).hex()}")
        unique[call.id] = call
    return tuple(unique.values())


def compact(parts: Parts, window: int, cancel: Cancel) -> None:
    """A summary that fails costs only itself: the digest takes its place."""
    session, state = parts.session, parts.session.state
    cancel.check()
    request, reply = compaction.summary_request(state, window), None

    def show_waits(item: Live) -> None:
        if isinstance(item, Retrying | Progress):
            session.show(item)

    if parts.context.summarize and not (state.turn.overflowed and state.turn.compactions):
        session.show(Progress("Summarising the conversation to make room."))
        with suppress(ModelError):
            reply = parts.model.reply(request, cancel, show_waits)
    event = compaction.compact(state, parts.context, window, reply)
    if reply and isinstance(question := request.messages[-1], UserMessage):
        event = replace(event, request=question.text, standalone=len(request.messages) == 1)
    session.record(event)

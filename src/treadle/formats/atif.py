"""A session in Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Sequence
from datetime import UTC, datetime

from treadle import __version__
from treadle.core import events as e
from treadle.formats.messages import chat_tool
from treadle.formats.outline import Action, Entry, outline


def to_atif(events: Sequence[e.Event], session_name: str) -> e.Json:
    whole = outline(events)
    steps = [step | {"timestamp": _timestamp(entry.event)} for entry in whole.entries if (step := _step(entry))]
    steps = steps or [{"source": "system", "message": ""}]  # the format has no empty trajectory
    tools = [entry.event.tools for entry in whole.entries if isinstance(entry.event, e.PromptSet)]
    agent = _given(
        name="treadle",
        version=__version__,
        model_name=whole.model or None,
        tool_definitions=[chat_tool(tool) for tool in tools[-1]] if tools else None,
    )
    totals = _metrics(whole.spent.usage, whole.spent.cost) | {"steps": len(steps)}
    return _given(
        schema_version="ATIF-v1.8",
        session_id=session_name,
        agent=agent,
        steps=[{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        final_metrics={f"total_{name}": value for name, value in totals.items()},
        extra=whole.ended and {"exit_status": whole.ended.status, "result": whole.ended.text},
    )


def _given(**fields: object) -> e.Json:
    return {name: value for name, value in fields.items() if value is not None}


def _timestamp(event: e.Event) -> str:
    return datetime.fromtimestamp(event.at, UTC).isoformat()


def _step(entry: Entry) -> e.Json | None:
    match event := entry.event:
        case e.ModelReply():
            return _agent_step(event, entry.actions)
        case e.PromptSet():
            return {"source": "system", "message": event.system}
        case e.TurnStarted():
            images = {"images": [image.url for image in event.images]} if event.images else None
            return _given(source="user", message=event.text, extra=images)
        case e.TurnResumed():
            return {"source": "user", "message": event.comment}
        case e.UserRan():
            return {"source": "user", "message": event.text, "extra": {"command": event.command}}
        case e.Noted():
            return {"source": "system", "message": event.text, "extra": {"reason": event.reason}}
        case e.Compacted():
            return {
                "source": "system",
                "message": event.summary,
                "observation": {"results": [{"content": event.text}]},
                "extra": _given(
                    context_management={"type": "compaction", "boundary": "replace"},
                    metrics=event.reply and _metrics(event.reply.usage, event.reply.cost),  # only agent steps have any
                ),
            }
    return None


def _agent_step(reply: e.ModelReply, actions: list[Action]) -> e.Json:
    calls = [{"tool_call_id": c.id, "function_name": c.name, "arguments": c.arguments} for c in reply.calls]
    results = [{"source_call_id": a.call.id, "content": a.result.text} for a in actions if a.result]
    sampled = reply.sampled or e.Sampled()
    tokens = _given(
        prompt_token_ids=sampled.prompt_token_ids, completion_token_ids=sampled.token_ids, logprobs=sampled.logprobs
    )
    return _given(
        source="agent",
        model_name=reply.model or None,
        message=reply.text,
        reasoning_content=reply.reasoning or None,
        tool_calls=calls or None,
        observation={"results": results} if results else None,
        metrics=_metrics(reply.usage, reply.cost) | tokens,
    )


def _metrics(usage: e.Usage, cost: float | None) -> e.Json:
    return _given(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cache_read_tokens,
        cost_usd=cost,
    )

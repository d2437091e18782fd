"""A session in mini-swe-agent's trajectory format."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from treadle import __version__
from treadle.core import events as e
from treadle.core.merging import merge
from treadle.core.prompt import UserMessage
from treadle.core.secrets import Secrets
from treadle.core.transcript import call_text, command_of
from treadle.formats.files import indented, write_file
from treadle.formats.messages import chat_message
from treadle.formats.outline import Action, Said, outline


def write_trajectory(
    path: Path, events: Sequence[e.Event], config: e.Json | None = None, extra: e.Json | None = None
) -> None:
    """Replace the file atomically. `extra` is merged into its top level."""
    write_file(path, indented(merge(to_trajectory(events, config), Secrets().clean(extra or {}))))


def to_trajectory(events: Sequence[e.Event], config: e.Json | None = None) -> e.Json:
    whole = outline(events)
    stats = {"instance_cost": whole.spent.known_cost, "api_calls": len(whole.replies)}
    info = {
        **_ending(whole.ended),
        "model_stats": stats | msgspec.structs.asdict(whole.spent.usage),
        "config": Secrets().clean(config or {}),
        "treadle_version": __version__,
    }
    messages = [message for entry in whole.entries for message in messages_of(entry.event, entry.actions)]
    return {"info": info, "messages": messages, "trajectory_format": "mini-swe-agent-1.1"}


def _ending(ended: e.TurnEnded | None) -> e.Json:
    submission = ended.text if ended and ended.status in e.COMPLETED else ""
    return {"exit_status": ended.status if ended else "", "submission": submission}


def messages_of(event: Said, actions: Sequence[Action]) -> Iterator[e.Json]:
    message, extra = _message(event, actions)
    yield message | {"extra": {"event": event.type, "timestamp": event.at, **extra}}
    for action in actions:
        if result := action.result:
            extra = {"timestamp": result.at, "returncode": result.exit_code, "outcome": result.outcome}
            edit = {"ran": action.ran.arguments} if action.ran != action.call else {}
            yield chat_message(result) | {"extra": {**extra, "seconds": result.seconds, **edit}}


def _message(event: Said, actions: Sequence[Action]) -> tuple[e.Json, e.Json]:
    """The message, and what its `extra` needs for the event to be read back."""
    match event:
        case e.PromptSet():
            return {"role": "system", "content": event.system}, {"tools": event.tools}
        case e.ModelReply():
            reasoning = {"reasoning_content": event.reasoning} if event.reasoning else {}
            asked = [_asked(action) for action in actions]
            return chat_message(event) | reasoning, {"actions": asked, **_accounts(event)}
        case e.TurnStarted():
            return chat_message(UserMessage(event.text, event.images)), {"task": event.task} if event.rendered else {}
        case e.TurnResumed():
            return chat_message(UserMessage(event.comment)), {}
        case e.Noted():
            return chat_message(UserMessage(event.text)), {"reason": event.reason}
        case e.UserRan():
            return chat_message(UserMessage(event.text)), {"command": event.command, "returncode": event.exit_code}
        case e.Compacted():
            accounts = _accounts(event.reply) if event.reply else {}
            return chat_message(UserMessage(event.text, event.images)), {"summary": event.summary, **accounts}
        case e.TurnEnded():
            return {"role": "exit", "content": event.text}, _ending(event)


def _accounts(reply: e.ModelReply) -> e.Json:
    """A cost that is unknown is left out, since readers add up the ones that are there."""
    cost = {} if reply.cost is None else {"cost": reply.cost}
    return {"model": reply.model, "stop": reply.stop, "usage": reply.usage, "seconds": reply.seconds, **cost}


def _asked(action: Action) -> e.Json:
    call = action.call
    return {"command": command_of(call) or call_text(call), "tool_call_id": call.id, "started": bool(action.started)}

"""Events as plain text, for quoting, searching and reading."""

import msgspec

from treadle.core.events import (
    Compacted,
    Event,
    ModelReply,
    Noted,
    OutputKept,
    ToolCall,
    ToolFinished,
    TurnResumed,
    TurnStarted,
    UserRan,
)


def command_of(call: ToolCall) -> str | None:
    command = call.arguments.get("command")
    return command if call.name == "bash" and isinstance(command, str) else None


def call_text(call: ToolCall) -> str:
    command = command_of(call)
    return f"{call.name} {msgspec.json.encode(call.arguments).decode()}" if command is None else f"$ {command}"


def spoken(event: Event) -> tuple[str, str]:
    """Who speaks and what they say. The text is empty where an event is only book-keeping.

    The search index holds this text, so a change here needs a migration that empties the index.
    """
    match event:
        case ModelReply():
            return "assistant", "\n".join(filter(None, [event.text, *map(call_text, event.calls)]))
        case ToolFinished():
            return "result", event.text
        case TurnStarted():
            return "user", event.task
        case TurnResumed():
            return "user", event.comment
        case UserRan():
            return "user", event.text
        case OutputKept():
            return "whole result", event.text
        case Noted():
            return "note", event.text
        case Compacted():
            return "summary", event.summary
    return "", ""


def estimate_tokens(text: str) -> int:
    """Three bytes a token: about right for code and for Chinese, and generous for English."""
    return (len(text) if text.isascii() else len(text.encode())) // 3

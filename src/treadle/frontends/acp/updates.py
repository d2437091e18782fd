"""A session's events as the editor is shown them, whether they are live or read back."""

import re
from collections.abc import Iterator
from typing import Any

from acp import schema

from treadle.core import events as e
from treadle.core.text import fence_for, one_line, visible
from treadle.core.transcript import call_text, command_of

_LIVE_TAIL = 4000  # an update replaces the call's content, so a running command shows only its latest output
_KINDS: dict[str, schema.ToolKind] = {
    "bash": "execute",
    "recall": "search",
    "search_docs": "search",
    "read_doc": "read",
}


class Updates:
    def __init__(self) -> None:
        self._streamed: set[type] = set()  # the kinds of delta that the coming reply has been shown in
        self._open: list[str] = []
        self._running = self._output = ""

    def of(self, item: e.Event | e.Live) -> Iterator[Any]:
        match item:
            case e.TextDelta() | e.ReasoningDelta():
                self._streamed.add(type(item))
                yield _said(item.text) if isinstance(item, e.TextDelta) else _thought(item.text)
            case e.ModelReply():
                yield from self._reply(item)
            case e.ToolStarted():
                self._running, self._output = item.call.id, ""
                yield schema.ToolCallProgress(tool_call_id=item.call.id, status="in_progress")
            case e.OutputDelta():
                self._output = (self._output + item.text)[-_LIVE_TAIL:]
                yield schema.ToolCallProgress(tool_call_id=self._running, content=[_fenced(self._output)])
            case e.ToolFinished() if item.call_id in self._open:
                self._open.remove(item.call_id)
                status: schema.ToolCallStatus = "completed" if item.outcome == "ok" else "failed"
                yield schema.ToolCallProgress(tool_call_id=item.call_id, status=status, content=[_fenced(item.text)])
            case e.Retrying():
                if e.TextDelta in self._streamed:  # the protocol cannot take text back
                    yield _remark("(That reply broke off, and is asked for again.)")
                self._streamed.clear()
                yield _aside(f"{one_line(item.message, 300)} Trying again in {item.wait:.1f} s.")
            case e.Progress():
                yield _aside(item.text)
            case e.TurnEnded():
                yield from self._end(item)

    def _reply(self, reply: e.ModelReply) -> Iterator[Any]:
        if reply.reasoning and e.ReasoningDelta not in self._streamed:
            yield _thought(reply.reasoning)
        if reply.text and e.TextDelta not in self._streamed:
            yield _said(reply.text)
        self._streamed.clear()
        for call in reply.calls:
            self._open.append(call.id)
            kind = _KINDS.get(call.name, "other")
            yield schema.ToolCallStart(
                tool_call_id=call.id, title=_title(call), kind=kind, status="pending", raw_input=call.arguments
            )

    def _end(self, ended: e.TurnEnded) -> Iterator[Any]:
        yield from (schema.ToolCallProgress(tool_call_id=call_id, status="failed") for call_id in self._open)
        self._open.clear()
        self._streamed.clear()
        if ended.status == "Submitted" and ended.text.strip():
            yield _remark(_fence(ended.text))
        elif ended.status in ("Stuck", "RepeatedFormatError", "LimitsExceeded", "TimeExceeded"):
            yield _remark(ended.text)


def said_by_user(event: e.Event) -> Iterator[Any]:
    """Only for a replay: the editor shows a live prompt itself."""
    match event:
        case e.TurnStarted():
            yield schema.UserMessageChunk(content=schema.TextContentBlock(text=event.task))
            for image in event.images:
                if found := re.fullmatch(r"data:(.+?);base64,(.*)", image.url):
                    yield schema.UserMessageChunk(content=schema.ImageContentBlock(mime_type=found[1], data=found[2]))
        case e.TurnResumed() if event.comment:
            yield schema.UserMessageChunk(content=schema.TextContentBlock(text=event.comment))
        case e.UserRan():
            yield schema.UserMessageChunk(content=schema.TextContentBlock(text=_fence(event.text)))


def for_approval(call: e.ToolCall) -> schema.ToolCallUpdate:
    """The whole call, with nothing in it hidden, since a title may be shortened."""
    content: list[Any] = [_fenced(visible(call_text(call)))]
    return schema.ToolCallUpdate(tool_call_id=call.id, title=_title(call), content=content, raw_input=call.arguments)


def _title(call: e.ToolCall) -> str:
    return visible(one_line(command_of(call) or call_text(call), 200))


def _said(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))


def _thought(text: str) -> schema.AgentThoughtChunk:
    return schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text))


def _remark(text: str) -> schema.AgentMessageChunk:
    return _said(f"\n\n{text}\n\n")


def _aside(text: str) -> schema.AgentThoughtChunk:
    return _thought(f"\n\n{text}\n\n")


def _fenced(text: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=_fence(text)))


def _fence(text: str) -> str:
    """Editors render Markdown."""
    fence = fence_for(text)
    return f"{fence}\n{text.removesuffix(chr(10))}\n{fence}"

"""Events from a trajectory: our own, or one of mini-swe-agent 1 or 2, with tool calls or with commands in the text."""

import json
import re
import time
from collections.abc import Iterator
from typing import get_args

from msgspec.structs import replace

from treadle.core import events as e
from treadle.core.transcript import call_text
from treadle.core.wording import MARKER
from treadle.formats.mini_schema import Address, Answer, Content, Counts, Extra, Item, Message, Response, Trajectory

_EXIT_CODE = re.compile(r"<returncode>(-?\d{1,9})</returncode>")
_NO_RESULT = "action was not executed"  # mini's filler, which it also writes for a call that submitted


def from_trajectory(trajectory: Trajectory) -> Iterator[tuple[str, e.Event]]:
    """Each event with the place that it comes from."""
    messages = _with_exit(trajectory)
    clock = next(filter(None, (message.extra.timestamp for message in messages)), time.time())
    reader = _Reader()
    for number, message in enumerate(messages):
        clock = message.extra.timestamp or clock
        for event in reader.read(message):
            yield f"$.messages[{number}]", replace(event, at=clock)


def _with_exit(trajectory: Trajectory) -> list[Message]:
    """Version 1 has no exit message: it puts the submission or the error in the user's voice."""
    messages, info = trajectory.messages, trajectory.info
    if not (messages and info.exit_status) or any(message.role == "exit" for message in messages):
        return messages
    ending = Message(role="exit", extra=Extra(exit_status=info.exit_status, submission=info.submission))
    if len(messages) > 2 and messages[-1].role == "user" and _text(messages[-1].content) == (info.submission or ""):
        return [*messages[:-1], replace(ending, content=messages[-1].content)]
    return [*messages, ending]


class _Reader:
    def __init__(self) -> None:
        self.begun = False
        self.ids: set[str] = set()
        self.waiting: list[tuple[str | None, e.ToolCall]] = []  # under their ids in the file; None in the text form
        self.typed: str | None = None  # a command of the user's, whose output is in the next message

    def read(self, message: Message) -> Iterator[e.Event]:
        if message.extra.exception_info == _NO_RESULT:
            return
        if message.role in ("system", "developer"):
            yield e.PromptSet(_text(message.content), message.extra.tools)
        elif message.role == "exit":
            yield from self._end(message.extra.exit_status, message.extra.submission or _text(message.content))
        elif message.role == "user":
            yield from self._user(message)
        elif message.role == "assistant" or isinstance(message.output, list):
            yield from self._reply(message)
        else:
            yield from self._result(message, message.tool_call_id or message.call_id or "")

    def _reply(self, message: Message) -> Iterator[e.Event]:
        self.waiting = [(given, replace(call, id=self._unused(call.id))) for given, call in _calls(message)]
        calls = tuple(call for _, call in self.waiting)
        yield replace(_reply(message), calls=calls, text_actions=any(given is None for given, _ in self.waiting))
        unstarted = {place for place, action in enumerate(message.extra.actions or ()) if not action.started}
        yield from (e.ToolStarted(call, call.id) for place, call in enumerate(calls) if place not in unstarted)

    def _unused(self, call_id: str) -> str:
        while not call_id or call_id in self.ids:
            call_id = f"{call_id or 'call'}_{len(self.ids)}"
        self.ids.add(call_id)
        return call_id

    def _result(self, message: Message, given: str | None) -> Iterator[e.Event]:
        extra, text = message.extra, _text(message.output if isinstance(message.output, str) else message.content)
        place = next((place for place, (known, _) in enumerate(self.waiting) if known == given), None)
        call = e.ToolCall("", {}, given or "") if place is None else self.waiting.pop(place)[1]
        if extra.ran is not None:
            yield e.ToolStarted(replace(call, arguments=extra.ran), call.id)
        if extra.raw_output and extra.raw_output not in text:  # it was shortened or escaped, which would foil a search
            yield e.OutputKept(call.id, extra.raw_output)
        code = int(found[1]) if extra.returncode is None and (found := _EXIT_CODE.match(text)) else extra.returncode
        outcome = extra.outcome or ("error" if code or extra.exception_info else "ok")
        yield e.ToolFinished(call.id, call.name, outcome, text, code, seconds=extra.seconds)

    def _user(self, message: Message) -> Iterator[e.Event]:
        extra, text, images = message.extra, _text(message.content), _images(message.content)
        kind = extra.event or extra.interrupt_type
        if extra.actions:
            self.typed = "\n".join(str(action.command) for action in extra.actions)
        elif self.typed is not None and not kind:
            yield e.UserRan(self.typed, f"$ {self.typed}\n{text}", extra.returncode)
            self.typed = None
        elif kind == "user_ran":
            yield e.UserRan(extra.command, text, extra.returncode)
        elif not self.begun or kind in ("turn_started", "UserNewTask"):
            if kind == "UserNewTask":
                yield from self._end("Submitted", "")
            self.begun, self.waiting = True, []
            yield e.TurnStarted(extra.task or text, text if extra.task else None, images)
        elif kind == "compacted":
            reply = replace(_reply(message), text=extra.summary) if extra.usage else None
            yield e.Compacted(text, extra.summary, images=images, reply=reply)
        elif kind == "UserRejection" and self.waiting:
            yield from (e.ToolFinished(call.id, call.name, "rejected", text) for _, call in self.waiting)
            self.waiting = []
        elif kind == "FormatError":  # the faulty reply is kept only inside the complaint
            yield replace(_reply(replace(message, content=None)), stop="malformed")
            yield e.Noted("format", text)
        elif not kind and self.waiting and self.waiting[0][0] is None:
            yield from self._result(message, None)
        else:
            self.waiting = []
            yield e.Noted(extra.reason, text) if kind in ("", "noted") else e.TurnResumed(text)

    def _end(self, status: str, text: str) -> Iterator[e.Event]:
        if status == "Submitted":
            for call in [call for _, call in self.waiting if MARKER in call_text(call)][:1]:
                yield e.ToolFinished(call.id, call.name, "ok", "Submitted.", 0, text)
        known = [known for known in get_args(e.Status) if known == status]
        yield e.TurnEnded(known[0], text) if known else e.TurnEnded("Interrupted", f"{status}: {text}")


def _text(content: Content) -> str:
    return "\n".join(part.text for part in content if part.text) if isinstance(content, list) else content or ""


def _images(content: Content) -> tuple[e.Image, ...]:
    places = [part.image_url for part in content if part.image_url] if isinstance(content, list) else []
    return tuple(e.Image(place.url if isinstance(place, Address) else place) for place in places)


def _items(response: Response, kind: str) -> list[Item]:
    return [item for item in response.output if item.type == kind] if isinstance(response.output, list) else []


def _reply(message: Message) -> e.ModelReply:
    """All but its calls."""
    extra = message.extra
    response = extra.response if isinstance(extra.response, Response) else message
    answer = response.choices[0].message if response.choices else Answer()
    counts = extra.usage or response.usage or Counts()
    texts = [message.content or answer.content, *(item.content for item in _items(response, "message"))]
    thoughts: list[Content] = [message.reasoning_content or answer.reasoning_content or answer.reasoning]
    thoughts += [item.summary or item.content for item in _items(response, "reasoning")]
    return e.ModelReply(
        "\n".join(filter(None, map(_text, texts))),
        stop=extra.stop,
        reasoning="\n".join(filter(None, map(_text, thoughts))),
        model=extra.model or response.model or "",
        usage=counts.usage(),
        cost=counts.cost if extra.cost is None and isinstance(counts.cost, float) else extra.cost,
        seconds=extra.seconds,
    )


def _calls(message: Message) -> list[tuple[str | None, e.ToolCall]]:
    calls = [_call(call.id, call.function.name, call.function.arguments) for call in message.tool_calls or ()]
    calls += [_call(item.call_id, item.name or "", item.arguments or "") for item in _items(message, "function_call")]
    if calls:
        return [(call.id, call) for call in calls]
    actions = message.extra.actions
    commands = _fenced_command(_text(message.content)) if actions is None else [action.command for action in actions]
    return [(None, e.ToolCall("bash", {"command": command})) for command in commands]


def _call(call_id: str | None, name: str, arguments: str) -> e.ToolCall:
    try:
        parsed = json.loads(arguments)
    except ValueError:
        parsed = None
    if isinstance(parsed, dict):
        return e.ToolCall(name, parsed, call_id or "")
    return e.ToolCall(name, {}, call_id or "", unparsed=arguments)


def _fenced_command(text: str) -> list[str]:
    """Version 1 ran a reply's bash block, if it had exactly one."""
    commands: list[str] = []
    while True:
        command, closed, text = text.partition("```bash")[2].partition("\n```")
        if not closed or len(commands) > 1:
            return commands if len(commands) == 1 else []
        commands.append(command.strip())

"""What the three protocols have in common on the way out: a request body that grows with the conversation."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.json import encode

from treadle.core.events import Json, ModelReply, ToolCall, ToolFinished
from treadle.core.merging import merge
from treadle.core.prompt import Message, Prompt, UserMessage
from treadle.models.draft import Draft, cleaned
from treadle.models.route import Route

if TYPE_CHECKING:
    from treadle.models.actions import TextActions

Input = UserMessage | ToolFinished

_GO_ON = UserMessage("Continue.")  # services refuse a reply that follows a reply, or take it for a prefill


class Codec(ABC):
    draft: ClassVar[type[Draft]]
    history_field: ClassVar[str] = "messages"
    valid_id = r"[A-Za-z0-9_-]{1,64}"

    def __init__(self, route: Route, actions: "TextActions | None") -> None:
        self.route, self.settings, self.actions = route, route.settings, actions
        self.origin = f"{route.protocol}{'+text' * bool(actions)} {route.url and route.url.hostname} {route.model}"
        self.refused: set[str] = set()  # fields that the service has said it does not take
        self.sent: set[str] = set()  # the fields of the latest request
        self.replays = False  # whether the history holds any reasoning
        self._history = bytearray()
        self._settled: list[Message] = []  # up to the latest reply; their bytes stay from one request to the next
        self._sizes = (0, 0)  # of both, set in one step so that an interrupt cannot part them

    @abstractmethod
    def fields(self, prompt: Prompt) -> Json:
        """The request without its history. None leaves a field out."""

    @abstractmethod
    def inputs(self, run: Sequence[Input], last: bool) -> list[Json]:
        """All that stands between two replies."""

    @abstractmethod
    def output(self, reply: ModelReply, native: Any) -> list[Json]: ...

    def opening(self, system: str) -> list[Json]:
        """What precedes the history in its list."""
        return []

    def user_fields(self) -> Json:
        assert isinstance(self.settings.model_kwargs, dict)
        return self.settings.model_kwargs

    def body(self, prompt: Prompt) -> list[bytes | bytearray]:
        """Valid until the next call."""
        if self.actions:
            prompt = self.actions.without_tools(prompt)
        fields = {"model": self.route.model, "stream": True, **self.fields(prompt)}
        if self.route.provider.affinity and prompt.messages:
            fields[self.route.provider.affinity] = _digest(prompt.messages[0].text[:20_000])
        if self.wants_cache and "auto_cache" in self.route.provider.quirks:
            fields["requesty"] = {"auto_cache": True}
        fields = merge(merge(fields, self.user_fields()), self.route.options.extra_body)
        unwanted = {*self.refused, *(() if prompt.tools else ("tools", "tool_choice", "parallel_tool_calls"))}
        if not fields["stream"]:
            unwanted.add("stream_options")
        fields = {name: value for name, value in fields.items() if value is not None and name not in unwanted}
        self.sent = set(fields)
        head = _json(fields | {self.history_field: []})[:-2] + _items(self.opening(prompt.system))
        self._extend(prompt.messages)
        self._history[-1:] = b"]}"
        return [head, self._history]

    def _extend(self, messages: Sequence[Message]) -> None:
        count, size = self._sizes
        del self._settled[count:], self._history[size:]
        if list(messages[:count]) != self._settled:  # as a rule the same objects, which compare by address
            self._sizes, self.replays = (0, 0), False
            self._settled, self._history, count = [], bytearray(), 0
        run: list[Input] = []
        for position in range(count, len(messages)):
            message = messages[position]
            if not isinstance(message, ModelReply):
                run.append(message)
            elif message.calls or message.text.strip():
                self._history += self._encode_inputs(run, last=False) + self._encode_reply(message)
                self._settled += messages[len(self._settled) : position + 1]
                self._sizes, run = (position + 1, len(self._history)), []
        self._history += self._encode_inputs(run, last=True)

    def _encode_inputs(self, run: list[Input], last: bool) -> bytes:
        if self.actions:
            run = [as_one_message(run)]
        run = [item for item in run if isinstance(item, ToolFinished) or item.images or item.text.strip()]
        return _items(self.inputs(run or [_GO_ON], last))

    def _encode_reply(self, reply: ModelReply) -> bytes:
        ours = self.settings.replay_reasoning and reply.native and reply.native.origin == self.origin
        native = reply.native.data if ours and reply.native else None
        self.replays |= bool(native)
        return _items(self.output(self.actions.as_text(reply) if self.actions else reply, native))

    @property
    def wants_cache(self) -> bool:
        """Claude caches only what it is asked to."""
        if self.settings.set_cache_control != "auto":
            return self.settings.set_cache_control is not None
        return any(word in self.route.model.lower() for word in ("claude", "anthropic", "sonnet", "opus", "haiku"))

    def wire_id(self, call_id: str) -> str:
        """The id itself where this service takes it, and otherwise always the same stand-in."""
        valid = "[A-Za-z0-9]{9}" if "nine_character_ids" in self.route.provider.quirks else self.valid_id
        return call_id if re.fullmatch(valid, call_id) else _digest(call_id)


def wire_name(call: ToolCall) -> str:
    """A name that the model made up must not get every later request refused."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"


def wire_arguments(call: ToolCall) -> str:
    return _json(call.arguments).decode()


def result_text(result: ToolFinished) -> str:
    """Never empty, which some services refuse."""
    return result.text if result.text.strip() else "(no output)"


def text_part(text: str, kind: str = "text") -> list[Json]:
    """No part at all for blank text, which some services refuse."""
    return [{"type": kind, "text": text}] if text.strip() else []


def as_one_message(run: list[Input]) -> UserMessage:
    """For chat templates without tools, which also tend to demand that the roles alternate."""
    texts = [result_text(item) if isinstance(item, ToolFinished) else item.text for item in run]
    images = tuple(image for item in run if isinstance(item, UserMessage) for image in item.images)
    return UserMessage("\n\n".join(texts), images)


def laid_out(reply: ModelReply, layout: list[Json] | None) -> Iterator[tuple[str | ToolCall | None, Json]]:
    """The reply's text and calls in the order in which they came, each with the fields that came with it.

    A layout has a slot for each part: {"text": length}, {"call": True}, or neither for reasoning, and its "fields".
    Text and calls are taken from the reply, which the driver may have corrected since.
    """
    slots = list(layout or ())
    if not any("text" in slot for slot in slots):
        slots.insert(next((n for n, slot in enumerate(slots) if "call" in slot), len(slots)), {"text": 0})
    slots += [{"call": True}] * (len(reply.calls) - sum("call" in slot for slot in slots))
    last_text = max(n for n, slot in enumerate(slots) if "text" in slot)
    text, calls = reply.text, iter(reply.calls)
    reasoning: list[Json] = []  # held back, since services refuse reasoning that nothing follows
    for n, slot in enumerate(slots):
        part: str | ToolCall | None = None
        if "call" in slot:
            part = next(calls, None)
        elif "text" in slot:
            size = len(text) if n == last_text else slot["text"]
            part, text = text[:size] if text[:size].strip() else None, text[size:]
        else:
            reasoning.append(slot["fields"])
        if part is not None:
            yield from ((None, fields) for fields in reasoning)
            reasoning = []
            yield part, slot.get("fields", {})


def _digest(text: str) -> str:
    """Nine letters and digits, which every service takes as an id."""
    from base64 import b64encode
    from hashlib import blake2s

    return b64encode(blake2s(text.encode(errors="replace")).digest(), b"Aa")[:9].decode()


def _json(value: Any) -> bytes:
    try:
        return encode(value)
    except UnicodeEncodeError:
        return encode(cleaned(value))


def _items(items: list[Json]) -> bytes:
    return b"".join(_json(item) + b"," for item in items)

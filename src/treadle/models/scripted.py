"""Models that need no service, for tests of agents and tools."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError, ModelError
from treadle.core.events import ModelReply, Show, TextDelta, ToolCall
from treadle.core.prompt import Prompt
from treadle.models.base import Model
from treadle.models.settings import ModelSettings

Scripted = str | ToolCall | Sequence[ToolCall] | ModelReply | BaseException


class FunctionModel(Model):
    """Replies with what the function makes of the prompt: text, a call, several calls, or a whole reply."""

    def __init__(self, function: Callable[[Prompt], Scripted], name: str = "function") -> None:
        self.name = name
        self._function = function

    def reply(self, prompt: Prompt, cancel: Cancel, show: Show) -> ModelReply:
        cancel.check()
        reply = _as_reply(self._function(replace(prompt, messages=tuple(prompt.messages))))
        if reply.text:
            show(TextDelta(reply.text))
        return replace(reply, model=reply.model or self.name)


class ScriptedModel(FunctionModel):
    """Gives the replies in order, raises those that are exceptions, and keeps what it was asked in `prompts`."""

    def __init__(self, replies: Iterable[Scripted], name: str = "scripted") -> None:
        super().__init__(self._next, name)
        self.prompts: list[Prompt] = []
        self._replies = iter(replies)

    def _next(self, prompt: Prompt) -> Scripted:
        self.prompts.append(prompt)
        return next(self._replies, ModelError("bad_request", f"The script has no reply number {len(self.prompts)}."))


def _as_reply(item: Scripted) -> ModelReply:
    if isinstance(item, BaseException):
        raise item
    if isinstance(item, ModelReply):
        return item
    if isinstance(item, str):
        return ModelReply(text=item, cost=0.0)
    return ModelReply(calls=(item,) if isinstance(item, ToolCall) else tuple(item), cost=0.0)


def deterministic(settings: ModelSettings, read: Callable[[ModelReply], ModelReply]) -> ScriptedModel:
    """Plays `model.outputs`: mini-swe-agent's messages, or plain texts, in which `read` finds the action."""

    def reply(output: Any) -> ModelReply:
        if isinstance(output, str):
            return read(ModelReply(text=output, cost=settings.cost_per_call))
        actions = output.get("extra", {}).get("actions", ())
        calls = tuple(ToolCall("bash", {"command": a["command"]}, a.get("tool_call_id", "")) for a in actions)
        parts = [part for item in output.get("output", ()) for part in item.get("content", ())]
        text = "".join([output.get("content") or "", *(part["text"] for part in parts)])
        return ModelReply(text=text, calls=calls, cost=settings.cost_per_call)

    try:
        return ScriptedModel(list(map(reply, settings.outputs)), settings.model_name or "deterministic")
    except (AttributeError, KeyError, TypeError):
        shape = "{content: TEXT, extra: {actions: [{command: COMMAND}]}}"
        raise ConfigError(f"Each item of model.outputs must be a text, or {shape}.") from None

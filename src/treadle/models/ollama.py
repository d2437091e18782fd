"""Ollama refuses no prompt. It drops the oldest messages, the task first, and then cuts what is left."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from treadle.core.cancel import Cancel
from treadle.core.context import message_tokens
from treadle.core.errors import ModelError
from treadle.core.events import ModelReply, Progress, Show
from treadle.core.prompt import Prompt
from treadle.core.transcript import estimate_tokens
from treadle.models.route import Route
from treadle.models.transport import request

_CURE = "For more, start Ollama with a higher OLLAMA_CONTEXT_LENGTH."
_ROOMY = 32_000


class _Loaded(Struct):
    name: str
    context_length: int


class _Running(Struct):
    models: list[_Loaded]


def running_window(route: Route, cancel: Cancel, show: Show) -> int:
    """That of the loaded model, which is seldom all that it was trained for. 0 if the server does not tell."""
    assert route.url
    url = route.url._replace(path=route.url.path.rpartition("/v1/")[0] + "/api/ps")
    windows = {}
    with suppress(ModelError, msgspec.DecodeError), request(url, route.headers, (), 5.0, cancel) as exchange:
        running = msgspec.json.decode(b"".join(exchange.chunks()), type=_Running)
        windows = {model.name.lower().removesuffix(":latest"): model.context_length for model in running.models}
    window = windows.get(route.model.lower().removesuffix(":latest"), 0)
    if 0 < window < _ROOMY:
        show(Progress(f"Ollama runs {route.model} with a window of only {window:,} tokens. {_CURE}"))
    return window


def refuse_if_cut(prompt: Prompt, counted: int, window: int) -> None:
    """A reply to part of the prompt is worse than none. `counted` is what Ollama had left after cutting."""
    if counted >= window or (len(prompt.messages) > 1 and _expected_tokens(prompt) > window):
        raise ModelError("overflow", f"Ollama cut the prompt to fit {window:,} tokens. {_CURE}", window=window)


def _expected_tokens(prompt: Prompt) -> int:
    """The latest count, and an estimate of what came since."""
    since = 0
    for message in reversed(prompt.messages):
        since += message_tokens(message)
        if isinstance(message, ModelReply) and message.usage.input_tokens:
            return message.usage.input_tokens + since
    return estimate_tokens(prompt.system) + since

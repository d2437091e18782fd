"""A model behind a service: one request after another, decoded as it streams, retried and priced."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from treadle.core.cancel import Cancel
from treadle.core.errors import ModelError
from treadle.core.events import ModelReply, Native, Progress, Show, Usage
from treadle.core.prompt import Prompt, UserMessage
from treadle.core.text import one_line
from treadle.models.base import Model
from treadle.models.codec import Codec
from treadle.models.draft import Draft, cleaned
from treadle.models.prices import Tariff, own_tariff, table_tariff
from treadle.models.retry import with_retries
from treadle.models.route import Route
from treadle.models.sse import payloads
from treadle.models.transport import Body, request

if TYPE_CHECKING:
    from treadle.models.actions import TextActions

DONE = "[DONE]"

_SILENCE_SECONDS = 600.0  # a local server can take minutes over a long prompt
_DISPENSABLE = ("stream_options", "prompt_cache_key", "include", "cache_control")
_MISSHAPEN = (TypeError, AttributeError, LookupError, ValueError, OverflowError, RecursionError)


class BadGeneration(Exception):
    """The service checked the model's tool call itself, and refused it."""


class RemoteModel(Model):
    def __init__(self, route: Route, actions: "TextActions | None" = None) -> None:
        self.name = route.settings.model_name
        self.route = route
        self.silence = _SILENCE_SECONDS if route.settings.timeout is None else route.settings.timeout or float("inf")
        self._own_tariff = own_tariff(route.settings, route.model)
        self._actions = actions
        self._asked = False
        self._refuses_images = False
        self._ollama_window: int | None = None

    @cached_property
    def _codec(self) -> Codec:
        module = import_module(f"treadle.models.{self.route.protocol}")
        codec: type[Codec] = getattr(module, self.route.protocol.title())
        return codec(self.route, self._actions)

    def reply(self, prompt: Prompt, cancel: Cancel, show: Show) -> ModelReply:
        self._asked = True
        service = f"{self.route.place} {self.route.model}"
        while True:
            prompt = _without_earlier_images(prompt) if self._refuses_images else prompt
            ask = partial(self._ask, prompt, self._codec.body(prompt), cancel, show)
            try:
                reply = with_retries(ask, service, self.route.settings, cancel, show)
            except ModelError as error:
                if field := self._refused_field(error):
                    self._codec.refused.add(field)
                    show(Progress(f"{self.name} does not take {field}, so it is left out."))
                elif _is_about_images(error) and _without_earlier_images(prompt).messages != list(prompt.messages):
                    self._refuses_images = True
                    show(Progress(f"{self.name} does not take the earlier images, so they are left out."))
                else:
                    raise
            else:
                return self._actions.read(reply) if self._actions and prompt.tools else reply

    def context_window(self) -> int | None:
        stated = self.route.settings.context_window or self._own_tariff.window
        if self._ollama_window:
            return min(stated or self._ollama_window, self._ollama_window)
        return stated or (self.listed_tariff().window if self._asked else None)

    def close(self) -> None:
        self.__dict__.pop("_codec", None)

    def listed_tariff(self) -> Tariff:
        return table_tariff(
            self.route.provider.prices, self.route.settings.litellm_model_name_override or self.route.model
        )

    @contextmanager
    def events(self, body: Body, cancel: Cancel) -> Iterator[Iterator[Any]]:
        """Send the request. Each event is decoded JSON, or else its text."""
        assert self.route.url
        with request(self.route.url, self.route.headers, body, self.silence, cancel) as exchange:
            events = map(_decoded, payloads(exchange.chunks()))
            status, headers = exchange.response.status, exchange.response.headers
            if status >= 300:
                from treadle.models.faults import retry_after

                moved = f"Moved to {headers['location']}" if "location" in headers else None
                error = self.refusal(status, moved or next(events, ""))
                error.retry_after = retry_after(headers) or error.retry_after
                raise error
            yield events

    def refusal(self, status: int, body: Any) -> ModelError:
        from treadle.models.faults import classify, words_of

        if "tool_use_failed" in str(body):
            raise BadGeneration(words_of(body))
        error = classify(status, body, self.route.place, self.route.key_advice)
        if error.kind == "reasoning" and not self._codec.replays:  # then there is none to drop
            return ModelError("bad_request", str(error).partition("\n")[0])
        return error

    def _ask(self, prompt: Prompt, body: Body, cancel: Cancel, show: Show) -> ModelReply:
        began = time.monotonic()
        draft, problem = self._codec.draft(), ""
        try:
            with self.events(body, cancel) as events:
                self._read(events, draft, show)
        except BadGeneration as error:
            draft.stop, problem = "malformed", str(error)
        try:
            native, usage, billed = cleaned(draft.finish()), draft.usage(), draft.billed()
        except _MISSHAPEN as error:
            raise self._misfit(error) from error
        draft.show_deltas(show)
        if draft.from_ollama and self.route.url:
            self._mind_ollama(prompt, usage, cancel, show)
        assert draft.stop
        if draft.stop == "malformed":
            draft.calls, problem = [], f"Your tool call could not be read, so nothing was run. {problem}".strip()
        return ModelReply(
            text=str(draft.text),
            calls=tuple(draft.calls),
            stop=draft.stop,
            problem=problem,
            reasoning=str(draft.reasoning),
            native=Native(self._codec.origin, native) if native else None,
            model=self.name,
            usage=usage,
            cost=self._cost(usage, billed),
            seconds=time.monotonic() - began,
            sampled=draft.sampled(),
            text_actions=bool(self._actions),
        )

    def _mind_ollama(self, prompt: Prompt, usage: Usage, cancel: Cancel, show: Show) -> None:
        from treadle.models import ollama

        if self._ollama_window is None:
            self._ollama_window = ollama.running_window(self.route, cancel, show)
        if self._ollama_window:
            ollama.refuse_if_cut(prompt, usage.input_tokens, self._ollama_window)

    def _read(self, events: Iterator[Any], draft: Draft, show: Show) -> None:
        started = False
        for event in events:
            if event == DONE:
                if started and self.route.protocol == "chat":  # which may never give a reason
                    draft.end_with("stop")
                break
            if isinstance(event, str) and (not event or started or event.startswith("{")):
                if event.startswith("{"):
                    raise ModelError("connection", f"{self.route.place} sent broken JSON: {one_line(event, 200)}")
                continue  # a keep-alive
            if isinstance(event, str):
                message = f"{self.route.place} answered, but not as a model server: {one_line(event, 200)}"
                raise ModelError("not_found", f"{message}\nCheck the base URL.")
            try:
                if (fault := _error_in(event)) is not None:
                    raise self.refusal(200, fault)
                draft.feed(event)
            except _MISSHAPEN as error:
                raise self._misfit(error) from error
            draft.show_deltas(show)
            started = True
            if draft.ended:
                break
        if draft.stop is None:
            raise ModelError("connection", f"The reply from {self.route.place} ended before it was complete.")

    def _misfit(self, error: Exception) -> ModelError:
        message = f"{self.route.place} sent a reply that does not fit the {self.route.protocol} protocol"
        return ModelError("bad_request", f"{message} ({error!r}).\nCheck model.protocol.")

    def _cost(self, usage: Usage, billed: float | None) -> float | None:
        if billed and not self._own_tariff.periods:
            return billed
        return (self._own_tariff if self._own_tariff.periods else self.listed_tariff()).cost(usage)

    def _refused_field(self, error: ModelError) -> str | None:
        """A field that the refusal names and that the request can do without."""
        optional = [*_DISPENSABLE, *(self._codec.user_fields() if self.route.options.drop_params else ())]
        if self.route.options.drop_params and self.route.settings.reasoning_effort:
            optional += ["reasoning_effort", "reasoning"]
        sent = [name for name in optional if name in self._codec.sent] if error.kind == "bad_request" else []
        return next((name for name in sent if re.search(rf"(?<![\w.]){re.escape(name)}\b", str(error))), None)


def _is_about_images(error: ModelError) -> bool:
    return error.kind in ("bad_request", "not_found") and bool(re.search("(?i)image|multi-?modal", str(error)))


def _without_earlier_images(prompt: Prompt) -> Prompt:
    """A change of model, or a link that has expired, must not end a session. One that was just attached stays."""
    messages = list(prompt.messages)
    latest_reply = max((n for n, message in enumerate(messages) if isinstance(message, ModelReply)), default=0)
    for n, message in enumerate(messages[:latest_reply]):
        if isinstance(message, UserMessage) and message.images:
            messages[n] = UserMessage(f"[image left out]\n{message.text}")
    return Prompt(prompt.system, prompt.tools, messages)


def _decoded(payload: bytes) -> Any:
    """The standard library's parser, since it lets half a surrogate pair through."""
    text = payload.decode(errors="replace")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, dict | list) else text  # a keep-alive may be `null`, or a number


def _error_in(event: Any) -> Any:
    """The error that a response with status 200 carries, if any."""
    if isinstance(event, list):
        return event
    if "error" in (event.get("type"), event.get("object")):
        return event
    choice = (event.get("choices") or [{}])[0]
    return event.get("error") or (event.get("response") or {}).get("error") or choice.get("error") or None

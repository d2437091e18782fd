"""Providers that have no row of their own, through the `litellm` extra. It speaks Chat to us."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

import msgspec

from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError, ModelError
from treadle.core.events import Json
from treadle.core.providers import PROVIDERS
from treadle.core.text import suggest
from treadle.models.prices import Tariff, litellm_tariff
from treadle.models.remote import DONE, RemoteModel
from treadle.models.route import Route
from treadle.models.transport import Body
from treadle.plugins import needs_extra

if TYPE_CHECKING:
    from treadle.models.actions import TextActions


class LitellmModel(RemoteModel):
    def __init__(self, route: Route, actions: "TextActions | None") -> None:
        super().__init__(route, actions)
        unknown = f"treadle has no provider {route.place!r}. {suggest(route.place, sorted(PROVIDERS))}"
        other = "For a server of your own, set model.base_url."
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or importing it downloads a price list
        os.environ.setdefault("LITELLM_MODE", "PRODUCTION")  # or importing it loads a .env file
        try:
            with needs_extra("litellm"):
                import litellm
        except ConfigError as error:
            raise ConfigError(f"{unknown} {other}\nlitellm serves other providers. {error}") from None
        if route.place not in litellm.provider_list:
            raise ConfigError(f"{unknown} litellm does not know it either. {other}")
        litellm.suppress_debug_info = True  # it would print to standard output
        self._litellm: Any = litellm

    @cached_property
    def _tariff(self) -> Tariff:
        with suppress(Exception):  # it raises a bare Exception for a model that it does not know
            return litellm_tariff(
                self._litellm.get_model_info(self.route.settings.litellm_model_name_override or self.route.model)
            )
        return Tariff()

    def listed_tariff(self) -> Tariff:
        return self._tariff

    @contextmanager
    def events(self, body: Body, cancel: Cancel) -> Iterator[Iterator[Any]]:
        """litellm cannot be interrupted, so it runs in a thread that stops at its next chunk."""
        queue: SimpleQueue[Any] = SimpleQueue()
        wanted = cancel.within()
        request = msgspec.json.decode(b"".join(body))
        threading.Thread(target=self._pump, args=(request, queue, wanted), daemon=True).start()
        try:
            with cancel.on_cancel(lambda: queue.put(None)):
                yield self._receive(queue, cancel)
        finally:
            wanted.cancel()

    def _pump(self, request: Json, queue: SimpleQueue[Any], wanted: Cancel) -> None:
        settings, options = self.route.settings, self.route.options
        arguments = {
            **self.route.credentials,
            **{name: value for name, value in request.items() if name not in options.extra_body},
            "stream": True,
            "api_base": settings.base_url,
            "timeout": min(self.silence, wanted.remaining()),
            "max_retries": 0,
            **{name: value for name, value in msgspec.structs.asdict(options).items() if value},
        }
        try:
            for chunk in self._litellm.completion(**arguments):
                if wanted.ended:
                    return
                queue.put(chunk.model_dump())
            queue.put(DONE)
        except Exception as error:
            queue.put(error)

    def _receive(self, queue: SimpleQueue[Any], cancel: Cancel) -> Iterator[Any]:
        while True:
            event: Any = ModelError("connection", f"{self.route.place} sent nothing for {self.silence:g} s.")
            with suppress(Empty):
                event = queue.get(timeout=min(self.silence, cancel.remaining() + 0.001))
            cancel.check()
            if isinstance(event, ModelError):
                raise event
            if isinstance(event, Exception):
                raise self._translated(event) from event
            yield event

    def _translated(self, error: Exception) -> ModelError:
        words = str(error).partition("Traceback (most recent call last)")[0]
        if isinstance(error, self._litellm.ContextWindowExceededError):
            return self.refusal(413, words)
        if "No module named" in words or "credentials" in words.lower():  # it calls both a connection error
            return self.refusal(401 if "credentials" in words.lower() else 400, words)
        return self.refusal(getattr(error, "status_code", None) or 400, words)

"""Models made of several: one chosen for each call, or one that stands in for another."""

import time
from collections.abc import Callable, Sequence

from treadle.core.cancel import Cancel
from treadle.core.errors import ModelError
from treadle.core.events import ModelReply, Retrying, Show
from treadle.core.prompt import Prompt
from treadle.models.base import Model
from treadle.models.retry import PASSING


class _Several(Model):
    def __init__(self, name: str, models: Sequence[Model]) -> None:
        self.name = name
        self._models = models

    def context_window(self) -> int | None:
        """The smallest, since any of them may get the next prompt."""
        return min(filter(None, (model.context_window() for model in self._models)), default=None)

    def close(self) -> None:
        for model in self._models:
            model.close()


class MixedModel(_Several):
    """`choose` gives a model's position, from the number of replies in the prompt. A resume thus keeps its place."""

    def __init__(self, name: str, models: Sequence[Model], choose: Callable[[int], int]) -> None:
        super().__init__(name, models)
        self._choose = choose

    def reply(self, prompt: Prompt, cancel: Cancel, show: Show) -> ModelReply:
        replies = sum(isinstance(message, ModelReply) for message in prompt.messages)
        return self._models[self._choose(replies)].reply(prompt, cancel, show)


class FallbackModel(_Several):
    """Asks the second model when the first is down, and the first again after `rest` seconds."""

    def __init__(self, first: Model, second: Model, rest: float = 300.0) -> None:
        super().__init__(first.name, (first, second))
        self._rest = rest
        self._down_until = 0.0

    def reply(self, prompt: Prompt, cancel: Cancel, show: Show) -> ModelReply:
        first, second = self._models
        if time.monotonic() >= self._down_until:
            try:
                return first.reply(prompt, cancel, show)
            except ModelError as error:
                if error.kind not in (*PASSING, "quota"):
                    raise
                self._down_until = time.monotonic() + self._rest
                show(Retrying(1, 0.0, error.kind, f"Changing to {second.name}. {error}"))
        return second.reply(prompt, cancel, show)

    def context_window(self) -> int | None:
        """That of the model in use: a small stand-in must not make a healthy run compact early."""
        return self._models[time.monotonic() < self._down_until].context_window()

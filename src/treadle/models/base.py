"""The seam between the loop and a model."""

from typing import Protocol

from treadle.core.cancel import Cancel
from treadle.core.events import ModelReply, Show
from treadle.core.prompt import Prompt


class Model(Protocol):
    """A subclass needs only `name` and `reply`."""

    name: str

    def reply(self, prompt: Prompt, cancel: Cancel, show: Show) -> ModelReply:
        """One whole reply, with deltas shown as they come. Raises `ModelError` or `Cancelled`."""

    def context_window(self) -> int | None:
        """In tokens, if it is known. Asked before every request, so it must not hold up the first."""
        return None

    def close(self) -> None:
        return None

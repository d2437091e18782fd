"""What a model is asked with, whatever protocol carries it."""

from collections.abc import Sequence

from msgspec import Struct

from treadle.core.events import Image, ModelReply, ToolFinished, ToolSpec


class UserMessage(Struct, frozen=True):
    text: str
    images: tuple[Image, ...] = ()


Message = UserMessage | ModelReply | ToolFinished


class Prompt(Struct, frozen=True):
    """Each reply's calls are followed at once by their results, in the calls' order.

    From one step to the next the messages are the very same objects plus new ones, so a codec can reuse its work.
    """

    system: str
    tools: tuple[ToolSpec, ...]
    messages: Sequence[Message]

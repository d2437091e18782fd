"""What the model sees of a session: its messages since the last compaction, and their size."""

from copy import copy

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.events import Compacted, Event, ModelReply, ToolFinished
from treadle.core.prompt import Message, UserMessage
from treadle.core.transcript import estimate_tokens, spoken

_MESSAGE_TOKENS = 8
_IMAGE_TOKENS = 1500


def message_tokens(message: Message) -> int:
    if isinstance(message, UserMessage):
        return _MESSAGE_TOKENS + estimate_tokens(message.text) + _IMAGE_TOKENS * len(message.images)
    return _MESSAGE_TOKENS + estimate_tokens(spoken(message)[1])


class Context(Struct):
    messages: list[Message] = []
    steps: list[list[Event]] = []  # what a compaction may quote: an input, or a reply and its results
    instructions: list[UserMessage] = []  # the user's own words, which outlive compactions
    call_ids: set[str] = set()
    summary: str = ""
    estimate: int = 0  # tokens in `messages`, by our own count
    correction: int = 0  # what the service last counted beyond that

    def add(self, message: Message, event: Event) -> None:
        self.messages.append(message)
        self.estimate += message_tokens(message)
        if isinstance(event, ToolFinished):
            self.steps[-1].append(event)
        else:
            self.steps.append([event])
        if isinstance(event, ModelReply):
            self.call_ids.update(call.id for call in event.calls)

    def compact(self, event: Compacted) -> None:
        message = UserMessage(event.text, event.images)
        self.messages, self.estimate, self.correction = [message], message_tokens(message), 0
        self.steps = self.steps[max(len(self.steps) - event.quoted_steps, 0) :]
        self.summary, self.call_ids = event.summary, set()

    @property
    def has_reasoning(self) -> bool:
        return any(isinstance(message, ModelReply) and message.native for message in self.messages)

    def drop_reasoning(self) -> None:
        for place, message in enumerate(self.messages):
            if isinstance(message, ModelReply) and message.native:
                self.messages[place] = replace(message, native=None)

    def mark(self) -> "Mark":
        return Mark(copy(self), len(self.messages), len(self.steps), len(self.instructions))


class Mark(Struct, frozen=True):
    """A context as it once was. Its lists only grow or are replaced, so their lengths are enough to go back."""

    context: Context
    messages: int
    steps: int
    instructions: int

    def restore(self) -> Context:
        then = self.context
        return replace(
            then,
            messages=then.messages[: self.messages],
            steps=then.steps[: self.steps],
            instructions=then.instructions[: self.instructions],
        )

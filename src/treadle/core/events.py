"""Everything that can happen in a session.

An `Event` is stored before anything acts on it or shows it. A `Live` item is shown and never stored.
Stored sessions must open in every later release: add fields with defaults, and rename or remove none.
"""

import re
import time
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, field

Json = dict[str, Any]

Status = Literal[
    "Answered",
    "Submitted",
    "ModelError",
    "EnvironmentLost",
    "RepeatedFormatError",
    "Stuck",
    "LimitsExceeded",
    "TimeExceeded",
    "ApprovalNeeded",
    "Interrupted",
]
COMPLETED: tuple[Status, ...] = ("Answered", "Submitted")

# complete: the model finished, with or without calls. cut: it reached an output limit.
# commentary: it only said what it is about to do. malformed: it tried to act and could not be understood.
Stop = Literal["complete", "cut", "commentary", "refusal", "malformed"]

# invalid and rejected calls never ran. An unknown one started, and nobody saw it finish.
Outcome = Literal["ok", "error", "timeout", "interrupted", "unknown", "invalid", "rejected"]


class Usage(Struct, frozen=True):
    """`input_tokens` is the whole prompt, cached or not; `output_tokens` includes reasoning."""

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.output_tokens + other.output_tokens,
        )


class Image(Struct, frozen=True):
    url: str  # a data: URL, or an address for the service to fetch


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class ToolCall(Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    arguments: Json
    id: str = ""  # the driver replaces one that is empty or already taken
    unparsed: str | None = None  # what came instead of a JSON object; `arguments` is then empty


class Native(Struct, frozen=True):
    """Parts of a reply, such as signed reasoning, that go back untouched to `origin` and to nobody else."""

    origin: str
    data: Any


class Sampled(Struct, frozen=True, omit_defaults=True):
    """Token-level detail for training, where the server gives it."""

    prompt_token_ids: list[int] | None = None
    token_ids: list[int] | None = None
    logprobs: list[float] | None = None


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


class _Tagged(Struct, frozen=True, gc=False, kw_only=True, omit_defaults=True, tag_field="type", tag=_snake_case):
    at: float = field(default_factory=time.time)

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Configured(_Tagged, frozen=True):
    """The session's own settings from here on. Never holds a key or the approval mode."""

    settings: Json


class EnvironmentAttached(_Tagged, frozen=True):
    """Where this turn's commands run."""

    identity: Json
    owner: int = 0  # the session that started it, which a fork is not


class PromptSet(_Tagged, frozen=True):
    """The system prompt and the tools, as the model is shown them from here on."""

    system: str
    tools: tuple[ToolSpec, ...]


class TurnStarted(_Tagged, frozen=True):
    task: str  # as the user wrote it
    rendered: str | None = None  # as the model is shown it, if that differs
    images: tuple[Image, ...] = ()
    read_only: bool = False

    @property
    def text(self) -> str:
        return self.rendered or self.task


class TurnResumed(_Tagged, frozen=True):
    comment: str = ""  # what the user added


class ModelReply(_Tagged, frozen=True, omit_defaults=False):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Stop = "complete"
    problem: str = ""  # what is wrong with a malformed reply, in words for the model
    reasoning: str = ""  # for people to read; `native` is what goes back
    native: Native | None = None
    model: str = ""
    usage: Usage = Usage()
    cost: float | None = None  # dollars; None when the price is unknown
    seconds: float = 0.0
    sampled: Sampled | None = None
    text_actions: bool = False  # the model was offered no tools, and any call was read from its text


class ToolStarted(_Tagged, frozen=True):
    call: ToolCall  # as it runs, which after an edit is not what the model asked for
    idempotency_key: str
    read_only: bool = False


class ToolFinished(_Tagged, frozen=True):
    call_id: str
    name: str
    outcome: Outcome
    text: str  # as the model is shown it
    exit_code: int | None = None
    submission: str | None = None
    seconds: float = 0.0


class OutputKept(_Tagged, frozen=True):
    """The long form of a result that was shortened for the model. Only `recall` and search read it."""

    call_id: str
    text: str


class Noted(_Tagged, frozen=True):
    """Something that treadle tells the model in the user's voice."""

    reason: Literal["format", "repetition", "environment"]
    text: str


class UserRan(_Tagged, frozen=True):
    """A command that the user ran, for the model to see later."""

    command: str
    text: str  # as the model is shown it
    exit_code: int | None = None


class Overflowed(_Tagged, frozen=True):
    """The service refused the prompt as too long."""

    window: int
    guessed: bool = False  # the service stated none, so this is the prompt's size, and holds only for one compaction
    message: str = ""


class ReasoningDropped(_Tagged, frozen=True):
    """The service refused replayed reasoning, so none from before this point is sent again."""


class Compacted(_Tagged, frozen=True):
    """From here on, one user message stands for all that came before."""

    text: str
    summary: str
    quoted_steps: int = 0  # how many of the latest steps `text` quotes
    images: tuple[Image, ...] = ()
    request: str = ""  # the message that asked the model for a summary
    standalone: bool = False  # it was sent alone, with no tools, and not after the conversation
    reply: ModelReply | None = None  # the model's answer to it, used or not


class Checkpointed(_Tagged, frozen=True):
    """The working tree, before a turn's first command or at its end."""

    tree: str
    left_out: tuple[str, ...] = ()
    folder: str = ""
    changed_later: tuple[str, ...] = ()  # after a killed turn's last event, so perhaps by the user


class TurnEnded(_Tagged, frozen=True):
    """Unless the status is one of `COMPLETED`, the turn can be resumed."""

    status: Status
    text: str  # the answer, the submission, or what went wrong
    error: str = ""  # the kind of a ModelError, or "refusal" where the model declined


class Undone(_Tagged, frozen=True):
    """The latest turn no longer counts."""


class Redone(_Tagged, frozen=True):
    """The turn that was undone last counts again."""


Event = (
    Configured
    | EnvironmentAttached
    | PromptSet
    | TurnStarted
    | TurnResumed
    | ModelReply
    | ToolStarted
    | ToolFinished
    | OutputKept
    | Noted
    | UserRan
    | Overflowed
    | ReasoningDropped
    | Compacted
    | Checkpointed
    | TurnEnded
    | Undone
    | Redone
)


class TextDelta(_Tagged, frozen=True):
    text: str


class ReasoningDelta(_Tagged, frozen=True):
    text: str


class OutputDelta(_Tagged, frozen=True):
    """Output of a running command."""

    text: str


class Retrying(_Tagged, frozen=True):
    """The request is sent again after a wait; the deltas shown so far are void."""

    attempt: int
    wait: float
    error: str  # the kind of fault
    message: str


class Progress(_Tagged, frozen=True):
    """A line for the user that the model never sees: a pull, an index being built, a warning."""

    text: str


Live = TextDelta | ReasoningDelta | OutputDelta | Retrying | Progress
Show = Callable[[Live], None]
Listener = Callable[[Event | Live], None]

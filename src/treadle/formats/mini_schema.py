"""The parts of a mini-swe-agent trajectory that are read. A message has the shape of whichever API carried it."""

from typing import Any, Literal

from msgspec import Struct

from treadle.core.events import Json, Outcome, Stop, ToolSpec, Usage


class Address(Struct, frozen=True):
    url: str


class Part(Struct, frozen=True):
    text: str | None = None
    image_url: Address | str | None = None


Content = str | list[Part] | None


class Function(Struct, frozen=True):
    name: str
    arguments: str


class Call(Struct, frozen=True):
    function: Function
    id: str | None = None


class Item(Struct, frozen=True):
    """A piece of a Responses API reply."""

    type: str
    content: Content = None
    summary: Content = None
    name: str | None = None
    arguments: str | None = None
    call_id: str | None = None


class Cached(Struct, frozen=True):
    cached_tokens: int | None = None


class Counts(Struct, frozen=True):
    """Token counts under the names of Chat Completions, Responses, litellm and treadle."""

    prompt_tokens: int | None = None
    input_tokens: int | None = None
    prompt_tokens_details: Cached | None = None
    input_tokens_details: Cached | None = None
    cache_read_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    completion_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | Json | None = None

    def usage(self) -> Usage:
        details = self.prompt_tokens_details or self.input_tokens_details or Cached()
        return Usage(
            self.prompt_tokens or self.input_tokens or 0,
            details.cached_tokens or self.cache_read_tokens or 0,
            self.cache_creation_input_tokens or self.cache_write_tokens or 0,
            self.completion_tokens or self.output_tokens or 0,
        )


class Answer(Struct, frozen=True):
    content: Content = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class Choice(Struct, frozen=True):
    message: Answer = Answer()


class Response(Struct, frozen=True, kw_only=True):
    model: str | None = None
    usage: Counts | None = None
    choices: tuple[Choice, ...] = ()
    output: str | list[Item] | None = None


class Action(Struct, frozen=True):
    command: Any
    started: bool = True


class Extra(Struct, frozen=True):
    timestamp: float | None = None
    actions: list[Action] | None = None
    response: Response | str | None = None
    cost: float | None = None
    raw_output: str | None = None
    returncode: int | None = None
    exception_info: str | None = None
    interrupt_type: str = ""
    exit_status: str = ""
    submission: str | None = None

    # Only treadle writes these.
    event: str = ""
    tools: tuple[ToolSpec, ...] = ()
    task: str | None = None
    reason: Literal["format", "repetition", "environment"] = "format"
    command: str = ""
    summary: str = ""
    model: str | None = None
    stop: Stop = "complete"
    usage: Counts | None = None
    seconds: float = 0.0
    outcome: Outcome | None = None
    ran: Json | None = None


class Message(Response, frozen=True, kw_only=True):
    """A reply from the Responses API is stored whole, with no role."""

    role: Literal["system", "developer", "user", "assistant", "tool", "exit"] | None = None
    content: Content = None
    reasoning_content: str | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None
    call_id: str | None = None
    extra: Extra = Extra()

    def __post_init__(self) -> None:
        if self.role is None and self.output is None:
            raise ValueError("A message has no `role`")


class Info(Struct, frozen=True):
    exit_status: str | None = None
    submission: str | None = None


class Trajectory(Struct, frozen=True):
    messages: list[Message]
    info: Info = Info()

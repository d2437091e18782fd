"""The seam between the loop and a tool."""

from typing import Protocol

from msgspec import Struct

from treadle.core.cancel import Cancel
from treadle.core.events import Json, Outcome, Show, ToolSpec

LONGEST_KEPT = 1_000_000  # characters of one result that the journal holds for `recall`


class ToolContext(Struct, frozen=True):
    """What a tool may know of the call that it serves."""

    idempotency_key: str  # the same each time that this call runs, across crashes and resumes
    session: str
    user: str
    cancel: Cancel  # ends at the tool's timeout, or when the turn is stopped
    show: Show


class ToolResult(Struct, frozen=True):
    text: str
    outcome: Outcome = "ok"
    exit_code: int | None = None
    submission: str | None = None
    full_text: str | None = None  # the long form, where `text` is already shortened


class ToolError(Exception):
    """Raise it in a tool to show the model this message alone."""


class Tool(Protocol):
    """A subclass needs only `spec` and `run`; `@tool` makes one from a function."""

    spec: ToolSpec
    read_only: bool = False  # needs no approval, runs beside others, and may run again after a crash
    idempotent: bool = False  # may run again after a crash, with the same idempotency key
    timeout: float | None = None  # seconds; None means `agent.tool_timeout`, and 0 that it keeps time itself

    def run(self, arguments: Json, context: ToolContext) -> ToolResult:
        """The arguments fit the schema. An exception becomes an error result, and a long text is shortened."""

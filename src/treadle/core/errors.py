"""Faults that users can act on. Each message names the cause and the cure, and is shown without a traceback."""

from typing import Literal

# The first three pass by themselves. `overflow` is cured by compacting, and `reasoning` by dropping it.
ModelFault = Literal[
    "rate_limit", "overloaded", "connection", "overflow", "reasoning", "auth", "quota", "not_found", "bad_request"
]


class TreadleError(Exception):
    exit_code = 1


class ConfigError(TreadleError):
    """Bad flags, settings or input files."""

    exit_code = 2


class StorageError(TreadleError):
    """The journal cannot be read or written."""


class SessionBusy(TreadleError):
    """Another writer holds the session."""


class EnvironmentLost(TreadleError):
    """The place where commands run is gone, or could not be started."""


class ModelError(TreadleError):
    def __init__(
        self, kind: ModelFault, message: str, *, window: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.window = window  # the context window, where a refusal states it
        self.retry_after = retry_after


class Cancelled(Exception):
    """The token was cancelled or its deadline passed, and the work has been stopped."""

"""The seam between the loop and the place where commands run."""

from collections.abc import Callable
from typing import Protocol

from treadle.core.cancel import Cancel
from treadle.core.events import Json, Show

Sink = Callable[[bytes], None]


class Environment(Protocol):
    """A subclass needs only `run`."""

    description: str = "bash"  # the shell, the system and the folder, for the model; known before `start`
    isolated: bool = False  # commands cannot reach the user's own files, the working folder aside
    folder: str | None = None  # the folder on this machine that commands work in, if there is one

    def start(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        """Get ready, and return what identifies this file system. Called again before every turn.

        Given an earlier identity, attach to that very file system or raise `EnvironmentLost`.
        """
        return {}

    def run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        """Run the command in a fresh shell, write its output and errors to `sink`, and return its exit code.

        When `cancel` ends, stop the command and its children and raise `Cancelled`. Raises `EnvironmentLost`.
        """

    def close(self) -> None:
        """End every background job, and remove what `start` made."""
        return

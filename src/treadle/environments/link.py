"""The byte streams to and from a supervisor, or another helper process."""

import subprocess
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from shlex import quote
from typing import Protocol

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import EnvironmentLost

BASH_ARGUMENTS = ("--norc", "-p", "-s")  # -p leaves BASH_ENV and exported functions to the commands


class Link(Protocol):
    def alive(self) -> bool: ...

    def send(self, data: bytes, cancel: Cancel) -> None:
        """A supervisor that is gone is no error here: `receive` tells of it."""

    def receive(self, cancel: Cancel) -> bytes:
        """Wait for some bytes. There are none at the end of the stream."""

    def close(self) -> None:
        """End the supervisor's input, and give it time to end its jobs."""


class ProcessLink(Link):
    """The shell is a child process, or is reached through one, such as `docker exec`."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        try:
            self.process = system.spawn_detached(command, variables)
        except OSError as error:
            raise cannot_start(command, error) from error
        assert self.process.stdin and self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout
        system.close_in_forks(self._input)  # or else it would stay open after our death
        weakref.finalize(self, self._input.close)  # an environment that is dropped ends its jobs too

    def alive(self) -> bool:
        return self.process.poll() is None

    def send(self, data: bytes, cancel: Cancel) -> None:
        with suppress(BrokenPipeError):
            if not self._input.closed:
                system.write_pipe(self._input.fileno(), data, cancel)

    def receive(self, cancel: Cancel) -> bytes:
        return system.read_pipe(self._output.fileno(), cancel)

    def close(self) -> None:
        self._input.close()
        self._output.close()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def cannot_start(command: Sequence[str], error: OSError) -> EnvironmentLost:
    return EnvironmentLost(f"Cannot start {command[0]}: {error.strerror}.")


def any_shell(folder: str) -> tuple[str, ...]:
    """For an image that we know nothing of: make the working folder, and become the best shell there is."""
    bash = f"command -v bash >/dev/null && exec bash {' '.join(BASH_ARGUMENTS)}"
    return "sh", "-c", f"mkdir -p {quote(folder)}; {bash}; exec sh -s"

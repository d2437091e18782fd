"""The agent's side of supervisor.sh."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, EnvironmentLost
from treadle.core.text import shorten
from treadle.environments.base import Sink
from treadle.environments.frames import Frames
from treadle.environments.link import Link, descriptor_path

KILLED = 137
_DRAIN_SECONDS = 1.0  # how long output is still read after the shell has exited, if a child holds the pipe
_PATIENCE_SECONDS = 20.0  # how long a supervisor may take to clean up after a command
STILL_RUNNING = b"\n[A background job is still running. Its further output is lost unless it goes to a file.]\n"


class Disconnected(Exception):
    """The supervisor has gone. The message is what it, or the program in front of it, said last."""


class Job(NamedTuple):
    number: str
    output: Frames
    pipe: str  # the path of our own pipe for the output, if the supervisor can open it; or else the output is relayed


class Supervisor:
    """One resident shell. It runs one command at a time."""

    def __init__(self, link: Link, tag: str) -> None:
        self._link, self._tag = link, tag
        self._mark = f"\x1e{os.urandom(12).hex()}"
        self._control = Frames(link.receive, self._mark.encode())
        self._direct = False
        self._closed = False
        self._folder = ""

    def greet(self, folder: str, functions: str, program: str, cancel: Cancel) -> bool:
        """Load the script, and tell whether the program is there."""
        self._folder = folder
        names = f"_mark={quote(self._mark)} _tag={self._tag} _folder={quote(folder)}"
        self._send(f"{names}\n{functions}{_script()}hello {quote(program)} {quote(self._link.input_path)}", cancel)
        words = self._expect(cancel, "ready", "missing")
        self._direct = "direct" in words
        return words[0] == "ready"

    def usable(self) -> bool:
        return not self._closed and self._link.alive()

    def run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        with ExitStack() as pipes:
            return self._follow(self._begin(command, pipes, cancel), sink, cancel)

    def close(self) -> None:
        """End every job."""
        if not self._closed:
            self._closed = True
            with suppress(Cancelled, EnvironmentLost):
                self._link.send(b"exit\n", Cancel(1))  # a forked copy of this process may hold the pipe open
            self._link.close()

    def _begin(self, command: str, pipes: ExitStack, cancel: Cancel) -> Job:
        job = Job(os.urandom(4).hex(), self._control, "")
        if self._direct:
            reader, writer = os.pipe()
            os.close(writer)
            pipe = pipes.enter_context(open(reader, "rb", 0))  # noqa: SIM115
            output = Frames(partial(system.read_pipe, pipe.fileno()), self._mark.encode())
            job = Job(job.number, output, descriptor_path(reader))
        self._send(f"run {job.number} {quote(command)} {job.pipe}", cancel)
        return job

    def _follow(self, job: Job, sink: Sink, cancel: Cancel) -> int:
        started = False
        try:
            self._await_start(cancel)
            started = True
            words = job.output.next(sink, cancel)
        except Disconnected:
            raise
        except BaseException as error:
            with suppress(Disconnected), self._cleaning_up() as patience:
                if not started and not isinstance(error, EnvironmentLost):
                    self._await_start(patience)
                self._stop(job, sink if isinstance(error, Cancelled) else drop, patience)
            raise
        if words[:1] == ["exit"]:
            self._drain(job, sink, cancel)
            return int(words[1])
        with self._cleaning_up() as patience:  # the command killed the shell that waited for it
            self._send(f"stop {job.number}; settle", patience)
            self._expect(patience, "stopped")
        return KILLED

    def _await_start(self, cancel: Cancel) -> None:
        words = self._expect(cancel, "started", "homeless")
        if words[0] == "homeless":
            raise EnvironmentLost(f"The working folder {self._folder} does not exist, or cannot be entered.")
        self._send(f"_job={int(words[1])}", cancel)

    def _drain(self, job: Job, sink: Sink, cancel: Cancel) -> None:
        ended = held = False
        try:
            with suppress(Cancelled):
                job.output.next(sink, cancel.within(_DRAIN_SECONDS))
                ended = True
        finally:
            with suppress(Disconnected), self._cleaning_up() as patience:
                held = self._settle(job.pipe, ended, patience)
        if held:
            sink(STILL_RUNNING)

    def _stop(self, job: Job, sink: Sink, patience: Cancel) -> None:
        self._send(f"stop {job.number}", patience)
        awaited = {"stopped", "end"}
        if job.pipe:
            self._expect(patience, "stopped")
            awaited.remove("stopped")
        with suppress(Cancelled):
            while awaited:  # what the command printed last is still on its way
                wait = patience if "stopped" in awaited else patience.within(_DRAIN_SECONDS)
                if not (words := job.output.next(sink, wait)) and not job.pipe:
                    raise Disconnected
                awaited.discard(words[0] if words else "end")
        patience.check()
        self._settle(job.pipe, not awaited, patience)

    def _settle(self, pipe: str, ended: bool, patience: Cancel) -> bool:
        """Tell whether the command has left a job that holds its pipe."""
        if ended:
            self._send("settle", patience)
            return False
        self._send(f"release {pipe}; settle", patience)
        awaited, held = {"released", "end"}, False
        while awaited:
            words = self._expect(patience, *awaited)
            awaited.remove(words[0])
            held |= "held" in words
        return held

    @contextmanager
    def _cleaning_up(self) -> Iterator[Cancel]:
        """If this is cut short, the state of the supervisor is unknown, and it is given up."""
        try:
            yield Cancel(_PATIENCE_SECONDS)
        except BaseException as error:
            self.close()
            if isinstance(error, Cancelled):
                raise Disconnected("It does not answer.") from None
            raise

    def _send(self, code: str, cancel: Cancel) -> None:
        if self._closed:
            raise Disconnected
        try:
            self._link.send(f"{code}\n".encode(errors="surrogateescape"), cancel)
        except BaseException:
            self._closed = True  # after half a line, nothing more may be sent
            self._link.close()
            raise

    def _expect(self, cancel: Cancel, *names: str) -> list[str]:
        said = bytearray()

        def keep_last(data: bytes) -> None:
            said[:] = (said + data)[-8000:]

        while not self._closed and (words := self._control.next(keep_last, cancel)):
            if words[0] in names:
                return words
        raise Disconnected(shorten(said.decode(errors="replace").strip(), 2000))


def drop(data: bytes) -> None:
    return


@cache
def _script() -> str:
    """Without comments and indents, since a shell reads a pipe one byte at a time."""
    return re.sub(r"(?m)^ *(#.*\n)?", "", Path(__file__).with_name("supervisor.sh").read_text())

"""The agent's side of supervisor.sh."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from shlex import quote

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, EnvironmentLost
from treadle.core.text import shorten
from treadle.environments.base import Sink
from treadle.environments.frames import Frames
from treadle.environments.jobs import DRAIN_SECONDS, STILL_RUNNING, drop, homeless, script
from treadle.environments.link import Link

KILLED = 137
_PATIENCE_SECONDS = 20.0  # how long a supervisor may take to clean up after a command


class Disconnected(Exception):
    """The supervisor has gone. The message is what it, or the program in front of it, said last."""


class Supervisor:
    """One resident shell. It runs one command at a time."""

    def __init__(self, link: Link, tag: str) -> None:
        self._link, self._tag = link, tag
        self._mark = f"\x1e{os.urandom(12).hex()}"
        self._frames = Frames(link.receive, self._mark.encode())
        self._closed = False
        self._folder = ""

    def greet(self, folder: str, functions: str, program: str, cancel: Cancel) -> bool:
        """Load the script, and tell whether the program is there."""
        self._folder = folder
        names = f"_mark={quote(self._mark)} _tag={self._tag} _folder={quote(folder)}"
        self._send(f"{names}\n{functions}{script('ending.sh')}{script('supervisor.sh')}hello {quote(program)}", cancel)
        return self._expect(cancel, "ready", "missing") == ["ready"]

    def usable(self) -> bool:
        return not self._closed and self._link.alive()

    def run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        number, started = os.urandom(4).hex(), False
        self._send(f"run {number} {quote(command)}", cancel)
        try:
            self._await_start(cancel)
            started = True
            words = self._frames.next(sink, cancel)
        except Disconnected:
            raise
        except BaseException as error:
            with suppress(Disconnected), self._cleaning_up() as patience:
                if not started and not isinstance(error, EnvironmentLost):
                    self._await_start(patience)
                self._stop(number, sink if isinstance(error, Cancelled) else drop, patience)
            raise
        if words[:1] == ["exit"]:
            self._drain(sink, cancel)
            return int(words[1])
        with self._cleaning_up() as patience:  # the command killed the shell that waited for it
            self._send(f"stop {number}; settle", patience)
            self._expect(patience, "stopped")
        return KILLED

    def close(self) -> None:
        """End every job."""
        if not self._closed:
            self._closed = True
            with suppress(Cancelled, EnvironmentLost):
                self._link.send(b"exit\n", Cancel(1))  # a forked copy of this process may hold the pipe open
            self._link.close()

    def _await_start(self, cancel: Cancel) -> None:
        words = self._expect(cancel, "started", "homeless")
        if words[0] == "homeless":
            raise homeless(self._folder)
        self._send(f"_job={int(words[1])}", cancel)

    def _drain(self, sink: Sink, cancel: Cancel) -> None:
        ended = held = False
        try:
            with suppress(Cancelled):
                self._frames.next(sink, cancel.within(DRAIN_SECONDS))
                ended = True
        finally:
            with suppress(Disconnected), self._cleaning_up() as patience:
                held = self._settle(ended, patience)
        if held:
            sink(STILL_RUNNING)

    def _stop(self, number: str, sink: Sink, patience: Cancel) -> None:
        self._send(f"stop {number}", patience)
        awaited = {"stopped", "end"}
        with suppress(Cancelled):
            while awaited:  # what the command printed last is still on its way
                wait = patience if "stopped" in awaited else patience.within(DRAIN_SECONDS)
                if not (words := self._frames.next(sink, wait)):
                    raise Disconnected
                awaited.discard(words[0])
        patience.check()
        self._settle(not awaited, patience)

    def _settle(self, ended: bool, patience: Cancel) -> bool:
        """Tell whether the command has left a job that holds its pipe."""
        if ended:
            self._send("settle", patience)
            return False
        self._send("release; settle", patience)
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

        while not self._closed and (words := self._frames.next(keep_last, cancel)):
            if words[0] in names:
                return words
        raise Disconnected(shorten(said.decode(errors="replace").strip(), 2000))

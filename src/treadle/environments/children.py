"""Commands as children of this process."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from shlex import quote

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled
from treadle.environments.base import Sink
from treadle.environments.interpreter import shell_functions, shortcut
from treadle.environments.jobs import DRAIN_SECONDS, STILL_RUNNING, drop, homeless
from treadle.environments.link import cannot_start
from treadle.environments.reaper import end_jobs, may_have_strays, reaper_of, system_path

Process = subprocess.Popen[bytes]

_LOOK_SECONDS = 0.2  # how often to look for an exit that the output does not tell of


class Children:
    """Runs one command at a time, each in a session and a process group of its own."""

    def __init__(
        self, shell: Sequence[str], interpreter: Sequence[str], folder: str, variables: Mapping[str, str]
    ) -> None:
        self.parent = os.getpid()
        self._shell, self._interpreter, self._folder = shell, interpreter, folder
        # Under ssh, a first-level `bash -c` would read ~/.bashrc, which may export the keys that we withhold.
        self._variables = {**variables, "PWD": folder, "SHLVL": "1"}
        self._reaper = reaper_of(self.parent)
        self._tag = self._reaper.tag + os.urandom(4).hex()
        self._left: list[int] = []  # the groups of finished commands that still have members
        self._drains: list[Process] = []

    def run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        number, process = f"{os.urandom(4).hex()}.", None
        arguments, variables = (short := shortcut(self._interpreter, command)) or (self._shell, {})
        self._reaper.join(self._tag)
        try:
            process = self._start(arguments, {**variables, self._tag: number}, fed=not short)
            self._reaper.note(self._tag, self._left, [process.pid])
            if process.stdin:  # the braces keep a part of the text from running
                code = f"_detach=\n{shell_functions(self._interpreter, {})}{{ launch {quote(command)}; }} </dev/null\n"
                with process.stdin, suppress(BrokenPipeError):
                    system.write_pipe(process.stdin.fileno(), os.fsencode(code), cancel)
            is_open = _follow(process, sink, cancel)
        except BaseException as error:
            self._stop(process, number, sink if isinstance(error, Cancelled) else drop)
            raise
        if self._settle(process, sink, cancel, is_open):
            sink(STILL_RUNNING)
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def close(self) -> None:
        """End every job."""
        if os.getpid() != self.parent:
            return
        for drain in self._drains:
            drain.kill()
            drain.wait()
        if self._left or may_have_strays(self._tag):
            end_jobs(self._tag, self._left)
        self._reaper.leave(self._tag)

    def _start(self, arguments: Sequence[str], variables: Mapping[str, str], fed: bool) -> Process:
        stdin = subprocess.PIPE if fed else subprocess.DEVNULL
        try:
            return system.spawn_detached(arguments, {**self._variables, **variables}, self._folder, stdin)
        except OSError as error:
            is_homeless = error.filename == self._folder
            raise homeless(self._folder) if is_homeless else cannot_start(arguments, error) from None

    def _stop(self, process: Process | None, number: str, sink: Sink) -> None:
        """An interrupt may come before we learn of the process."""
        try:
            end_jobs(f"{self._tag}={number}", running=[process.pid] if process else [])
        finally:
            if process:
                system.signal_group(process.pid, kill=True)  # in case it has left no room to start a shell
                self._settle(process, sink, Cancel(), is_open=True)

    def _settle(self, process: Process, sink: Sink, cancel: Cancel, is_open: bool) -> bool:
        """Read the rest of the output, and tell whether the command has left a job that holds it."""
        assert process.stdout
        with process.stdout:
            pipe, held = process.stdout.fileno(), is_open
            try:
                held = held and _read(pipe, sink, cancel.within(DRAIN_SECONDS)) and _read_waiting(pipe, sink)
            finally:
                with suppress(subprocess.TimeoutExpired):  # not even SIGKILL ends every process
                    process.wait(DRAIN_SECONDS)
                self._left = [group for group in (*self._left, process.pid) if system.signal_group(group, kill=False)]
                self._reaper.note(self._tag, self._left)
                if held:
                    os.set_blocking(pipe, True)
                    drain = system.spawn_detached(["cat"], system_path(), "/", pipe, subprocess.DEVNULL)
                    self._drains = [*(earlier for earlier in self._drains if earlier.poll() is None), drain]
        return held


def _follow(process: Process, sink: Sink, cancel: Cancel) -> bool:
    """Pass the output on until the process exits, and tell whether more may come."""
    assert process.stdout
    while _read(process.stdout.fileno(), sink, cancel.within(_LOOK_SECONDS)):
        if process.poll() is not None:
            return True
        cancel.check()
    pause = 0.0001  # as a rule, it is exiting just now
    while process.poll() is None:
        cancel.sleep(pause := min(pause * 1.5, _LOOK_SECONDS))
    return False


def _read(pipe: int, sink: Sink, cancel: Cancel) -> bool:
    """Pass the output on until it ends or the token does, and tell whether more may come."""
    with suppress(Cancelled):
        while data := system.read_pipe(pipe, cancel):
            sink(data)
        return False
    return True


def _read_waiting(pipe: int, sink: Sink) -> bool:
    """The same for what is there already, which a slow sink or an early deadline must not cost."""
    os.set_blocking(pipe, False)
    with suppress(BlockingIOError):
        for _ in range(2):  # the first takes all that a pipe holds, and the second may find its end
            if not (data := os.read(pipe, 1 << 20)):
                return False
            sink(data)
    return True

"""Commands as children of this process."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from shlex import quote

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, EnvironmentLost
from treadle.environments.base import Sink
from treadle.environments.interpreter import Invocation, in_variable, shell_functions, waiting_bash
from treadle.environments.jobs import DRAIN_SECONDS, STILL_RUNNING, drop, homeless
from treadle.environments.link import cannot_start
from treadle.environments.reaper import end_jobs, may_have_strays, reaper_of, system_path

Process = subprocess.Popen[bytes]

_LONGEST_PAUSE = 1.0
_MOST_WITH_SPARES = 4  # with more environments at work the cores are busy anyway, and a waiting bash only takes memory
_LONGEST_FOR_A_SPARE = 4000  # characters; it reads a byte at a time


class Children:
    """Runs one command at a time, each in a session and a process group of its own."""

    def __init__(
        self, shell: Sequence[str], interpreter: Sequence[str], folder: str, variables: Mapping[str, str]
    ) -> None:
        self.parent = os.getpid()
        self._shell, self._interpreter, self._folder = shell, interpreter, folder
        # Under ssh, a first-level `bash -c` would read ~/.bashrc, which may export the keys that we withhold.
        # With no SHELL, as under cron or in a container, each bash would look the user up.
        self._variables = {"SHELL": shell[0], **variables, "PWD": folder, "SHLVL": "1"}
        self._reaper = reaper_of(self.parent)
        self._tag = self._reaper.tag + os.urandom(4).hex()
        self._left: list[int] = []  # the groups of finished commands that still have members
        self._drains: list[Process] = []
        self._spare: Process | None = None  # the next command's bash, which starts while the model is thinking
        self._count = 0  # each command's tag has its number for a value

    def run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        self._reaper.join(self._tag)
        self._count += 1
        process = None
        try:
            process, text = self._shell_for(command)
            self._reaper.note(self._tag, self._left, [process.pid])
            if process.stdin:
                with process.stdin, suppress(BrokenPipeError):
                    system.write_pipe(process.stdin.fileno(), os.fsencode(text), cancel)
            self._start_spare()
            is_open = _follow(process, sink, cancel)
        except BaseException as error:
            self._stop(process, sink if isinstance(error, Cancelled) else drop)
            raise
        if self._settle(process, sink, cancel, is_open):
            sink(STILL_RUNNING)
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def close(self) -> None:
        """End every job."""
        if os.getpid() != self.parent:
            return
        for helper in filter(None, [self._spare, *self._drains]):
            _dismiss(helper)
        if self._left or may_have_strays(self._tag):
            end_jobs(self._tag, self._left)
        self._reaper.leave(self._tag)

    def _shell_for(self, command: str) -> tuple[Process, str]:
        """A process, and what it must be fed to run the command."""
        spare, self._spare = self._spare, None
        if spare:
            if len(command) <= _LONGEST_FOR_A_SPARE and spare.poll() is None and os.path.isdir(self._folder):
                return spare, f"{command}\0"
            _dismiss(spare)
        if usual := in_variable(self._interpreter, command):
            return self._start(usual, self._count, self._folder, subprocess.DEVNULL), ""
        # The braces keep a part of the text from running.
        code = f"_detach=\n{shell_functions(self._interpreter, {})}{{ launch {quote(command)}; }} </dev/null\n"
        return self._start((self._shell, {}), self._count, self._folder), code

    def _start_spare(self) -> None:
        bash = waiting_bash(self._interpreter, self._variables, self._folder)
        if bash and len(self._reaper.users) <= _MOST_WITH_SPARES:
            with suppress(EnvironmentLost):
                self._spare = self._start(bash, self._count + 1, "/")

    def _start(self, invocation: Invocation, number: int, folder: str, stdin: int = subprocess.PIPE) -> Process:
        arguments, added = invocation
        try:
            return system.spawn_detached(
                arguments, {**self._variables, **added, self._tag: f"{number}."}, folder, stdin
            )
        except OSError as error:
            raise homeless(folder) if error.filename == folder else cannot_start(arguments, error) from None

    def _stop(self, process: Process | None, sink: Sink) -> None:
        """An interrupt may come before we learn of the process."""
        try:
            end_jobs(f"{self._tag}={self._count}.", running=[process.pid] if process else [])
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
                    drain = system.spawn_detached(["cat"], system_path(), "/", pipe, subprocess.DEVNULL)
                    self._drains = [*(earlier for earlier in self._drains if earlier.poll() is None), drain]
        return held


def _dismiss(process: Process) -> None:
    with process:
        process.kill()


def _follow(process: Process, sink: Sink, cancel: Cancel) -> bool:
    """Pass the output on until the process exits, and tell whether more may come.

    As a rule the output ends as it exits. Not every Python can wait on a process and a pipe at once, so otherwise we
    look for the exit ever more seldom.
    """
    assert process.stdout
    pause = 0.1
    while _read(process.stdout.fileno(), sink, cancel.within(pause := min(pause * 1.3, _LONGEST_PAUSE))):
        if process.poll() is not None:
            return True
        cancel.check()
    pause = 0.0001
    while process.poll() is None:
        cancel.sleep(pause := min(pause * 1.3, _LONGEST_PAUSE))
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
    for _ in range(2):  # the first takes all that a pipe holds, and the second may find its end
        if not (data := system.read_pipe_now(pipe)):
            return data is None
        sink(data)
    return True

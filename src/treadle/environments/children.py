"""Commands as children of this process."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, EnvironmentLost
from treadle.environments.base import Sink
from treadle.environments.interpreter import Invocation, invocation, launching_script, waiting_bash
from treadle.environments.jobs import DRAIN_SECONDS, STILL_RUNNING, drop, homeless
from treadle.environments.link import cannot_start
from treadle.environments.reaper import may_have_strays, reaper_of, start_ending, system_path
from treadle.environments.spare import Spare

Process = Popen[bytes]

_LONGEST_PAUSE = 1.0
_MOST_WITH_SPARES = 4  # with more environments at work the cores are busy anyway, and a spare only takes memory
_DRAIN = ("/bin/sh", "-c", "trap '' TERM; exec cat")  # it outlasts its job, which may print as it tidies up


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
        self._spare: Spare | None = None
        self._number = 0  # of the running command, or else the next. It is the value of that command's tag.

    def run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        self._reaper.join(self._tag)
        process = None
        try:
            process, script = self._shell_for(command)
            self._reaper.note(self._tag, self._left, [process.pid])
            if process.stdin:
                with process.stdin, suppress(BrokenPipeError):
                    system.write_pipe(process.stdin.fileno(), os.fsencode(script), cancel)
            is_open = _follow(process, sink, cancel)
        except BaseException as error:
            self._stop(process, sink if isinstance(error, Cancelled) else drop)
            raise
        finally:
            self._number += 1
        if self._settle(process, sink, cancel, is_open):
            sink(STILL_RUNNING)
        self._start_spare()
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def close(self) -> None:
        """End every job."""
        if os.getpid() != self.parent:
            return
        if self._spare:
            self._spare.dismiss()
        if self._left or may_have_strays(self._tag):
            start_ending(self._tag, self._left).close()
        for drain in self._drains:
            drain.kill()
            drain.wait()
        self._reaper.leave(self._tag)

    def _shell_for(self, command: str) -> tuple[Process, str]:
        """A process, and what it must be fed to run the command."""
        spare, self._spare = self._spare, None
        if spare and spare.suits(command):
            return spare.process, f"{command}\0"
        if spare:
            spare.dismiss()
        if usual := invocation(self._interpreter, command):
            return self._start(usual, DEVNULL), ""
        return self._start((self._shell, {}), PIPE), launching_script(self._interpreter, command)

    def _start_spare(self) -> None:
        if self._reaper.user_count <= _MOST_WITH_SPARES and (bash := waiting_bash(self._interpreter, self._variables)):
            with suppress(OSError, EnvironmentLost):  # the next command will tell
                self._spare = Spare(self._folder, lambda: self._start(bash, PIPE))

    def _start(self, program: Invocation, stdin: int) -> Process:
        arguments, added = program
        variables = {**self._variables, **added, self._tag: f"{self._number}."}
        try:
            return system.spawn_detached(arguments, variables, self._folder, stdin)
        except OSError as error:
            raise homeless(self._folder) if error.filename == self._folder else cannot_start(arguments, error) from None

    def _stop(self, process: Process | None, sink: Sink) -> None:
        """An interrupt may come before we learn of the process."""
        try:
            with closing(start_ending(f"{self._tag}={self._number}.", running=[process.pid] if process else [])):
                if process and process.stdout:  # a full pipe must not keep it from tidying up
                    _read(process.stdout.fileno(), sink, Cancel(DRAIN_SECONDS))
        finally:
            if process:
                system.kill_group(process.pid)  # in case it has left no room to start a shell
                self._settle(process, sink, Cancel(0), is_open=True)

    def _settle(self, process: Process, sink: Sink, cancel: Cancel, is_open: bool) -> bool:
        """Read the rest of the output, and tell whether the command has left a job that holds it."""
        assert process.stdout
        with process.stdout:
            pipe, held = process.stdout.fileno(), is_open
            try:
                held = held and _read(pipe, sink, cancel.within(DRAIN_SECONDS)) and _read_waiting(pipe, sink)
            finally:
                with suppress(TimeoutExpired):  # not even SIGKILL ends every process
                    process.wait(DRAIN_SECONDS)
                self._left = list(filter(system.has_members, [*self._left, process.pid]))
                self._reaper.note(self._tag, self._left)
                if held:
                    drain = system.spawn_detached(_DRAIN, system_path(), "/", pipe, DEVNULL)
                    self._drains = [*(earlier for earlier in self._drains if earlier.poll() is None), drain]
        return held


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

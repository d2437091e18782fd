"""One of Harbor's environments behind our seam.

Harbor's `exec` gives no output until it ends, loses it at a timeout, and leaves the command running. So a command
gets a process group and an output file, and a second `exec` stops it.
"""

import asyncio
import os
from base64 import b64encode
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from shlex import quote
from typing import Any

from treadle.bridge import run_coroutine
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, EnvironmentLost
from treadle.core.events import Json, Show
from treadle.core.text import one_line
from treadle.environments.base import Sink
from treadle.environments.builtin import BuiltinEnvironment
from treadle.environments.interpreter import shell_functions
from treadle.environments.settings import EnvironmentSettings
from treadle.environments.supervisor import KILLED

_PIECE = 60_000  # of a command, in one `exec`: Linux takes 128 KiB in an argument
_GRACE_SECONDS = 30

# Whichever of the two scripts comes first, the command is stopped. The marks part its output from a back end's own.
_RUN = r"""
set -m
(prepare; launch "$(base64 -d <"$job/command")") </dev/null >"$job/output" 2>&1 &
echo $! >"$job/pid"
if [ -e "$job/stop" ]; then kill -KILL -- -$!; fi
wait $! 2>/dev/null
printf '%s' "$job $? $job"
size=$(wc -c <"$job/output")
if [ "$size" -le 1000000 ]; then head -c "$size" "$job/output"; else
    head -c 450000 "$job/output"; printf '\n[%s bytes left out]\n' $((size - 900000)); tail -c 450000 "$job/output"
fi
printf '%s' "$job"
rm -rf "$job"
"""
_STOP = ': >"$job/stop"; kill -KILL -- -"$(cat "$job/pid")"'


class HarborEnvironment(BuiltinEnvironment):
    """Make it on Harbor's event loop, and use it from another thread. Jobs outlive it, for the verifier to find."""

    name = "harbor"
    isolated = True

    def __init__(self, environment: Any, settings: EnvironmentSettings) -> None:
        self._environment, self._loop = environment, asyncio.get_running_loop()
        super().__init__(settings)

    def _configure(self) -> None:
        self.description = f"{os.path.basename(self.interpreter[0])} on Linux, starting in the task's folder"

    def _attach(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        identity = {"harbor": self._environment.session_id}
        if previous not in (None, identity):
            raise EnvironmentLost("This turn began in another trial's environment.")
        return identity

    def _ready(self, cancel: Cancel) -> None:
        """Harbor has started it."""

    def _disconnect(self) -> None:
        """Harbor will stop it."""

    def _run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        job, encoded = f"/tmp/treadle-{os.urandom(8).hex()}", b64encode(command.encode()).decode()
        *first, last = (
            f'job={job}; mkdir -p "$job"; printf %s {quote(encoded[start : start + _PIECE])} >>"$job/command"\n'
            for start in range(0, len(encoded) or 1, _PIECE)
        )
        for piece in first:
            self._wait(self._begin(piece, cancel), cancel)
        script = last + shell_functions(self.interpreter, self._exported()) + _RUN
        running = self._begin(script, cancel, self.settings.cwd or None)
        try:
            said = self._wait(running, cancel)
        except Cancelled:
            with suppress(Cancelled):
                self._stop(job)
                _report(self._wait(running, Cancel(_GRACE_SECONDS)), job, sink)
            raise
        finally:
            running.cancel()
        if (exit_code := _report(said, job, sink)) is not None:
            return exit_code
        if job not in self._wait(self._begin(f"echo {job}", cancel, self.settings.cwd or None), cancel):
            raise EnvironmentLost(f"Harbor's environment no longer runs commands. {one_line(said, 300)}")
        sink(b"[The shell that started this command was killed, and its output is lost.]\n")
        return KILLED

    def _stop(self, job: str) -> None:
        grace = Cancel(_GRACE_SECONDS)
        self._wait(self._begin(f"job={job}; {_STOP}", grace), grace)

    def _begin(self, script: str, cancel: Cancel, cwd: str | None = None) -> Future[Any]:
        """In an empty context: in the caller's, Harbor would add all of `--ae` to the command, model keys too."""
        seconds = int(min(cancel.remaining(), self.settings.max_timeout + self.settings.timeout)) + _GRACE_SECONDS
        call = self._environment.exec(script, cwd=cwd, timeout_sec=seconds)
        return Context().run(asyncio.run_coroutine_threadsafe, call, self._loop)

    def _wait(self, running: Future[Any], cancel: Cancel) -> str:
        """What the script printed. It goes on if the wait is cancelled."""

        async def result() -> Any:
            return await asyncio.shield(asyncio.wrap_future(running))

        try:
            done = run_coroutine(result(), cancel, self._loop)
        except Cancelled:
            raise
        except Exception as error:  # each back end has errors of its own
            raise EnvironmentLost(f"Harbor could not run a command: {type(error).__name__}: {error}") from error
        return f"{done.stdout or ''}{done.stderr or ''}"


def _report(said: str, job: str, sink: Sink) -> int | None:
    """Pass the command's output on, and return its exit code. None if the script did not get to its end."""
    code, _, rest = said.partition(f"{job} ")[2].partition(f" {job}")
    if not code.isdecimal():
        return None
    sink(rest.rpartition(job)[0].encode(errors="replace"))
    return int(code)

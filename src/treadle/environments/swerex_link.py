"""A link to a supervisor on a SWE-ReX server.

The server's `execute` blocks the whole server, cannot be cancelled and returns text. So it only moves bytes here:
the supervisor runs detached, reads a named pipe, and writes numbered files that are fetched and removed.
"""

import asyncio
import base64
import logging
import os
from contextlib import suppress
from shlex import quote

from treadle.bridge import background_loop, run_coroutine
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, EnvironmentLost
from treadle.core.events import Json
from treadle.environments.link import BASH_ARGUMENTS, Link
from treadle.plugins import needs_extra

with needs_extra("swerex"):
    from swerex.runtime.abstract import Command
    from swerex.runtime.remote import RemoteRuntime

LOGGER = logging.getLogger(__name__)  # the package's own logger prints to standard output
LOGGER.addHandler(logging.NullHandler())
HOME = "/tmp/.treadle-$UID"
LEASE_SECONDS = 30  # a supervisor that hears nothing for this long takes the agent for dead
_PIECE = 30_000  # characters; a variable holds 128 kB

_START = """\
mkdir -p {cwd}; mkdir -m 700 {folder} && cd {folder} && mkfifo in lease && : >0 || exit
set -m; exec >/dev/null 2>&1 </dev/null
{{ {{ while read -t {lease} -u 5 && [ "$REPLY" ]; do :; done; }} 5<>lease 6<>in; rm -rf "$PWD"; }} &
exec 7<in
bash {arguments} <&7 7<&- 2>&1 | {{
    exec 7<&-; n=0
    while dd bs=65536 count=64 >>$n && [ -s $n ]; do
        n=$((n + 1))
        while [ -e $((n - 2)) ]; do sleep 0.01; done
    done
    : >end
}} &
"""
_FETCH = """\
cd {folder} || exit; rm -f -- $(({part} - 1))
if [ -e $(({part} + 1)) ]; then echo next; elif [ -e end ]; then echo end; else echo more; fi
tail -c +$(({offset} + 1)) {part} | base64
"""


class Server:
    def __init__(self, address: Json) -> None:
        self._runtime = RemoteRuntime(logger=LOGGER, **address)

    def ask(self, script: str, cancel: Cancel, variables: dict[str, str] | None = None) -> str:
        """The output of a short script. Raises `EnvironmentLost` if it fails, or the server does."""
        return run_coroutine(self.execute(script, variables), cancel)

    async def execute(self, script: str, variables: dict[str, str] | None = None) -> str:
        command = Command(command=["bash", "--norc", "-p", "-c", script], env=variables, timeout=30)
        try:
            done = await asyncio.wait_for(self._runtime.execute(command), 60)
        except Exception as error:  # the client raises whatever the server did, and aiohttp's errors
            hint = " Check SWEREX_AUTH_TOKEN." if getattr(error, "status", 0) in (401, 403, 500) else ""
            raise EnvironmentLost(f"The SWE-ReX server does not answer: {error or 'timed out'}.{hint}") from error
        if done.exit_code:
            raise EnvironmentLost(f"The SWE-ReX server cannot run a shell: {done.stderr.strip()}")
        return str(done.stdout)


class SwerexLink(Link):
    def __init__(self, server: Server, cwd: str, cancel: Cancel) -> None:
        self._server, self._folder = server, f"{HOME}/{os.urandom(6).hex()}"
        self._part = self._offset = 0
        self._ended = False
        arguments = " ".join(BASH_ARGUMENTS)
        server.ask(_START.format(cwd=quote(cwd), folder=self._folder, lease=LEASE_SECONDS, arguments=arguments), cancel)
        self._heartbeat = asyncio.run_coroutine_threadsafe(_renew(server, self._folder), background_loop())

    def alive(self) -> bool:
        try:
            return not self._ended and not self._server.ask(f"cd {self._folder} && [ ! -e end ]", Cancel(90))
        except (EnvironmentLost, Cancelled):
            return False

    def send(self, data: bytes, cancel: Cancel) -> None:
        """In a variable, to stay off command lines. A piece is never abandoned, or it might come after the next."""
        text, script = data.decode(errors="replace"), f'printf %s "$PIECE" 1<>{self._folder}/in'
        try:
            for start in range(0, 0 if self._ended else len(text), _PIECE):
                self._server.ask(script, Cancel(), {"PIECE": text[start : start + _PIECE]})
        except EnvironmentLost:
            self._ended = True

    def receive(self, cancel: Cancel) -> bytes:
        pause, failures = 0.002, 0
        while not self._ended:
            cancel.check()
            try:
                if data := self._fetch(cancel):
                    return data
                failures = 0
            except EnvironmentLost:  # a fetch is safe to repeat
                failures += 1
                self._ended, pause = failures > 3, 0.3
            cancel.sleep(pause)
            pause = min(pause * 1.5, 0.3)
        return b""

    def close(self) -> None:
        self._heartbeat.cancel()
        patience = Cancel(10)
        with suppress(Cancelled):
            while self.receive(patience):
                pass
        with suppress(Cancelled, EnvironmentLost):
            self._server.ask(f"echo 1<>{self._folder}/lease", Cancel(5))

    def _fetch(self, cancel: Cancel) -> bytes:
        script = _FETCH.format(folder=self._folder, part=self._part, offset=self._offset)
        state, _, encoded = self._server.ask(script, cancel).partition("\n")
        data = base64.b64decode(encoded)
        self._part, self._offset = (self._part + 1, 0) if state == "next" else (self._part, self._offset + len(data))
        self._ended = state == "end"
        return data


async def _renew(server: Server, folder: str) -> None:
    while True:
        await asyncio.sleep(LEASE_SECONDS / 6)
        with suppress(EnvironmentLost):
            await server.execute(f"echo alive 1<>{folder}/lease")

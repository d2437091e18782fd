"""ConTree: each command runs in a new machine, on the snapshot that the last one left."""

import math
from collections.abc import Coroutine
from shlex import quote
from typing import Any, TypeVar

from treadle.bridge import run_coroutine
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, EnvironmentLost
from treadle.core.events import Json, Progress, Show
from treadle.environments.base import Sink
from treadle.environments.builtin import BuiltinEnvironment
from treadle.environments.interpreter import shell_functions
from treadle.environments.leftovers import Claim, Resource
from treadle.plugins import needs_extra

with needs_extra("contree"):
    from contree_sdk import Contree
    from contree_sdk.auth import IAMAuth, JWTAuth
    from contree_sdk.config import ContreeConfig
    from contree_sdk.sdk.exceptions import ContreeError

T = TypeVar("T")

_OUTPUT_LIMIT = 10 * 2**20
_OVERHEAD_SECONDS = 60  # for a machine to start, and for its snapshot to be saved
_TIMED_OUT = 137


class ContreeEnvironment(BuiltinEnvironment):
    name = "contree"
    required = ("image",)
    isolated = True

    def _configure(self) -> None:
        self.description = self._describe("on a remote Linux machine") + ". Background jobs end with their command"

    def _attach(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        self._client = Contree(_config(self.settings.contree_config))
        if previous is not None:
            self._claim = Claim.resume(previous, "snapshot")
            _call(self._client.images.use(self._claim.resource.target, strict=True), cancel)
            return previous
        show(Progress(f"Importing {self.settings.image}"))
        login = {"username": self.settings.import_username, "password": self.settings.import_password}
        image = _call(self._client.images.oci(self.settings.image, tag=self.settings.image_tag, **login), cancel)
        self._claim = Claim.new()
        self._claim.record(Resource("snapshot", str(image.uuid)))
        return self._claim.identity

    def _ready(self, cancel: Cancel) -> None:
        """Nothing runs between commands."""

    def _disconnect(self) -> None:
        """Nothing runs between commands."""

    def _run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        # The machine keeps the time, so that the output and the files of a command that runs too long are kept.
        seconds = math.ceil(min(cancel.remaining(), max(self.settings.timeout, self.settings.max_timeout)))
        folder = quote(self.cwd)
        script = (
            f"exec 2>&1\n{shell_functions(self.interpreter, self._exported())}_detach='timeout -s KILL {seconds}'\n"
            f"{f'mkdir -p {folder}; ' if self.settings.cwd_auto_create else ''}cd {folder} || exit\n"
            f"(prepare; launch {quote(command)}) </dev/null; exit\n"
        )
        waiting = Cancel()
        with cancel.on_cancel(waiting.cancel):
            result = _call(self._spawn(script, seconds + _OVERHEAD_SECONDS), waiting)
        sink(result.stdout + result.stderr)
        if result.truncated:
            sink(f"\n[ConTree kept only the first {_OUTPUT_LIMIT:,} bytes.]\n".encode())
        if result.exit_code == _TIMED_OUT and cancel.ended:
            raise Cancelled
        return int(result.exit_code)

    async def _spawn(self, script: str, seconds: int) -> Any:
        claim = self._claim
        assert claim
        image = await self._client.images.use(claim.resource.target)
        after = await image.run(
            shell="exec sh -s",
            stdin=script.encode(),
            stdout=bytes,
            stderr=bytes,
            timeout=seconds,
            disposable=False,
            truncate_output_at=_OUTPUT_LIMIT,
        )
        if after.uuid:
            claim.record(Resource("snapshot", str(after.uuid)))
        return after.result


def _call(work: Coroutine[Any, Any, T], cancel: Cancel) -> T:
    try:
        return run_coroutine(work, cancel)
    except (ContreeError, ValueError) as error:
        raise EnvironmentLost(f"ConTree failed: {type(error).__name__}: {error}") from error


def _config(given: Json) -> ContreeConfig:
    """`token`, `base_url` and `project_id` may stand under `auth` or beside it. With no project, a token is a JWT."""
    rest = dict(given)
    try:
        beside = {key: rest.pop(key) for key in ("token", "base_url", "project_id") if key in rest}
        auth = dict(rest.pop("auth", {})) | beside
        kind = JWTAuth if auth.keys() == {"token", "base_url"} else IAMAuth
        return ContreeConfig(auth=kind(**auth), **rest)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"ConTree refuses environment.contree_config: {error}") from error

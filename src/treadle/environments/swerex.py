"""SWE-ReX servers: one that is already running, and one in a container."""

import asyncio
import os
import threading
from abc import abstractmethod
from concurrent.futures import Future
from typing import Any, ClassVar

from msgspec.structs import replace

from treadle.bridge import run_coroutine
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, EnvironmentLost, TreadleError
from treadle.core.events import Json, Progress, Show
from treadle.environments.docker import LABEL, container, lifetime_seconds, remove_image
from treadle.environments.leftovers import Claim
from treadle.environments.link import Link
from treadle.environments.supervised import SupervisedEnvironment
from treadle.environments.swerex_link import HOME, LOGGER, Server, SwerexLink


class _OnServer(SupervisedEnvironment):
    _server: Server
    _file_system = ""

    def _configure(self) -> None:
        self.description = self._describe("on a remote Linux machine")

    def _connect(self, address: Json, cancel: Cancel) -> None:
        self._server = Server(address)
        self._file_system = self._stamp(cancel)

    def _stamp(self, cancel: Cancel) -> str:
        """A random name that is written once on the server's disk. A server that starts afresh has another."""
        write = f"(set -C; echo {os.urandom(12).hex()} >{HOME}/stamp) 2>/dev/null"
        script = f"mkdir -p -m 700 {HOME}; [ -O {HOME} ] || exit; {write}; cat {HOME}/stamp"
        return self._server.ask(script, cancel).strip()

    def _open_link(self, cancel: Cancel) -> Link:
        if self._stamp(cancel) != self._file_system:
            raise EnvironmentLost("The SWE-ReX server has lost its files. Start a new turn.")
        return SwerexLink(self._server, self.cwd, cancel)


class SwerexEnvironment(_OnServer):
    """It does not count as isolated, since the server may well be on this machine."""

    name = "swerex"
    required = ("url",)

    def _attach(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        token = os.environ.get("SWEREX_AUTH_TOKEN", "")
        self._connect({"host": self.settings.url.rstrip("/"), "port": None, "auth_token": token}, cancel)
        identity = {"kind": "swerex", "stamp": self._file_system}
        if previous not in (None, identity):
            raise EnvironmentLost("This SWE-ReX server does not have the files of the turn. Start a new turn.")
        return identity


class Deployed(_OnServer):
    required = ("image",)
    isolated = True
    kind: ClassVar[str]

    def _attach(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        if previous is not None:
            self._claim = Claim.resume(previous, self.kind)
        else:
            show(Progress(f"Starting {self.settings.image}"))
            claim = Claim.new()
            try:
                run_coroutine(self._deploy_aside(claim), cancel.within(self.settings.pull_timeout))
            except Cancelled:
                cancel.check()
                raise EnvironmentLost(f"{self.settings.image} did not start within environment.pull_timeout.") from None
            except TreadleError:
                raise
            except Exception as error:  # from SWE-ReX, the engine's client or Modal's
                raise EnvironmentLost(f"SWE-ReX cannot start {self.settings.image}: {error}") from error
            self._claim = claim
        self._connect(self._claim.resource.server, cancel)
        return self._claim.identity

    async def _deploy_aside(self, claim: Claim) -> None:
        """SWE-ReX blocks while it pulls and starts. That gets a thread, which the process need not wait for."""
        outcome: Future[None] = Future()
        outcome.set_running_or_notify_cancel()

        def deploy() -> None:
            try:
                self._deploy(claim)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=deploy, daemon=True).start()
        try:
            await asyncio.wrap_future(outcome)
        except BaseException:
            outcome.add_done_callback(lambda _: claim.remove())
            raise

    @abstractmethod
    def _deploy(self, claim: Claim) -> None:
        """Start a server, and record it, even if it only half starts."""


class _LoopbackPort(int):
    """SWE-ReX writes `-p {port}:8000`, which is every interface, and has no setting for the address."""

    def __format__(self, spec: str) -> str:
        return f"127.0.0.1:{int(self)}"


class SwerexDockerEnvironment(Deployed):
    name = "swerex_docker"
    kind = "container"

    def close(self) -> None:
        was_running, given = self._identity is not None, self.settings.deployment_extra_kwargs
        super().close()
        if was_running and (self.settings.remove_image or given.get("remove_images")):
            remove_image(given.get("container_runtime", "docker"), self.settings.image, os.environ)

    def _deploy(self, claim: Claim) -> None:
        from swerex.deployment.docker import DockerDeployment
        from swerex.utils.free_port import find_free_port

        lifetime = lifetime_seconds(self.settings.container_timeout)
        given = {"image": self.settings.image, **self.settings.deployment_extra_kwargs}
        ours = ["--init", "--sig-proxy=false", "--label", f"{LABEL}={claim.name}"]  # Ctrl-C must not end it
        given["docker_args"] = [*ours, *given.get("docker_args", ())]
        try:
            deployment = left_to_us(DockerDeployment)(logger=LOGGER, **given)
        except ValueError as error:
            raise ConfigError(f"SWE-ReX refuses environment.deployment_extra_kwargs: {error}") from error
        deployment._config.port = _LoopbackPort(deployment._config.port or find_free_port())
        name = deployment._get_container_name()  # known beforehand, so that a start that is cut short leaves nothing
        deployment._get_container_name = lambda: name
        made = container(name, given.get("container_runtime", "docker"), os.environ)
        claim.record(made)
        asyncio.run(deployment.start())
        with deployment._container_process as client:  # nobody reads its pipes, and full ones would block the server
            client.kill()
        claim.record(replace(made, server=address_of(deployment)))
        expiry = f"{{ until sleep {lifetime}; do [ $? -gt 128 ] || exit; done; kill 1; }} >/dev/null 2>&1 &"
        Server(address_of(deployment)).ask(expiry, Cancel())


def left_to_us(deployment: type) -> Any:
    """A deployment stops when it is collected. Here the claim ends it instead, with or without this process."""
    return type(deployment.__name__, (deployment,), {"__del__": lambda _: None})


def address_of(deployment: Any) -> Json:
    """SWE-ReX has no public way to tell where a deployment's server is, which `resume` must know."""
    return dict(deployment.runtime._config.model_dump(include={"host", "port", "auth_token"}))

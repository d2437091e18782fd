"""A Docker or podman container, with one long-lived `exec` for all its commands."""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, EnvironmentLost
from treadle.core.events import Json, Live, Progress, Show
from treadle.environments.leftovers import Claim, Resource
from treadle.environments.link import Link, ProcessLink, any_shell
from treadle.environments.programs import first_installed, run_program
from treadle.environments.supervised import SupervisedEnvironment

LABEL = "treadle.name"
_CONNECTION = ("DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION")
_CONTAINER_ID = re.compile("^[0-9a-f]{64}$", re.MULTILINE)
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class DockerEnvironment(SupervisedEnvironment):
    name = "docker"
    required = ("image",)
    default_interpreter = ("bash", "-lc")
    can_cut_network = True
    isolated = True

    def _configure(self) -> None:
        self._lifetime = lifetime_seconds(self.settings.container_timeout)
        self.description = self._describe_container()

    def _attach(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        if previous is not None:
            self._claim = Claim.resume(previous, "container")
            return previous
        cure = "Install it, or name the program in environment.executable."
        engine = first_installed([self.settings.executable or self.name], self.host.variables, cure)
        self._claim = claim = Claim.new()
        claim.record(container(claim.name, engine, self.host.variables))

        def show_pull(line: Live) -> None:
            if isinstance(line, Progress) and not _CONTAINER_ID.match(line.text):
                show(line)

        command = [engine, "run", *self._run_arguments(claim.name)]
        try:
            code, said = run_program(command, self.host.variables, cancel.within(self.settings.pull_timeout), show_pull)
        except Cancelled:
            cancel.check()
            raise EnvironmentLost(
                f"{self.settings.image} did not start in {self.settings.pull_timeout:g} s. "
                "Pull it first, or raise environment.pull_timeout."
            ) from None
        if code or not (found := _CONTAINER_ID.search(said)):
            raise EnvironmentLost(f"{self.name} cannot start a container of {self.settings.image}: {said}")
        claim.record(replace(claim.resource, target=found[0]))  # run_args may have given it another name
        return claim.identity

    def _run_arguments(self, name: str) -> list[str]:
        # The shell is the init: it reaps orphans, and as process 1 it cannot be killed from inside.
        init = f"until sleep {self._lifetime}; do [ $? -gt 128 ] || exit; done"
        own_entrypoint = any(word.startswith("--entrypoint") for word in self.settings.run_args)
        return [
            *("--detach", "--rm", "--name", name, "--label", f"{LABEL}={name}", "--stop-signal", "SIGKILL"),
            *(() if self.name == "podman" else ("--workdir", self.cwd)),  # podman refuses one that is missing
            *(("--network", "none") if self.settings.network is False else ()),
            *self.settings.run_args,
            *((self.settings.image, "sh") if own_entrypoint else ("--entrypoint", "sh", self.settings.image)),
            *("-c", init),
        ]

    def _open_link(self, cancel: Cancel) -> Link:
        assert self._claim
        made = self._claim.resource
        command = [made.engine, "exec", "--interactive", "--workdir", "/", made.target, *any_shell(self.cwd)]
        return ProcessLink(command, {**self.host.variables, **made.connection})

    def close(self) -> None:
        was_running = self._identity is not None
        super().close()
        if was_running and self.settings.remove_image:
            remove_image(self.settings.executable or self.name, self.settings.image, self.host.variables)


class PodmanEnvironment(DockerEnvironment):
    name = "podman"


def container(target: str, engine: str, variables: Mapping[str, str]) -> Resource:
    return Resource("container", target, engine, {name: variables[name] for name in _CONNECTION if name in variables})


def remove_image(engine: str, image: str, variables: Mapping[str, str]) -> None:
    """The engine refuses while another container uses it."""
    with suppress(Cancelled, EnvironmentLost):
        run_program([engine, "rmi", image], variables, Cancel(120))


def lifetime_seconds(given: str | float) -> int:
    if given in ("inf", "infinity"):
        return 2**31 - 1
    if not (found := re.fullmatch(r"([0-9]{1,10}(?:\.[0-9]+)?)([smhd]?)", str(given).strip())):
        raise ConfigError(f"environment.container_timeout is {given!r}. Write it as 90s, 30m, 2h or 1d.")
    return min(max(round(float(found[1]) * _UNITS[found[2]]), 1), 2**31 - 1)

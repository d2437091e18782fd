"""Commands run on this machine, as the user."""

import os
from pathlib import Path

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError, EnvironmentLost
from treadle.core.events import Json, Show
from treadle.environments.eager import EagerSupervisor
from treadle.environments.link import BASH_ARGUMENTS, Link, ProcessLink
from treadle.environments.supervised import SupervisedEnvironment


class LocalEnvironment(SupervisedEnvironment):
    name = "local"

    def _configure(self) -> None:
        self.folder = self.cwd = os.path.realpath(self.host.folder / Path(self.settings.cwd).expanduser())
        if self.interpreter == ("bash", "-c") and "BASH_ENV" not in {*self.host.variables, *self.settings.env}:
            self._supervisor_class = EagerSupervisor
        self.description = self._describe(f"on {system.name()}")

    def _attach(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        if previous is not None and previous.get("folder") != self.cwd:
            where = previous.get("folder") or "another kind of environment"
            raise EnvironmentLost(f"This turn began in {where}, and cannot go on in {self.cwd}.")
        if previous is None and self.settings.cwd and not os.path.isdir(self.cwd):
            raise ConfigError(f"environment.cwd is {self.cwd}, which is not a folder. Create it, or name another.")
        program, path = self.interpreter[0], self._exported().get("PATH", self.host.variables.get("PATH"))
        if not (system.find_bash(path) if program == "bash" else system.find_program(program, path)):
            raise ConfigError(
                f"{program} is not on PATH. Install it (on Windows, Git for Windows has bash), "
                "or name another shell in environment.interpreter."
            )
        return {"folder": self.cwd}

    def _ready(self, cancel: Cancel) -> None:
        """The supervisor waits for the first command, so a turn that only talks starts no process."""
        if not os.path.isdir(self.cwd):
            raise EnvironmentLost(
                f"The working folder {self.cwd} no longer exists. "
                "Put it back, or give a new task in another with -c environment.cwd=FOLDER."
            )

    def _open_link(self, cancel: Cancel) -> Link:
        return ProcessLink(self._shell(), self.host.variables)

    def _shell(self) -> tuple[str, ...]:
        bash = system.find_bash(self.host.variables.get("PATH"))
        return (bash, *BASH_ARGUMENTS) if bash else ("sh", "-s")

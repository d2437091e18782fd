"""Commands run on this machine, as the user."""

import os
import weakref
from pathlib import Path

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError, EnvironmentLost
from treadle.core.events import Json, Show
from treadle.environments.base import Sink
from treadle.environments.children import Children
from treadle.environments.link import BASH_ARGUMENTS, Link, ProcessLink
from treadle.environments.supervised import SupervisedEnvironment


class LocalEnvironment(SupervisedEnvironment):
    """Where they can be, commands are this process's own children, which costs less than a supervisor."""

    name = "local"
    _needs_supervisor = False
    _children: Children | None = None

    def _configure(self) -> None:
        self.folder = self.cwd = os.path.realpath(self.host.folder / Path(self.settings.cwd).expanduser())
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
        """Nothing starts before the first command, so a turn that only talks makes no process."""
        if not os.path.isdir(self.cwd):
            raise EnvironmentLost(
                f"The working folder {self.cwd} no longer exists. "
                "Put it back, or give a new task in another with -c environment.cwd=FOLDER."
            )

    def _run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        if self._needs_supervisor or not system.can_mind_children():
            return super()._run(command, sink, cancel)
        if not self._children or self._children.parent != os.getpid():
            variables = {**self.host.variables, **self._exported()}
            self._children = Children(self._shell(), self.interpreter, self.cwd, variables)
            self._close_children = weakref.finalize(self, self._children.close)  # if we are dropped, too
            self._close_children.atexit = False  # the reaper sees to that
        return self._children.run(command, sink, cancel)

    def _disconnect(self) -> None:
        super()._disconnect()
        if self._children:
            self._children = None
            self._close_children()

    def _open_link(self, cancel: Cancel) -> Link:
        return ProcessLink(self._shell(), self.host.variables)

    def _shell(self) -> tuple[str, ...]:
        bash = system.find_bash(self.host.variables.get("PATH"))
        return (bash, *BASH_ARGUMENTS) if bash else ("sh", "-s")

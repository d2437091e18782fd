"""Environments whose commands are started by a supervisor."""

from abc import abstractmethod
from contextlib import suppress

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, EnvironmentLost
from treadle.environments.base import Sink
from treadle.environments.builtin import BuiltinEnvironment
from treadle.environments.interpreter import shell_functions
from treadle.environments.jobs import new_tag
from treadle.environments.link import Link
from treadle.environments.supervisor import KILLED, Disconnected, Supervisor

_CONNECT_SECONDS = 120


class SupervisedEnvironment(BuiltinEnvironment):
    """A file system that is attached once, and a supervisor in it that is replaced if a command kills it."""

    _supervisor: Supervisor | None = None
    _tag = ""

    def _disconnect(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            supervisor.close()

    @abstractmethod
    def _open_link(self, cancel: Cancel) -> Link:
        """Start a shell in the file system that reads its commands from the link."""

    def _ready(self, cancel: Cancel) -> None:
        self._connected(cancel)

    def _failure(self, said: str) -> Exception:
        """What to raise when no shell can be started."""
        return EnvironmentLost(f"The {self.name} environment is gone, or cannot start a shell. {said}".strip())

    def _run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        supervisor = self._connected(cancel)
        try:
            return supervisor.run(command, sink, cancel)
        except Disconnected:
            supervisor.close()
        except EnvironmentLost:
            self._disconnect()  # the next turn then enters the working folder anew
            raise
        self._connected(Cancel())  # raises if more than the supervisor is gone
        sink(b"\n[The shell that started this command was killed.]\n")
        return KILLED

    def _connected(self, cancel: Cancel) -> Supervisor:
        if self._supervisor and self._supervisor.usable():
            return self._supervisor
        self._disconnect()
        self._tag = self._tag or new_tag()  # a successor ends its forerunner's jobs
        self._supervisor = supervisor = Supervisor(self._open_link(cancel), self._tag)
        functions = shell_functions(self.interpreter, self._exported())
        found = False
        try:
            with suppress(Cancelled):
                found = supervisor.greet(self.cwd, functions, self.interpreter[0], cancel.within(_CONNECT_SECONDS))
                return supervisor if found else self._without_interpreter(cancel)
            cancel.check()
            raise self._failure(f"It gave no answer in {_CONNECT_SECONDS} s.")
        except Disconnected as error:
            raise self._failure(str(error)) from None
        finally:
            if not found:
                supervisor.close()

    def _without_interpreter(self, cancel: Cancel) -> Supervisor:
        if self.settings.interpreter or self.interpreter[0] == "sh":
            raise ConfigError(
                f"There is no {self.interpreter[0]} in the {self.name} environment. "
                'Install it, or name another shell: -c \'environment.interpreter=["sh","-c"]\''
            )
        self._disconnect()
        self.interpreter = ("sh", *self.interpreter[1:])
        self._configure()
        return self._connected(cancel)

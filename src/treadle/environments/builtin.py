"""What the built-in environments share: their constructor, their checks and their life cycle."""

import os
import posixpath
import threading
from abc import abstractmethod
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec

from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError, EnvironmentLost
from treadle.core.events import Json, Show
from treadle.core.text import suggest, well_formed
from treadle.environments.base import Environment, Sink
from treadle.environments.host import Host, this_host
from treadle.environments.settings import EnvironmentSettings

if TYPE_CHECKING:
    from treadle.environments.leftovers import Claim

# Nobody is there to close an editor or type a password. Unbuffered output survives a timeout.
_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}


class BuiltinEnvironment(Environment):
    """Takes the keys of the `environment` section as keywords. It starts itself at the first command."""

    name: ClassVar[str]
    required: ClassVar[tuple[str, ...]] = ()
    default_interpreter: tuple[str, ...] = ("bash", "-c")
    can_cut_network: ClassVar[bool] = False

    def __init__(self, settings: EnvironmentSettings | None = None, host: Host | None = None, /, **keys: Any) -> None:
        self.settings = settings or _settings_from(keys)
        self.host = host or this_host(self.settings.forward_env)
        self.interpreter = self.settings.interpreter or self.default_interpreter
        self.cwd = posixpath.join("/", self.settings.cwd)
        self._identity: Json | None = None
        self._claim: Claim | None = None  # on what `start` made, if that can outlive this process
        self._one_at_a_time = threading.RLock()
        self._running: Cancel | None = None
        self._check_settings()
        self._configure()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        if self._identity is not None and previous in (None, self._identity):
            try:
                self._ready(cancel)
                return self._identity
            except EnvironmentLost:
                if previous is not None:
                    raise
        image = {"image": self.settings.image} if self.settings.image else {}
        if previous is not None and previous.get("image") != image.get("image"):
            raise EnvironmentLost("This turn began in another environment, and cannot go on here. Start a new turn.")
        self._let_go()
        try:
            self._identity = self._attach(previous, cancel, show) | image
            self._ready(cancel)
        except BaseException as error:
            self._let_go(keep_files=previous is not None and not isinstance(error, EnvironmentLost))
            raise
        return self._identity

    def run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        if "\0" in command:
            sink(b"The command did not run: it holds a NUL character. To write one, use printf '\\0'.\n")
            return 2
        with self._one_at_a_time:
            cancel.check()
            if self._identity is None:
                self.start(None, cancel, lambda _: None)
            self._running = cancel.within()
            try:
                return self._run(well_formed(command), sink, self._running)
            finally:
                self._running = None

    def close(self) -> None:
        """Any thread may call this. A command that is running is cancelled."""
        if running := self._running:
            running.cancel()
        with self._one_at_a_time:
            self._let_go()

    def _let_go(self, *, keep_files: bool = False) -> None:
        claim, self._claim, self._identity = self._claim, None, None
        try:
            self._disconnect()
        finally:
            if claim:
                claim.release() if keep_files else claim.remove()

    @abstractmethod
    def _configure(self) -> None:
        """Set the description and the other attributes, with no slow work."""

    @abstractmethod
    def _run(self, command: str, sink: Sink, cancel: Cancel) -> int: ...

    @abstractmethod
    def _attach(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        """Make a file system, or find the earlier one, and return its identity."""

    @abstractmethod
    def _ready(self, cancel: Cancel) -> None:
        """Raise unless a command could run now."""

    @abstractmethod
    def _disconnect(self) -> None:
        """End every job."""

    def _describe(self, place: str) -> str:
        return f"{PurePath(self.interpreter[0]).stem} {place}, in {self.cwd}"

    def _describe_container(self) -> str:
        """The model is told before the image can be asked what it has."""
        may_fall_back = not self.settings.interpreter and self.interpreter[0] == "bash"
        return self._describe(f"{'(or sh, if there is no bash) ' * may_fall_back}in a Linux container")

    def _exported(self) -> dict[str, str]:
        """The variables that every command gets, over those of the place where it runs."""
        forwarded = {name: value for name, value in self.host.variables.items() if name in self.settings.forward_env}
        given = {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in self.settings.env.items()}
        return _UNATTENDED | forwarded | given

    def _check_settings(self) -> None:
        """Refuse what would leave the user wrong about where commands run, or about what they can reach."""
        for key, owner in (("image", "docker"), ("url", "swerex")):
            if key in self.required and not getattr(self.settings, key):
                raise ConfigError(f"The {self.name} environment needs an {key}. Add -c environment.{key}=...")
            if key not in self.required and getattr(self.settings, key):
                raise ConfigError(
                    f"environment.{key} is set, but the {self.name} environment would not use it. "
                    f"Remove the key, or choose a class that does, such as --environment-class {owner}."
                )
        if self.settings.network is False and not self.can_cut_network:
            raise ConfigError(
                f"environment.network is false, but the {self.name} environment cannot cut the network. "
                "Remove the key, or use --sandbox or a container."
            )
        if self.settings.options:
            raise ConfigError(f"environment.options is for a class of your own, and not for {self.name}. Remove it.")
        for name, value in self._exported().items():
            if not (name.isascii() and name.isidentifier()) or "\0" in value:
                raise ConfigError(
                    f"The variable {name!r} cannot be given to a shell. "
                    "Use only letters, digits and _ in its name, and no NUL in its value."
                )


def _settings_from(keys: dict[str, Any]) -> EnvironmentSettings:
    known = list(EnvironmentSettings.__struct_fields__)
    if unknown := next((key for key in keys if key not in known), None):
        raise ConfigError(f"An environment has no setting {unknown!r}. {suggest(unknown, known)}")
    try:
        return msgspec.convert(msgspec.to_builtins(keys, enc_hook=os.fspath), EnvironmentSettings)
    except (msgspec.ValidationError, TypeError) as error:
        raise ConfigError(f"Bad setting for an environment: {error}") from error

"""From settings to an environment."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

from treadle.core.errors import ConfigError, TreadleError
from treadle.core.text import suggest
from treadle.environments.base import Environment
from treadle.environments.host import Host
from treadle.environments.settings import EnvironmentSettings
from treadle.plugins import load_object

# A module is imported only when its class is chosen.
CLASSES = {
    "local": ("local", "LocalEnvironment"),
    "bubblewrap": ("bubblewrap", "BubblewrapEnvironment"),
    "docker": ("docker", "DockerEnvironment"),
    "podman": ("docker", "PodmanEnvironment"),
    "singularity": ("singularity", "SingularityEnvironment"),
    "apptainer": ("singularity", "ApptainerEnvironment"),
    "swerex": ("swerex", "SwerexEnvironment"),
    "swerex_docker": ("swerex", "SwerexDockerEnvironment"),
    "swerex_modal": ("swerex_modal", "SwerexModalEnvironment"),
    "contree": ("contree", "ContreeEnvironment"),
}


def make_environment(
    settings: EnvironmentSettings, *, folder: Path, variables: Mapping[str, str], hidden: Sequence[Path]
) -> Environment:
    """`variables` is the host's environment without model keys, and `hidden` is what a sandbox must not show."""
    from treadle.environments.builtin import BuiltinEnvironment

    kind = environment_class(settings.environment_class)
    if issubclass(kind, BuiltinEnvironment):
        return kind(settings, Host(folder, variables, hidden))
    return _own_environment(kind, settings)


def environment_class(name: str) -> type[Environment]:
    if name in CLASSES:
        module, attribute = CLASSES[name]
        found = getattr(import_module(f"treadle.environments.{module}"), attribute)
    elif "." in name or ":" in name:
        found = load_object(name)
    else:
        raise ConfigError(f"There is no environment class {name!r}. {suggest(name, list(CLASSES))}")
    members = ("run", "start", "close", "description", "isolated", "folder")
    if not isinstance(found, type) or not all(hasattr(found, member) for member in members):
        raise ConfigError(f"{name} is not an environment. Subclass treadle.Environment, and write its `run`.")
    return found


def _own_environment(kind: type[Environment], settings: EnvironmentSettings) -> Environment:
    """The constructor gets `options`, and each key that is set and that it has a parameter for."""
    from inspect import Parameter, signature

    parameters = signature(kind).parameters
    takes_any = "__init__" in vars(kind) and any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())
    defaults = EnvironmentSettings(environment_class=settings.environment_class, options=settings.options)
    keys = {
        key: value
        for key in settings.__struct_fields__
        if (value := getattr(settings, key)) != getattr(defaults, key) and (takes_any or key in parameters)
    }
    try:
        return kind(**keys | settings.options)
    except TreadleError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise ConfigError(
            f"Cannot make {settings.environment_class}: {type(error).__name__}: {error}. "
            "Give its arguments under environment.options."
        ) from error

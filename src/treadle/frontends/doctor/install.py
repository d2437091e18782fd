"""Tries each part of the install. A check returns what it found, or raises an error that names the cure."""

import os
import platform
import re
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from msgspec import Struct, structs

from treadle import __version__
from treadle.config.editing import holds_a_key
from treadle.config.keys import env_file, for_commands
from treadle.config.layers import Config
from treadle.config.sources import Spec, user_file
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, StorageError, TreadleError
from treadle.core.text import one_line
from treadle.environments.factory import environment_class, make_environment
from treadle.environments.settings import EnvironmentSettings
from treadle.journal.database import DAMAGED
from treadle.journal.store import Journal
from treadle.models.factory import make_model
from treadle.system import config_folder, data_folder

_SECONDS = 20
_LEAST_ROOM = 50_000_000
# For each container engine: a command that works only if the engine does, and what to do otherwise.
_ENGINES = {
    "docker": (("version", "--format", "{{.Server.Version}}"), "Start Docker, and join the docker group."),
    "podman": (("info", "--format", "{{.Version.Version}}"), "`podman info` has the details."),
    "apptainer": (("version",), "Reinstall it."),
    "singularity": (("version",), "Reinstall it."),
}


class Finding(Struct, frozen=True):
    check: str
    status: Literal["ok", "note", "fault"]  # a note is a fault in something that these settings do not need
    detail: str


def examine(specs: Sequence[Spec]) -> Iterator[Finding]:
    yield _try("install", _packages)
    yield _try("store", _store)
    try:
        config = Config(specs)
    except ConfigError as error:
        yield Finding("settings", "fault", f"{error} To open your file: treadle config edit")
        settings, variables, has_shell = EnvironmentSettings(), for_commands(os.environ, ()), True
    else:
        yield Finding("settings", "ok", str(user_file()) if user_file().exists() else "the defaults")
        yield _try("keys", _keys)
        yield _try("model", partial(_model, config))
        settings, has_shell = config.settings.environment, "bash" in config.settings.agent.tools
        variables = for_commands(config.variables, settings.forward_env, config.key_variables)
    chosen = settings.environment_class if has_shell else None
    for name, kind in (("shell", "local"), ("sandbox", "bubblewrap")):
        tried = settings if kind == chosen else EnvironmentSettings(environment_class=kind)
        yield _try(name, partial(_runs_a_command, tried, variables), needed=kind == chosen)
    yield _try("git", partial(_program, "git", ("--version",), "Reinstall it: undo and diff need it."), needed=False)
    for engine, (arguments, cure) in _ENGINES.items():
        program = settings.executable or engine if engine == chosen else engine
        if engine in (chosen, "docker") or shutil.which(program):
            yield _try(engine, partial(_program, program, arguments, cure), needed=engine == chosen)
    if chosen not in (None, "local", "bubblewrap", *_ENGINES):
        yield _try("environment", lambda: f"{environment_class(settings.environment_class).__name__} loads")


def _try(name: str, check: Callable[[], str], needed: bool = True) -> Finding:
    try:
        return Finding(name, "ok", check())
    except TreadleError as error:
        return Finding(name, "fault" if needed else "note", str(error))


def _packages() -> str:
    installed: dict[str, bool] = {}
    for requirement in metadata.requires("treadle") or ():
        package, extra = re.split(r"[^\w.-]", requirement)[0], re.search(r"extra == '(.+?)'", requirement)
        is_there = any(metadata.distributions(name=package))
        if extra:
            installed[extra[1]] = installed.get(extra[1], True) and is_there
        elif not is_there:
            raise ConfigError(f"The package {package} is missing. Install treadle again.")
    extras = ", ".join(name for name, is_whole in installed.items() if is_whole and name != "dev")
    return f"treadle {__version__} on Python {platform.python_version()}; extras: {extras or 'none'}"


def _store() -> str:
    with Journal() as journal:
        if (verdict := journal.database.query("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise StorageError(f"{journal.path} is damaged: {one_line(verdict, 200)}. {DAMAGED}")
        with journal.database.transaction() as connection:  # shows that it can be written
            connection.execute("UPDATE search_progress SET last_event = last_event")
        if (room := shutil.disk_usage(journal.path).free) < _LEAST_ROOM:
            raise StorageError(f"The disk of {journal.path} has only {room // 1_000_000} MB left. Free some space.")
        return f"{journal.path}, SQLite {sqlite3.sqlite_version}"


def _keys() -> str:
    import keyring

    if sys.platform != "win32" and env_file().exists() and env_file().stat().st_mode & 0o077:
        raise ConfigError(f"Other users can read {env_file()}. Run: chmod 600 {env_file()}")
    if user_file().exists() and holds_a_key(user_file()):
        raise ConfigError(f"{user_file()} holds a key. Remove it, and save it with: treadle config set VARIABLE")
    backend = keyring.get_keyring()
    return f"saved in {backend.name}" if backend.priority > 0 else f"saved in {env_file()}, as there is no keyring"


def _model(config: Config) -> str:
    with closing(make_model(config.settings.model, config.variables)) as model:
        return f"{model.name}, not contacted (--live tests it)"


def _runs_a_command(settings: EnvironmentSettings, variables: dict[str, str]) -> str:
    """In a scratch folder, so that it does not matter where the user stands."""
    settings = structs.replace(settings, cwd="")
    output, cancel, hidden = bytearray(), Cancel(_SECONDS), [config_folder(), data_folder()]
    with (
        TemporaryDirectory() as folder,
        closing(make_environment(settings, folder=Path(folder), variables=variables, hidden=hidden)) as environment,
    ):
        try:
            environment.start(None, cancel, lambda _: None)
            code = environment.run("echo $((6 * 7))", output.extend, cancel)
        except Cancelled:
            code, output = 1, bytearray(f"no answer in {_SECONDS} s".encode())
        if code or b"42" not in output:
            said = one_line(output.decode(errors="replace"), 200)
            raise ConfigError(f"A plain echo failed: {said}. Check environment.interpreter, and the file in BASH_ENV.")
        return f"{settings.environment_class} runs commands"


def _program(program: str, arguments: Sequence[str], cure: str) -> str:
    if not (path := shutil.which(program)):
        raise ConfigError(f"{program} is not on PATH. To use it, install it with your system's package manager.")
    try:
        done = subprocess.run([path, *arguments], input=b"", capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(f"{error}. {cure}") from None
    if done.returncode:
        raise ConfigError(f"{one_line(done.stderr.decode(errors='replace'), 200)} {cure}")
    return one_line(done.stdout.decode(errors="replace"), 200)

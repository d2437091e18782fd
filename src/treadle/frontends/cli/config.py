"""`treadle config`."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click
import msgspec

from treadle.config import editing
from treadle.config.keys import forget_variable, is_secret, saved_variables
from treadle.config.layers import Config
from treadle.config.schema import all_keys, to_settings
from treadle.config.sources import VARIABLES, Spec, environment_layer, parse_value, read_spec, user_file
from treadle.core.errors import ConfigError
from treadle.core.events import Json
from treadle.core.providers import KEY_VARIABLES, PROVIDERS
from treadle.core.secrets import KEY_IN_ADDRESS, REDACTED, Secrets
from treadle.core.state import replay
from treadle.core.text import one_line, suggest, visible
from treadle.frontends.cli.common import settings_options
from treadle.frontends.setup import choose_model, keep_variable
from treadle.journal.rows import DEFAULT_USER
from treadle.journal.store import Journal
from treadle.system import write_atomically

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_MAY_BE_KEY = re.compile(r"headers\.|^mcp\..*\.env\.|_KEY$")

_NEW_FILE = b"# Your settings, in sections such as `agent:` and `model:`. `treadle config show` lists them all.\n"


@click.group()
def command() -> None:
    """Settings are kept in your config.yaml. Keys are kept in the system keyring, or else in your own .env."""


def _at_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


@command.command()
def setup() -> None:
    """Choose a model, and give its key."""
    if not _at_terminal():
        raise ConfigError(
            "There is no terminal to ask at. Run `treadle config set model.model_name PROVIDER/MODEL`, "
            "and pipe the key to a command such as `treadle config set OPENAI_API_KEY`."
        )
    choose_model()


@command.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("value", required=False)
def set_command(name: str, value: str | None) -> None:
    """Save a setting or a VARIABLE. With no VALUE it is asked for, or read from standard input.

    \b
      treadle config set agent.step_limit 100
      treadle config set ANTHROPIC_API_KEY
    """
    if "=" in name:
        name, _, value = name.partition("=")
    name = _variable_for(name)
    is_variable = _VARIABLE.fullmatch(name)
    if is_variable:
        _check_variable_name(name)
    else:
        read_spec({name: None})
    value = _ask(name) if value is None else value
    if not is_variable:
        editing.set_setting(name, parse_value(name, value))
        click.echo(visible(f"Saved {name} in {user_file()}."))
    elif not value.strip():
        raise ConfigError(f"There is no value for {name}, so nothing was saved. To remove it, use `config unset`.")
    else:
        to_settings(environment_layer({name: value.strip()}).values)
        keep_variable(name, value.strip())


def _variable_for(name: str) -> str:
    """The model's key is kept as a variable, out of the settings file."""
    return "TREADLE_API_KEY" if name == "model.api_key" else name


def _check_variable_name(name: str) -> None:
    if name == "TREADLE_HOME":
        raise ConfigError("TREADLE_HOME says where saved values are, so it cannot be one. Export it in your shell.")
    if name.startswith(("TREADLE_", "MSWEA_")) and name not in VARIABLES:
        nearest = suggest(name.replace("MSWEA_", "TREADLE_"), list(VARIABLES))
        raise ConfigError(f"treadle does not read {name}. {nearest} `treadle config show` lists the settings.")


def _ask(name: str) -> str:
    if _at_terminal():
        hidden = bool(_VARIABLE.fullmatch(name)) or is_secret(name.rpartition(".")[2], "")
        return str(click.prompt(name + " (not shown)" * hidden, hide_input=hidden))
    if not (value := sys.stdin.buffer.read().decode("utf-8-sig", "replace").rstrip("\r\n") if sys.stdin else ""):
        raise ConfigError(f"There is no value for {name}, and no terminal to ask at. Add it, or pipe it in.")
    return value


@command.command()
@click.argument("name")
@editing.saving()
def unset(name: str) -> None:
    """Remove a setting, a whole section or a VARIABLE."""
    forgotten = bool(_VARIABLE.fullmatch(_variable_for(name))) and forget_variable(_variable_for(name))
    removed = not _VARIABLE.fullmatch(name) and editing.unset_setting(name)
    click.echo(visible(f"Removed {name}." if forgotten or removed else f"{name} was not saved."))
    if os.environ.get(_variable_for(name)):
        click.echo(f"{_variable_for(name)} is still set in this shell.")


@command.command()
@editing.saving()
def edit() -> None:
    """Open config.yaml in $VISUAL or $EDITOR, and check it afterwards."""
    if not (_at_terminal() or os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        raise ConfigError(f"There is no terminal for an editor. Open {user_file()} yourself, or use `config set`.")
    if not user_file().exists():
        write_atomically(user_file(), _NEW_FILE)
    while True:
        click.edit(filename=str(user_file()))
        try:
            editing.check_file(user_file())
            break
        except ConfigError as error:
            if not (_at_terminal() and click.confirm(f"{visible(str(error))}\nEdit it again?", default=True)):
                raise ConfigError(f"{error} The file is as you saved it.") from None
    if editing.holds_a_key(user_file()):
        click.echo(f"{user_file()} holds a key. It is safer in the keyring: treadle config set VARIABLE", err=True)


@command.command()
@click.argument("start", default="", metavar="[KEY]")
@settings_options
@click.option("-s", "--session", metavar="NAME", help="Include what this session has stored.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.option("--user", default=DEFAULT_USER, metavar="NAME", help="Whose session.")
def show(start: str, specs: list[Spec], session: str | None, user: str, as_json: bool) -> None:
    """Print each value in force and where it comes from, with keys hidden. A KEY or a section is printed in full."""
    config = Config(specs, _stored(session, user) if session else None)
    rows = [row for row in (*_settings(config), *_variables(config)) if row[0].startswith(start)]
    if not rows:
        raise ConfigError(f"Nothing is set under {start!r}. {suggest(start, [*all_keys(), *saved_variables()])}")
    width = max(len(key) for key, _, _ in rows)
    for key, value, source in sorted(rows, key=lambda row: row[2] != "default"):  # the user's own stay in view
        value = _hidden(key, value, config.secrets)
        if as_json:
            click.echo(msgspec.json.encode({"key": key, "value": value, "source": source}))
        else:
            text = msgspec.json.encode(value).decode()
            line = f"{key:{width}}  {text if start else one_line(text, 40):40}  {source}"
            click.secho(visible(line), dim=source == "default")


def _stored(session: str, user: str) -> Json:
    with Journal() as journal:
        return replay(event for _, event in journal.read(journal.get(session, user), without="output_kept")).settings


def _settings(config: Config) -> Iterator[tuple[str, Any, str]]:
    sources = {path: layer.source for layer in config.layers for path, _ in editing.leaves(layer.values)}
    given = {path for path, _ in editing.leaves(config.values)}
    for path, value in editing.leaves(msgspec.to_builtins(config.settings, enc_hook=str)):
        yield ".".join(path), value, sources[path] if path in given else "default"


def _variables(config: Config) -> Iterator[tuple[str, Any, str]]:
    saved, addresses = saved_variables(), (name for row in PROVIDERS.values() for name in row.url_variables)
    for name in sorted({*KEY_VARIABLES, *addresses, *VARIABLES} & config.variables.keys() | saved.keys()):
        yield name, config.variables.get(name), "environment" if os.environ.get(name) else saved[name]


def _hidden(name: str, value: Any, secrets: Secrets) -> Any:
    """A header or a server's variable may be a key under any name, and so may a part of an address."""
    if isinstance(value, Mapping):
        return {key: _hidden(f"{name}.{key}", item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_hidden(name, item, secrets) for item in value]
    if not (value and isinstance(value, str)):
        return value
    if is_secret(name.rpartition(".")[2], value) or (_MAY_BE_KEY.search(name) and "${" not in value):
        return REDACTED
    return re.sub(KEY_IN_ADDRESS, REDACTED, secrets.redact(value))

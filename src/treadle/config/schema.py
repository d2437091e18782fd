"""Every setting. Each section is defined beside the code that obeys it."""

from collections.abc import Iterator, Mapping
from functools import cache, reduce
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec import Struct

from treadle.core.errors import ConfigError
from treadle.core.events import Json
from treadle.core.settings import AgentSettings, Amount, ContextSettings, Count
from treadle.core.text import suggest
from treadle.environments.settings import EnvironmentSettings, Seconds
from treadle.models.settings import ModelSettings
from treadle.tools.mcp_settings import McpServer


class RunSettings(Struct, frozen=True, forbid_unknown_fields=True):
    task: str | None = None
    # The rest are for batches.
    env_startup_command: str | None = None
    check_command: str | None = None
    timeout: Seconds = 1800
    prediction: Literal["submission", "diff", "archive"] = "submission"
    exclude: tuple[str, ...] = ("**/__pycache__/**", "**/.pytest_cache/**")
    hide_future_commits: bool = False
    image_tag: str = ""
    total_cost_limit: Amount = 0
    total_call_limit: Count = 0


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    agent: AgentSettings = msgspec.field(default_factory=AgentSettings)
    model: ModelSettings = msgspec.field(default_factory=ModelSettings)
    environment: EnvironmentSettings = msgspec.field(default_factory=EnvironmentSettings)
    context: ContextSettings = msgspec.field(default_factory=ContextSettings)
    run: RunSettings = msgspec.field(default_factory=RunSettings)
    mcp: dict[str, McpServer] = {}


@cache
def _fields(kind: Any) -> dict[str, Any]:
    """The keys and types of a section. Empty for any other type."""
    for option in get_args(kind) if get_origin(kind) is not dict else ():
        if found := _fields(option):
            return found
    return dict(kind.__annotations__) if isinstance(kind, type) and issubclass(kind, Struct) else {}


def _child(kind: Any, key: str) -> Any:
    return get_args(kind)[1] if get_origin(kind) is dict else _fields(kind).get(key, Any)


def takes_text(dotted: str) -> bool:
    return reduce(_child, dotted.split("."), Settings) in (str, str | None)


def all_keys(kind: Any = Settings, prefix: str = "") -> Iterator[str]:
    """Dotted names, with NAME for a part that the user chooses."""
    for key in _fields(kind) or (["NAME"] if _fields(_child(kind, "NAME")) else []):
        yield from list(all_keys(_child(kind, key), f"{prefix}{key}.")) or [prefix + key]


def check_keys(values: Mapping[str, Any], source: str, kind: Any = Settings, prefix: str = "") -> None:
    for key, value in values.items():
        if _fields(kind) and key not in _fields(kind):
            where = f" (in {source})" * (source != "flags")
            raise ConfigError(f"There is no setting {f'{prefix}{key}'!r}{where}. {_nearest(str(key), kind, prefix)}")
        if isinstance(value, Mapping):
            check_keys(value, source, _child(kind, key), f"{prefix}{key}.")


def _nearest(key: str, section: Any, prefix: str) -> str:
    """A key in the wrong section is as likely as a slip of the finger."""
    elsewhere = [name for name in all_keys() if name.endswith(f".{key}")]
    return (
        f"Did you mean {elsewhere[0]!r}?"
        if elsewhere
        else suggest(key, list(_fields(section))).replace("mean '", f"mean '{prefix}")
    )


def _without_nulls(values: Json, kind: Any) -> Json:
    """A null undoes what earlier layers set. It stays only where it means something itself."""
    return {
        key: _without_nulls(value, _child(kind, key)) if isinstance(value, dict) else value
        for key, value in values.items()
        if value is not None or type(None) in get_args(_child(kind, key))
    }


def to_settings(values: Json) -> Settings:
    try:
        return msgspec.convert(_without_nulls(values, Settings), Settings, strict=False)
    except msgspec.ValidationError as error:
        fault, _, where = str(error).partition(" - at `$.")
        raise ConfigError(f"Bad value for {where.rstrip('`') or 'the settings'}: {fault}.{_choices(where)}") from None


def _choices(where: str) -> str:
    kind: Any = Settings
    for key in where.rstrip("`").split("."):
        kind = _child(kind, key)
    words = [word for option in (kind, *get_args(kind)) for word in get_args(option) if isinstance(word, str)]
    return f" Choose from: {', '.join(words)}." if words else ""

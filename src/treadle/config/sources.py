"""Reads one layer of settings: a YAML file, a profile, `a.b=value`, or the environment."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from treadle.config.schema import check_keys, takes_text
from treadle.core.errors import ConfigError
from treadle.core.events import Json
from treadle.core.merging import merge
from treadle.core.text import suggest
from treadle.system import config_folder

VARIABLES = {
    "TREADLE_MODEL": "model_name",
    "TREADLE_BASE_URL": "base_url",
    "TREADLE_API_KEY": "api_key",
    "TREADLE_PROTOCOL": "protocol",
    "TREADLE_AUTH": "auth",
}
_ASSIGNMENT = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)
_BUILT_IN = Path(__file__).with_name("profiles")
_LARGEST_FILE = 2_000_000


class Layer(Struct, frozen=True):
    source: str
    values: Json
    stored: bool = True  # the session remembers it


Spec = str | Path | Mapping[str, Any] | Layer


def user_file() -> Path:
    return config_folder() / "config.yaml"


def nested(dotted: str, value: Any) -> Json:
    first, _, rest = dotted.partition(".")
    return {first: nested(rest, value) if rest else value}


def parse_value(key: str, text: str) -> Any:
    """JSON if it parses, and text if not. Where only text will do, `true` and `7` are text."""
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return text
    return text if isinstance(value, int | float) and takes_text(key) else value


def environment_layer(variables: Mapping[str, str]) -> Layer:
    return Layer(
        "environment", {"model": {key: variables[name] for name, key in VARIABLES.items() if variables.get(name)}}
    )


def read_spec(spec: Spec) -> Layer:
    """A bare name is always a profile, so a file in the working folder is read only if the user names it."""
    if isinstance(spec, Layer):
        return spec
    if isinstance(spec, Mapping):
        values: Json = {}
        for key, value in spec.items():
            values = merge(values, nested(key, value))
        return _layer("flags", values)
    if isinstance(spec, str) and (assignment := _ASSIGNMENT.fullmatch(spec)):
        return _layer(f"-c {assignment[1]}", nested(assignment[1], parse_value(*assignment.groups())))
    path = Path(spec).expanduser()
    is_bare = spec == path.name
    return read_file(_profile(path.name) if is_bare and not (path.suffix and path.exists()) else path)


def _profile(name: str, instead_of: tuple[Path, ...] = ()) -> Path:
    files = [file for folder in (_BUILT_IN, config_folder() / "profiles") for file in sorted(folder.glob("*.yaml"))]
    profiles = {file.stem: file for file in files if file not in instead_of}
    if (stem := name.removesuffix(".yaml")) not in profiles:
        raise ConfigError(f"{name!r} is neither a profile, a YAML file nor key=value. {suggest(stem, list(profiles))}")
    return profiles[stem]


def read_file(path: Path, extending: tuple[Path, ...] = ()) -> Layer:
    values = read_yaml(path)
    if base := values.pop("extends", None):
        extending = (*extending, path)
        values = merge(read_file(_profile(str(base), extending), extending).values, values)
    return _layer(f"profile {path.stem}" if path.parent == _BUILT_IN else str(path), values)


def read_yaml(path: Path) -> Json:
    """The file's sections, less any that is only a heading."""
    import yaml

    from treadle.config.strict_yaml import StrictLoader

    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ConfigError(f"{path} is too large to be settings: the limit is {_LARGEST_FILE:,} bytes.")
        values = yaml.load(data, StrictLoader) or {}
    except OSError as error:
        raise ConfigError(f"Cannot read the settings file {path}: {error.strerror}. Check the path.") from None
    except yaml.MarkedYAMLError as error:
        cure = error.note or "Indent with spaces, and quote odd text."
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{path}, line {line}: {error.problem}. {cure}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}. Save it as UTF-8.") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} must hold sections such as `agent:` and `model:`, each with its keys below it.")
    return {section: keys for section, keys in values.items() if keys is not None}


def _layer(source: str, values: Json) -> Layer:
    try:
        check_keys(values, source)
    except RecursionError:
        raise ConfigError(f"{source}: a value holds itself. Remove the YAML alias that does so.") from None
    return Layer(source, values)

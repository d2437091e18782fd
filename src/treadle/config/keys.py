"""Where keys are kept, and which values count as keys."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from treadle.core.errors import ConfigError
from treadle.core.providers import KEY_VARIABLES
from treadle.core.secrets import Secrets, secrets_in_setting
from treadle.system import config_folder, open_private, write_atomically

_SERVICE = "treadle"
_SECRET_NAME = re.compile(
    r"(?:^|[_-])(?:(?:api|access|secret|virtual)[_-]?key|token|password|secret|credentials)$|^(?:proxy-)?authorization$",
    re.IGNORECASE,
)
_TOKENIZER_SETTINGS = ("bos_token", "eos_token", "pad_token", "stop_token", "unk_token")


def env_file() -> Path:
    return config_folder() / ".env"


def _keyring_list() -> Path:
    """The names that are in the keyring. It takes long to load, so it is asked only for these."""
    return config_folder() / "keyring-names"


def _keyring_names() -> set[str]:
    return set(_keyring_list().read_text("utf-8").split()) if _keyring_list().exists() else set()


def load_variables() -> dict[str, str]:
    """The environment, over the user's own `.env` and keyring. A project's `.env` is never read."""
    variables = _read_env_file() | {name: value for name, value in os.environ.items() if value}
    for name in _keyring_names() - variables.keys():
        if value := _keyring("get_password", name):
            variables[name] = value
    return variables


def saved_variables() -> dict[str, str]:
    """The names that the user has saved, and where each is kept."""
    return dict.fromkeys(_keyring_names(), "the system keyring") | dict.fromkeys(_read_env_file(), str(env_file()))


def _read_env_file() -> dict[str, str]:
    if not env_file().exists():
        return {}
    from dotenv import dotenv_values

    try:
        values = dotenv_values(env_file(), interpolate=False, encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot read {env_file()}: {error}. It must be readable, and saved as UTF-8.") from None
    return {name: value for name, value in values.items() if value}


def _keyring(operation: str, *arguments: str) -> Any:
    """What the system keyring answers, or False where there is none or it is locked."""
    import keyring

    try:
        return getattr(keyring, operation)(_SERVICE, *arguments)
    except keyring.errors.KeyringError:
        return False


def save_variable(name: str, value: str) -> str:
    """Keep a key in the keyring if there is one, and anything else in the user's `.env`. Returns where it went."""
    from dotenv import set_key

    forget_variable(name)
    if is_secret(name, value) and _keyring("set_password", name, value) is not False:
        write_atomically(_keyring_list(), "\n".join(sorted({*_keyring_names(), name})).encode())
        return "the system keyring"
    os.close(open_private(env_file()))
    set_key(env_file(), name, value, encoding="utf-8")
    env_file().chmod(0o600)
    return str(env_file())


def forget_variable(name: str) -> bool:
    """Whether it had been saved."""
    from dotenv import unset_key

    in_keyring, in_file = name in _keyring_names(), name in _read_env_file()
    if in_keyring:
        _keyring("delete_password", name)
        write_atomically(_keyring_list(), "\n".join(sorted(_keyring_names() - {name})).encode())
    if in_file:
        write_atomically(env_file(), env_file().read_text("utf-8-sig").encode())  # dotenv takes a BOM for text
        unset_key(env_file(), name, encoding="utf-8")
    return in_keyring or in_file


def is_secret(name: str, value: str) -> bool:
    """By its name. A value that only refers to a variable gives nothing away."""
    is_named_so = _SECRET_NAME.search(str(name)) and name not in _TOKENIZER_SETTINGS
    return bool(name in KEY_VARIABLES or is_named_so) and "${" not in value


def secret_values(
    settings: Mapping[str, Any], variables: Mapping[str, str], names: Collection[str] = KEY_VARIABLES
) -> Iterator[str]:
    """The model keys among the variables, and every key that the settings hold or refer to."""
    yield from (variables[name] for name in names if name in variables)
    yield from _secrets_in(settings, variables)


def _secrets_in(value: Any, variables: Mapping[str, str], name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets_in(item, variables, key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets_in(item, variables)
    elif isinstance(value, str) and is_secret(name, value):
        yield re.sub(r"^(?:Bearer|Basic) ", "", value)
    elif isinstance(value, str):
        yield from secrets_in_setting(value, variables)


def for_commands(
    variables: Mapping[str, str], forwarded: tuple[str, ...], names: Collection[str] = KEY_VARIABLES
) -> dict[str, str]:
    """The process's environment without the model keys, under whatever name, unless they are forwarded."""
    keys = Secrets(secret_values({}, variables, names)).values
    own = {name: value for name, value in os.environ.items() if name not in names and value not in keys}
    return own | {name: variables[name] for name in forwarded if name in variables}

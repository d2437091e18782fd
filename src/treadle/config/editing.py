"""Changes one setting in the user's file. Only that setting's own lines are rewritten, so comments stay."""

import math
import re
import tempfile
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeGuard

import yaml

from treadle.config.keys import load_variables, secret_values
from treadle.config.schema import to_settings
from treadle.config.sources import read_file, read_spec, user_file
from treadle.core.errors import ConfigError
from treadle.core.events import Json
from treadle.core.secrets import Secrets
from treadle.system import write_atomically

_GONE = object()
_BY_HAND = "Change it by hand: treadle config edit"


def set_setting(key: str, value: Any) -> None:
    given = read_spec({key: value}).values
    if any(secret_values(given, {})) or Secrets(secret_values({}, load_variables())).are_in_json(str(value)):
        raise ConfigError(
            f"That value of {key} holds a key, and keys are not saved in {user_file().name}. Save a model's key under "
            "its variable's name, such as OPENAI_API_KEY. For an MCP server, export it and write ${NAME} here."
        )
    text = _with(_read(), key.split("."), value)
    _check(text)
    _write(text)


def unset_setting(key: str) -> bool:
    """Whether it had been set."""
    before = _read()
    if not any(path[: key.count(".") + 1] == tuple(key.split(".")) for path, _ in leaves(_load(before))):
        read_spec({key: None})  # refuses a misspelt name
        return False
    after = _with(before, key.split("."), _GONE)
    if _is_valid(before):  # a file with several faults is mended one at a time
        _check(after)
    _write(after)
    return True


@contextmanager
def saving() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cure = "Make it a writable folder, or set TREADLE_HOME to one."
        raise ConfigError(f"Cannot write in {user_file().parent}: {error.strerror}. {cure}") from None


def check_file(path: Path) -> None:
    to_settings(read_file(path).values)


def holds_a_key(path: Path) -> bool:
    return bool(Secrets(secret_values(read_file(path).values, {})).values)


def leaves(values: Mapping[Any, Any], parent: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value that is not a map with keys of its own, and the keys that lead to it."""
    for key, value in values.items():
        path = (*parent, str(key))
        yield from leaves(value, path) if isinstance(value, Mapping) and value else [(path, value)]


def _read() -> str:
    try:
        return user_file().read_bytes().decode("utf-8-sig") if user_file().exists() else ""
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot read {user_file()}: {error}. It must be readable, and saved as UTF-8.") from None


def _write(text: str) -> None:
    with saving():
        write_atomically(user_file(), text.encode())


def _check(text: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, user_file().name)
        draft.write_bytes(text.encode())
        try:
            check_file(draft)
        except ConfigError as error:
            raise ConfigError(f"{str(error).replace(str(draft), str(user_file()))} Nothing was saved.") from None


def _is_valid(text: str) -> bool:
    try:
        _check(text)
    except ConfigError:
        return False
    return True


def _load(text: str) -> Json:
    try:
        if isinstance(values := yaml.safe_load(text) or {}, dict):
            list(leaves(values))
            return values
    except (yaml.YAMLError, ValueError, RecursionError):
        pass
    _check(text)  # says what is wrong, and where
    raise ConfigError(f"{user_file()} is not plain YAML. {_BY_HAND}")


def _with(text: str, path: list[str], value: Any) -> str:
    """The text with the change made, which is refused if it would change anything else, as through an alias."""
    line_end = next((end for end in ("\r\n", "\r") if end in text), "\n")
    text = text.replace(line_end, "\n")
    text += "\n" if text and not text.endswith("\n") else ""
    wanted, root = _changed(_load(text), path, value), yaml.compose(text, yaml.SafeLoader)
    if _is_block(root):
        text = _spliced(text, root, path, wanted)
    else:  # nothing but comments, or JSON
        start, end = (root.start_mark.index, root.end_mark.index) if root else (len(text), len(text))
        text = text[:start] + _dump(wanted) + text[end:]
    try:
        if _meaning(yaml.safe_load(text) or {}) == _meaning(wanted):
            return text.replace("\n", line_end)
    except yaml.YAMLError:
        pass
    raise ConfigError(f"The layout of {user_file()} does not let {'.'.join(path)} be changed alone. {_BY_HAND}")


def _meaning(values: Json) -> dict[tuple[str, ...], str]:
    return {path: repr(value) for path, value in leaves(values) if value not in (None, {})}


def _changed(values: Any, path: list[str], value: Any) -> Json:
    values = values if isinstance(values, dict) else {}
    changed = values | {path[0]: _changed(values.get(path[0]), path[1:], value) if path[1:] else value}
    return {key: item for key, item in changed.items() if item is not _GONE}


def _spliced(text: str, block: yaml.Node, path: list[str], wanted: Json) -> str:
    key, margin = path[0], " " * block.value[0][0].start_mark.column
    lines = textwrap.indent(_dump({key: wanted[key]}), margin) if key in wanted else ""
    for name, value in reversed(block.value):
        if name.value != key:
            continue
        if path[1:] and _is_block(value):
            return _spliced(text, value, path[1:], wanted[key])
        before, after = text[: name.start_mark.index], text[_end(text, value) :]
        if lines:
            return before + lines.strip(" \n") + after
        remark, _, rest = after.partition("\n")
        return f"{before}{remark.strip()}\n{rest}" if remark.strip() else before.removesuffix(margin) + rest
    end = text.index("\n", _end(text, block)) + 1
    return text[:end] + lines + text[end:]


def _is_block(node: yaml.Node | None) -> TypeGuard[yaml.MappingNode]:
    return isinstance(node, yaml.MappingNode) and not node.flow_style


def _end(text: str, node: yaml.Node) -> int:
    """Where its last value ends. A block's own mark lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end(text, node.value[-1][1] if _is_block(node) else node.value[-1])
    return len(text[: node.end_mark.index].rstrip(" \n"))


def _dump(values: Json) -> str:
    is_plain = not re.search(r"\\(x85|u202[89])", repr(values))  # YAML's other line ends last only if escaped
    return str(yaml.safe_dump(values, sort_keys=False, allow_unicode=is_plain, width=math.inf))

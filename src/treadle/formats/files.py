"""Writing a file that a user asked for."""

from pathlib import Path

import msgspec

from treadle.core.errors import ConfigError
from treadle.system import write_atomically


def indented(data: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(data)) + b"\n"


def write_file(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Choose another place for it.") from error

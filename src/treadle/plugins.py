"""Code that is not always there: our extras, and the user's own classes and tools."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from treadle.core.errors import ConfigError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into the command that installs the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        cure = _install_command(extra)
        raise ConfigError(f"This needs treadle[{extra}], and {error.name} is missing. Run: {cure}") from error


def _install_command(extra: str) -> str:
    """It names the extra's packages, not treadle, so that it works however treadle was installed."""
    import shlex
    from importlib.metadata import distribution

    treadle = distribution("treadle")
    packages = [line.split(";")[0] for line in treadle.requires or () if f"extra == '{extra}'" in line]
    by_uv = (treadle.read_text("INSTALLER") or "").startswith("uv")
    installer = ["uv", "pip", "install", "-p", sys.executable] if by_uv else [sys.executable, "-m", "pip", "install"]
    return shlex.join([*installer, *packages])


def load_object(path: str) -> Any:
    """What `package.module:name` or `package.module.name` stands for."""
    from pkgutil import resolve_name

    try:
        return resolve_name(path)
    except Exception as error:  # importing runs the user's code, which may raise anything
        raise ConfigError(
            f"Cannot load {path!r}: {type(error).__name__}: {error}. Name it as package.module:name, "
            "and install the package or put its folder on PYTHONPATH."
        ) from error

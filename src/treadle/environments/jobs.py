"""What holds for commands whoever starts them: a supervisor, or this process itself."""

import os
import re
from functools import cache
from pathlib import Path

from treadle.core.errors import EnvironmentLost

DRAIN_SECONDS = 1.0  # how long output is still read after the shell has exited, if a child holds the pipe
STILL_RUNNING = b"\n[A background job is still running. Its further output is lost unless it goes to a file.]\n"


def new_tag() -> str:
    """The name of a variable that commands inherit, by which ending.sh finds all that they have started."""
    return f"TREADLE_JOB_{os.urandom(6).hex()}"


def homeless(folder: str) -> EnvironmentLost:
    return EnvironmentLost(f"The working folder {folder} does not exist, or cannot be entered.")


def drop(data: bytes) -> None:
    return


@cache
def script(name: str) -> str:
    """Without comments and indents, since a shell reads a pipe one byte at a time."""
    return re.sub(r"(?m)^ *(#.*\n)?", "", Path(__file__).with_name(name).read_text())

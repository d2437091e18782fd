"""What an environment may know of the machine that the agent runs on."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from treadle import system
from treadle.core.providers import KEY_VARIABLES


class Host(Struct, frozen=True):
    folder: Path  # the default working folder of local commands
    variables: Mapping[str, str]  # without model keys
    hidden: Sequence[Path]  # treadle's own folders


def this_host(forwarded: Sequence[str]) -> Host:
    """For an environment that was made with no agent around it."""
    variables = {name: value for name, value in os.environ.items() if name in forwarded or name not in KEY_VARIABLES}
    return Host(Path.cwd(), variables, (system.config_folder(), system.data_folder()))

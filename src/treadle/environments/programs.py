"""Helper programs, such as `docker run`, which a token can end."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError
from treadle.core.events import Progress, Show
from treadle.environments.link import ProcessLink


def first_installed(names: Sequence[str], variables: Mapping[str, str], cure: str) -> str:
    for name in names:
        if found := system.find_program(name, variables.get("PATH")):
            return found
    raise ConfigError(f"{names[0]} is not installed, or not on PATH. {cure}")


def run_program(
    command: Sequence[str], variables: Mapping[str, str], cancel: Cancel, show: Show | None = None
) -> tuple[int, str]:
    """The exit code and the last lines of output. Each line is shown as it comes."""
    last: deque[str] = deque(maxlen=20)
    with closing(ProcessLink(command, variables)) as link:
        try:
            rest = b""
            while data := link.receive(cancel) or (rest and b"\n"):
                *lines, rest = (rest + data).replace(b"\r", b"\n").split(b"\n")
                for line in filter(None, (line.decode(errors="replace").strip() for line in lines)):
                    last.append(line)
                    if show:
                        show(Progress(line))
        except BaseException:
            link.process.terminate()
            raise
    return link.process.returncode, "\n".join(last)

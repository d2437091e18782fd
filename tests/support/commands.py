"""Running a command in an environment, and watching processes from outside it."""

import contextlib
import random
from pathlib import Path

from treadle.core.cancel import Cancel


def run(environment, command, seconds=60):
    output = bytearray()
    return environment.run(command, output.extend, Cancel(seconds)), bytes(output)


def output_of(environment, command):
    code, output = run(environment, command)
    assert code == 0, output
    return output.decode()


def start(environment, previous=None, show=lambda _: None):
    return environment.start(previous, Cancel(120), show)


def command_lines():
    """Of every process on the machine, which includes those in containers."""
    lines = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            lines.append(path.read_bytes().replace(b"\0", b" ").decode(errors="replace").strip())
    return lines


class Sleeper:
    """A long `sleep` that can be told from every other by its length."""

    def __init__(self):
        self.command = f"sleep 280.{random.SystemRandom().randrange(10**9)}"

    def __str__(self):
        return self.command

    def count(self):
        return command_lines().count(self.command)

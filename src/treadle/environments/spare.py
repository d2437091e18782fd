"""The next command's bash, started while the model is thinking."""

import os
from collections.abc import Callable
from contextlib import suppress
from subprocess import Popen

_LONGEST_COMMAND = 4000  # characters; it reads a byte at a time


class Spare:
    """Make it between commands, so that none of them sees it or kills it."""

    def __init__(self, folder: str, start: Callable[[], Popen[bytes]]) -> None:
        self._folder, self._found = folder, os.stat(folder)
        self.process = start()

    def suits(self, command: str) -> bool:
        with suppress(OSError):
            is_at_home = os.path.samestat(self._found, os.stat(self._folder))  # the user may have replaced the folder
            return is_at_home and len(command) <= _LONGEST_COMMAND and self.process.poll() is None
        return False

    def dismiss(self) -> None:
        with self.process:
            self.process.kill()

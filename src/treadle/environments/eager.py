"""Starts the next command's bash while the model is thinking, which takes most of the time out of a step."""

import os
from contextlib import ExitStack, suppress
from io import FileIO
from shlex import quote
from typing import NamedTuple
from weakref import WeakSet

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, EnvironmentLost
from treadle.environments.base import Sink
from treadle.environments.link import descriptor_path
from treadle.environments.supervisor import Disconnected, Job, Supervisor, drop

_MOST_SUPERVISORS = 4  # with more at work the cores are busy anyway, and a waiting bash only takes memory
_LONGEST_FED = 4000  # bytes; any pipe holds as many
_at_work: "WeakSet[Supervisor]" = WeakSet()


class _Spare(NamedTuple):
    job: Job
    unread: FileIO
    feed: FileIO
    pipes: ExitStack


class EagerSupervisor(Supervisor):
    """Only for a bash with no start-up file, which the last command might have changed.

    To the supervisor the spare bash is an ordinary command: one that reads its text from a pipe of ours.
    """

    _spare: _Spare | None = None

    def run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        _at_work.add(self)
        if (code := self._use_spare(f"\n{command}\0".encode(), sink, cancel)) is None:
            code = super().run(command, sink, cancel)
        if self._direct and len(_at_work) <= _MOST_SUPERVISORS:
            with suppress(Disconnected):
                self._start_spare()
        return code

    def close(self) -> None:
        _at_work.discard(self)
        with suppress(Cancelled, Disconnected):
            self._use_spare(b"", drop, Cancel(1))
        super().close()

    def _start_spare(self) -> None:
        pipes, (reader, writer) = ExitStack(), os.pipe()
        unread, feed = pipes.enter_context(FileIO(reader)), pipes.enter_context(FileIO(writer, "w"))
        # The folder is entered after the wait, since it may have been replaced in the meantime.
        wait = f"read _text && cd {quote(self._folder)} 2>/dev/null && IFS= read -rd '' _text"
        command = f'{{ {wait}; }} <{descriptor_path(reader)} || exit; SECONDS=0; eval " $_text"'
        self._spare = _Spare(self._begin(command, pipes, Cancel()), unread, feed, pipes)

    def _use_spare(self, text: bytes, sink: Sink, cancel: Cancel) -> int | None:
        """The exit code, or None if the text did not run: it is too long, or the spare could not take it."""
        spare, self._spare = self._spare, None
        if spare is None:
            return None
        with spare.pipes:
            with spare.feed:
                fed = len(text) <= _LONGEST_FED and spare.feed.write(text)
            with suppress(EnvironmentLost):
                code = self._follow(spare.job, sink, cancel)
                if fed and not spare.unread.read(1):
                    return code
        return None

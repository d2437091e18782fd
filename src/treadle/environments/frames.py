"""Tells the supervisor's own words from the output around them."""

from collections.abc import Callable

from treadle.core.cancel import Cancel
from treadle.environments.base import Sink


class Frames:
    """A frame is the mark and the rest of its line. The mark is random, and commands are never told it."""

    def __init__(self, receive: Callable[[Cancel], bytes], mark: bytes) -> None:
        self._receive, self._mark = receive, mark
        self._held = b""

    def next(self, sink: Sink, cancel: Cancel) -> list[str]:
        """Pass output to the sink up to the next frame, and return its words: none at the end of the stream.

        Nothing is lost or repeated when the sink or the token raises.
        """
        while True:
            if self._held.startswith(self._mark):
                line, whole, rest = self._held.partition(b"\n")
                if whole:
                    self._held = rest
                    return line[len(self._mark) :].decode(errors="replace").split()
            elif length := self._output_length():
                output, self._held = self._held[:length], self._held[length:]
                sink(output)
                continue
            if not (more := self._receive(cancel)):
                output, self._held = self._held, b""
                if output:
                    sink(output)
                return []
            self._held += more

    def _output_length(self) -> int:
        """How many of the held bytes cannot belong to a frame."""
        if (found := self._held.find(self._mark)) >= 0:
            return found
        last = self._held.rfind(self._mark[:1], -len(self._mark))
        return last if last >= 0 and self._mark.startswith(self._held[last:]) else len(self._held)

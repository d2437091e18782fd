"""A command's output, decoded, redacted and bounded while it is read."""

from codecs import getincrementaldecoder
from collections import deque

from treadle.core.events import OutputDelta, Show
from treadle.core.secrets import Secrets
from treadle.core.text import with_gap


class Output:
    """Keeps the first and the last `capacity` / 2 characters, however many come."""

    def __init__(self, capacity: int, secrets: Secrets, show: Show) -> None:
        self._half, self._secrets, self._show = capacity // 2, secrets, show
        self._decoder = getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._tail_length = 0
        self.length = 0

    def write(self, data: bytes) -> None:
        text, self._held = self._secrets.split_stream(self._held + self._decoder.decode(data))
        self._keep(text)

    def close(self) -> None:
        self._keep(self._held + self._decoder.decode(b"", final=True))

    def _keep(self, text: str) -> None:
        if not text:
            return
        self._show(OutputDelta(text))
        if self.length < self._half:
            self._head.append(text)
        else:
            self._tail.append(text)
            self._tail_length += len(text)
            while self._tail_length - len(self._tail[0]) >= self._half:
                self._tail_length -= len(self._tail.popleft())
        self.length += len(text)

    def text(self, limit: int) -> str:
        """All of it, or `limit` characters from its two ends and a note of how many lay between."""
        kept = "".join([*self._head, *self._tail])
        half = min(limit // 2, self._half)
        return kept if self.length <= 2 * half else with_gap(kept[:half], self.length - 2 * half, kept[-half:])

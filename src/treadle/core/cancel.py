"""The token by which Ctrl-C, time limits and a client's cancel reach a blocked thread."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from treadle.core.errors import Cancelled

_LONGEST_WAIT = 2_000_000.0  # poll() takes milliseconds in 32 bits


class Cancel:
    """A flag and a deadline. It takes no lock, so a signal handler or any thread may call `cancel`.

    Code that blocks waits at most `remaining()`, inside `on_cancel` with a callback that wakes it.
    """

    def __init__(self, seconds: float = math.inf, parent: "Cancel | None" = None) -> None:
        self._deadline: float = min(time.monotonic() + seconds, parent._deadline if parent else math.inf)
        self._lineage: tuple[Cancel, ...] = (self, *(parent._lineage if parent else ()))
        self._flag = False
        self._callbacks: list[Callable[[], object]] = []

    def within(self, seconds: float = math.inf) -> "Cancel":
        """A token that ends with this one, or after `seconds`, or when it is cancelled itself."""
        return Cancel(seconds, self)

    def cancel(self) -> None:
        self._flag = True
        for callback in tuple(self._callbacks):
            callback()

    @property
    def cancelled(self) -> bool:
        """Somebody asked to stop, as opposed to the time running out."""
        return any(token._flag for token in self._lineage)

    @property
    def ended(self) -> bool:
        return self.cancelled or time.monotonic() >= self._deadline

    def remaining(self) -> float:
        """Seconds to the deadline, always fit to be a timeout."""
        return min(max(self._deadline - time.monotonic(), 0.0), _LONGEST_WAIT)

    def check(self) -> None:
        if self.ended:
            raise Cancelled

    @contextmanager
    def on_cancel(self, callback: Callable[[], object]) -> Iterator[None]:
        """Call back on a cancel, but not at the deadline. It must not block or raise, and may be called twice."""
        for token in self._lineage:
            token._callbacks.append(callback)
        try:
            if self.cancelled:
                callback()
            yield
        finally:
            for token in self._lineage:
                token._callbacks.remove(callback)

    def sleep(self, seconds: float) -> None:
        woken: SimpleQueue[None] = SimpleQueue()
        with self.on_cancel(lambda: woken.put(None)), suppress(Empty):
            woken.get(timeout=min(seconds, self.remaining()))
        self.check()

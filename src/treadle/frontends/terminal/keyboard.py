"""Keys that are pressed while no prompt is open. They may stop the work or make the next message, and nothing else."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

from treadle.core.cancel import Cancel

_FRAME = 0.04
_QUIET, _QUIET_IN_A_LINE = 0.7, 2.0  # seconds without a key, after which the user is taken to have stopped typing
_DOUBLE_TAP = 0.35
_READS = 16  # of a kilobyte each, which is more than a terminal holds


class Keyboard:
    def __init__(self) -> None:
        self.input = create_input()
        self.draft = ""
        self.queued: list[str] = []  # drafts that Enter has finished
        self.interrupts = 0
        self._quiet_at = 0.0
        self._work = Cancel()
        self._paint: Callable[[], None] = lambda: None
        self._watcher: threading.Thread | None = None
        self._stop = threading.Event()

    @property
    def typed(self) -> str:
        return " ⏎ ".join([*self.queued, self.draft])[-500:].replace("\n", " ")

    @contextmanager
    def watching(self, work: Cancel, paint: Callable[[], None]) -> Iterator[None]:
        """Read keys and paint frames in a thread, while this one works."""
        self._work, self._paint, self.interrupts = work, paint, 0
        self._start()
        try:
            yield
        finally:
            self._halt()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """For a question, which waits until the user has stopped typing: the next key was not meant for it."""
        while time.monotonic() < self._quiet_at:
            self._work.sleep(_FRAME)
        was_watching = self._halt()
        try:
            yield
        finally:
            self._quiet_at = time.monotonic() + _DOUBLE_TAP  # an Enter that bounces must not answer the next one too
            if was_watching:
                self._start()

    def set_aside(self) -> None:
        """Take every key so far out of a question's way. What they spell waits, unsent, at the next prompt."""
        self._read()
        self.hold_back()

    def hold_back(self) -> None:
        self.draft, self.queued = "\n".join(filter(None, [*self.queued, self.draft])), []

    def _start(self) -> None:
        self._stop.clear()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def _halt(self) -> bool:
        watcher, self._watcher = self._watcher, None
        if watcher:
            self._stop.set()
            watcher.join()
        return watcher is not None

    def _watch(self) -> None:
        while True:
            if not self._read() and any(press.key == Keys.Escape for press in self.input.flush_keys()):
                self._interrupt(0 if self.interrupts else 1)
            self._paint()
            if self._stop.wait(_FRAME):
                return

    def _read(self) -> bool:
        presses = get_typeahead(self.input) + [press for _ in range(_READS) for press in self.input.read_keys()]
        for press in presses:
            self._take(press)
            self._quiet_at = time.monotonic() + (_QUIET_IN_A_LINE if self.draft else _QUIET)
        return bool(presses)

    def _take(self, press: KeyPress) -> None:
        match press.key:
            case Keys.ControlC:
                self._interrupt(1)
            case Keys.ControlD if not self.draft:
                self._interrupt(2)
            case Keys.ControlM | Keys.ControlJ if self.draft.strip():
                self.queued, self.draft = [*self.queued, self.draft], ""
            case Keys.ControlH:
                self.draft = self.draft[:-1]
            case Keys.ControlU:
                self.queued, self.draft = [], ""
            case Keys.BracketedPaste:
                self.draft += press.data.replace("\r\n", "\n").replace("\r", "\n")
            case key if not isinstance(key, Keys):
                self.draft += press.data

    def _interrupt(self, weight: int) -> None:
        """Once stops the work, twice also leaves, and any more does not wait for the work to stop."""
        if self.interrupts >= 2 and weight:
            os.kill(os.getpid(), signal.SIGINT)
        self.interrupts += weight
        self.hold_back()
        self._work.cancel()

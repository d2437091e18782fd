"""The ordinary scrollback, and below it a few live rows that are painted over."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_CLEAR_ROW, _CLEAR_BELOW = "\x1b[2K", "\x1b[J"


class Screen:
    """Rows are text with colour codes, no wider than the window. Any thread may add or paint them.

    The cursor rests at the top of the live rows, so they are found again however a resize has folded them.
    """

    def __init__(self) -> None:
        self.output = create_output()
        if isinstance(self.output, Vt100_Output):
            self.output.enable_cpr = False  # nothing here needs the cursor's place, and asking costs a round trip
        self._lock = threading.Lock()
        self._waiting: list[str] = []
        self._live: Sequence[str] = ()

    @property
    def width(self) -> int:
        return max(self.output.get_size().columns - 1, 10)

    def add(self, rows: Sequence[str]) -> None:
        """They reach the scrollback with the next frame."""
        with self._lock:
            self._waiting += rows

    def paint(self, live: Sequence[str] = ()) -> None:
        """One frame in one write, so that nothing flickers. With no live rows, the screen is free for a prompt."""
        with self._lock, suppress(OSError):  # the terminal may have hung up
            live = live[-max(self.output.get_size().rows - 2, 1) :]
            if not self._waiting and live == self._live:
                return
            final, passing = ("".join(f"{_CLEAR_ROW}{row}\r\n" for row in rows) for rows in (self._waiting, live))
            frame = f"{final}{_NO_WRAP}{passing}{_WRAP}"  # a row that wrapped would spoil the count
            back_up = f"\x1b[{len(live)}A" if live else ""
            self._waiting, self._live = [], live
            self.output.write_raw(f"{_BEGIN_FRAME}\r{frame}{_CLEAR_BELOW}{back_up}{_END_FRAME}")
            if live:
                self.output.hide_cursor()
                self.output.enable_bracketed_paste()
            else:
                self.output.show_cursor()
                self.output.disable_bracketed_paste()
            self.output.flush()

"""The real program in a pseudo-terminal, and the screen that a user would see."""

import contextlib
import json
import termios
import time

import pexpect
import pyte

from support.endpoint import Raw

ENTER, ALT_ENTER, TAB, UP, ESCAPE = "\r", "\x1b\r", "\t", "\x1b[A", "\x1b"
CTRL_C, CTRL_D, CTRL_G, CTRL_R, CTRL_U = "\x03", "\x04", "\x07", "\x12", "\x15"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def streamed(pieces):
    """A Chat Completions reply that comes as exactly these deltas."""
    choices = [{"delta": {"content": piece}, "finish_reason": None} for piece in pieces]
    choices.append({"delta": {}, "finish_reason": "stop"})
    events = (json.dumps({"object": "chat.completion.chunk", "choices": [{"index": 0, **c}]}) for c in choices)
    return Raw(200, "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]), "text/event-stream")


class _Screen(pyte.Screen):
    """Keeps the rows that scroll off the top."""

    def __init__(self, columns, rows):
        super().__init__(columns, rows)
        self.scrollback = []

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
        super().index()

    def row(self, y):
        return "".join(self.buffer[y][x].data for x in range(self.columns)).rstrip()


class Terminal:
    def __init__(self, cli, endpoint, arguments, columns=100, rows=30):
        self.screen, self.raw = _Screen(columns, rows), ""
        self._stream = pyte.Stream(self.screen)
        self.child = pexpect.spawn(
            cli.program, arguments, cwd=cli.work, env=cli.env(endpoint), dimensions=(rows, columns), encoding="utf-8"
        )
        self.child.delaybeforesend = None

    @property
    def lines(self):
        return [*self.screen.scrollback, *map(self.screen.row, range(self.screen.lines))]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    @property
    def cursor_line(self):
        return self.screen.row(self.screen.cursor.y)

    @property
    def is_restored(self):
        """Whether a shell would find the terminal as it left it."""
        wanted = termios.ECHO | termios.ICANON | termios.ISIG
        pasting = self.raw.rfind("\x1b[?2004h") > self.raw.rfind("\x1b[?2004l")
        modes = termios.tcgetattr(self.child.child_fd)[3]
        return modes & wanted == wanted and not self.screen.cursor.hidden and not pasting

    def pump(self, seconds=0.02):
        """Take in what the program has written. False once it has gone."""
        try:
            with contextlib.suppress(pexpect.TIMEOUT):
                data = self.child.read_nonblocking(65536, seconds)
                self.raw += data
                self._stream.feed(data)
        except pexpect.EOF:
            return False
        return True

    def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert (self.pump() or condition()) and time.monotonic() < deadline, f"It never came:\n{self.text}"

    def sees(self, text, times=1):
        self.until(lambda: self.text.count(text) >= times)

    def ready(self, mark="›"):
        """Wait for a prompt that begins with the mark."""
        self.until(lambda: self.cursor_line.startswith(mark) and not self.screen.cursor.hidden)

    def press(self, keys):
        self.child.send(keys)

    def enter(self, text, mark="›"):
        """Type a line at the next prompt, and wait until that prompt has closed."""
        self.ready(mark)
        closings = self.raw.count("\x1b[?2004l")
        self.press(text + ENTER)
        self.until(lambda: self.raw.count("\x1b[?2004l") > closings)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        self.child.setwinsize(rows, columns)

    def exit_code(self):
        self.until(lambda: not self.pump())
        return self.child.wait()

    def close(self):
        self.child.close(force=True)

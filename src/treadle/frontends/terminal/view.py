"""The events of a session, as the terminal shows them."""

import threading
import time
from collections.abc import Callable, Sequence

from rich.text import Text

from treadle.agent.result import Result
from treadle.core import events as e
from treadle.core.text import one_line, visible
from treadle.frontends.terminal import blocks
from treadle.frontends.terminal.layout import clip, to_ansi
from treadle.frontends.terminal.markdown import MarkdownStream
from treadle.frontends.terminal.screen import Screen
from treadle.frontends.terminal.status import duration, fit
from treadle.workspace.checkpoints import Change

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_CALL_LINES, _LIVE_LINES = 8, 6
_FOLD, _USERS_FOLD = (2, 4), (20, 40)  # lines from the start and the end of the output
_NOTES = {
    "format": "The reply could not be used, and the model was told why.",
    "repetition": "The model is repeating itself, and was told so.",
    "environment": "Commands now run in a fresh environment, and the model was told so.",
}


class View:
    """A listener. Tool threads call it while another thread asks for frames."""

    def __init__(self, screen: Screen, status: Callable[[], list[str]]) -> None:
        self._screen, self._read_status = screen, status
        self._lock = threading.RLock()
        self._status: list[str] = []
        self._began, self._activity = 0.0, ""
        self._stream: MarkdownStream | None = None
        self._is_reasoning = self._stream_has_rows = False
        self._streamed: set[bool] = set()  # whether reasoning, and whether text, came as deltas
        self._calls: dict[str, e.ToolCall] = {}
        self._last_call: e.ToolCall | None = None  # the one that is right above, if any
        self._printed = blocks.Printed()
        self._left_out: set[str] = set()

    @property
    def width(self) -> int:
        return self._screen.width

    def block(self, rows: Sequence[Text]) -> None:
        """Rows with a blank one before them."""
        with self._lock:
            self._end_stream()
            self._last_call = None
            self._add([Text(), *rows] if rows else [])

    def say(self, text: str, style: str = "dim") -> None:
        self.block(blocks.note(text, self.width, style))

    def complain(self, text: str) -> None:
        self.block(blocks.note(text, self.width, "red", "✗ "))

    def echo(self, text: str) -> None:
        self.block(blocks.said(text, self.width))

    def columns(self, pairs: Sequence[tuple[str, str]]) -> None:
        self.block(blocks.columns(pairs, self.width))

    def patch(self, text: str) -> None:
        self.block(blocks.patch(text, self.width))

    def output(self, text: str) -> None:
        self.block(blocks.whole_output(text, self.width))

    def aside(self, notes: Sequence[str]) -> None:
        self._add([row for note in notes for row in blocks.note(note, self.width, mark="  ")])

    def ending(self, result: Result, changes: Sequence[Change]) -> None:
        """How the turn came out, unless it simply answered, and the files that it changed."""
        if result.status == "Submitted":
            self.say("✓ Submitted.", "green")
        elif result.status in ("Interrupted", "LimitsExceeded", "TimeExceeded"):
            self.say(result.text, "yellow")
        elif not result.ok:
            self.complain(result.text)
        self.block(blocks.changed_files(changes, self.width) if changes else [])

    def call(self, call: e.ToolCall, whole: bool = False) -> None:
        if whole or call != self._last_call:
            self.block(blocks.call_rows(call, self.width, None if whole else _CALL_LINES))
            self._last_call = call

    def dismiss(self, call: e.ToolCall, comment: str) -> None:
        """The user's comment stands in for this call's result."""
        del self._calls[call.id]
        self._end_output(_FOLD, "Not run")
        self.echo(comment)

    def recap(self, task: str, answer: str) -> None:
        stream = MarkdownStream()
        rows = stream.feed(answer[:3000], self.width) + stream.finish(self.width)
        asked = blocks.said(one_line(task, 200), self.width)
        shown = [*asked, *(rows if len(rows) <= 6 else [*rows[:5], Text("…")])]
        self.block([Text(row.plain, "dim") for row in shown])

    def begin(self, activity: str, pending: Sequence[e.ToolCall]) -> None:
        self._status, self._began, self._activity = self._read_status(), time.monotonic(), activity
        self._calls = {call.id: call for call in pending}
        self._streamed, self._printed = set(), blocks.Printed()

    def paint(self, typed: str, stopping: bool) -> None:
        """A frame: what is still unfinished, what is going on, what the user has typed meanwhile, and the status."""
        with self._lock:
            width, seconds = self.width, time.monotonic() - self._began
            rows = self._styled(self._stream.preview(width)) if self._stream else []
            rows = [Text()] * (bool(rows) and not self._stream_has_rows) + rows
            rows += self._printed.latest(_LIVE_LINES, width)
            spinner = (_SPINNER[int(seconds * 10) % len(_SPINNER)], "cyan")
            doing = [" Stopping"] if stopping else [f" {self._activity}", (" · Ctrl-C stops", "dim")]
            rows += [Text(), clip(Text.assemble(spinner, *doing), width)]
            if typed:
                rows.append(clip(Text.assemble(("› ", "bold cyan"), visible(typed[-(width - 2) :])), width))
            rows.append(Text(f"  {fit([*self._status, duration(seconds)], width - 2)}", "dim"))
            self._screen.paint([to_ansi(row) for row in rows])

    def refresh_status(self) -> None:
        self._status = self._read_status()

    def end(self) -> None:
        self.block([])

    def __call__(self, item: e.Event | e.Live) -> None:
        with self._lock:
            match item:
                case e.TextDelta() | e.ReasoningDelta():
                    self._feed(item.text, isinstance(item, e.ReasoningDelta))
                case e.OutputDelta():
                    self._printed.add(item.text)
                case e.ModelReply():
                    self._end_reply(item)
                case e.ToolStarted():
                    self._calls[item.call.id], self._activity = item.call, "Running"
                    if not item.read_only:  # those run side by side, so each is shown with its result
                        self.call(item.call)
                case e.ToolFinished():
                    self._end_call(item)
                case e.UserRan():
                    self._end_output(_USERS_FOLD, _exit_remark(item.exit_code))
                case e.Retrying():
                    again = "Starting the reply again" if self._streamed else "Trying again"
                    self.say(f"{one_line(item.message, 300)} {again} in {item.wait:.1f} s.", "yellow")
                    self._streamed, self._activity = set(), "Waiting"
                case e.Progress():
                    self.say(item.text)
                case e.Noted():
                    self.say(_NOTES[item.reason])
                case e.Compacted():
                    self.say("Compacted the conversation.")
                    self.refresh_status()
                case e.Checkpointed() if fresh := sorted(set(item.left_out) - self._left_out):
                    above = self._last_call
                    self.say(f"Too large for undo to cover: {one_line(', '.join(fresh), 200)}")
                    self._left_out, self._last_call = self._left_out.union(fresh), above

    def _add(self, rows: Sequence[Text]) -> None:
        self._screen.add([to_ansi(row) for row in rows])

    def _feed(self, text: str, is_reasoning: bool) -> None:
        if not self._stream or is_reasoning != self._is_reasoning:
            self.block([])
            self._stream, self._is_reasoning, self._stream_has_rows = MarkdownStream(), is_reasoning, False
        self._streamed.add(is_reasoning)
        self._activity = "Thinking" if is_reasoning else "Writing"
        self._add_streamed(self._stream.feed(text, self.width))

    def _end_stream(self) -> None:
        if self._stream:
            self._add_streamed(self._stream.finish(self.width))
            self._stream = None

    def _add_streamed(self, rows: list[Text]) -> None:
        if rows:
            self._add([Text()] * (not self._stream_has_rows) + self._styled(rows))
            self._stream_has_rows = True

    def _styled(self, rows: list[Text]) -> list[Text]:
        return [Text(row.plain, "dim italic") for row in rows] if self._is_reasoning else rows

    def _end_reply(self, reply: e.ModelReply) -> None:
        for text, is_reasoning in ((reply.reasoning, True), (reply.text, False)):
            if text and is_reasoning not in self._streamed:
                self._feed(text, is_reasoning)
        self._end_stream()
        self._calls, self._streamed, self._activity = {call.id: call for call in reply.calls}, set(), "Working"
        self.refresh_status()

    def _end_call(self, result: e.ToolFinished) -> None:
        self._activity = "Thinking"
        if not (call := self._calls.pop(result.call_id, None)):
            return
        self.call(call)
        remark = _exit_remark(result.exit_code)
        if result.outcome in ("rejected", "invalid", "unknown"):
            remark = one_line(result.text.partition(". ")[0] if result.outcome != "invalid" else result.text, 200)
        elif result.exit_code is None:
            remark = {"ok": "", "error": "failed", "timeout": "out of time"}.get(result.outcome, result.outcome)
            if result.name != "bash" or result.outcome == "error":
                self._printed = blocks.Printed(result.text)
        self._end_output(_FOLD, remark, result.seconds)

    def _end_output(self, fold: tuple[int, int], remark: str, seconds: float = 0.0) -> None:
        rows, self._printed = self._printed.folded(*fold, self.width), blocks.Printed()
        if remark:
            rows += blocks.note(remark, self.width, "red", "  ✗ ")
        elif seconds >= 2 or not rows:
            rows += blocks.note(duration(seconds) if seconds >= 2 else "done", self.width, "dim", "  ✓ ")
        self._add(rows)
        self._last_call = None


def _exit_remark(exit_code: int | None) -> str:
    return "stopped" if exit_code is None else f"exit code {exit_code}" * bool(exit_code)

"""The prompt: a line editor with a menu and the status below it. It leaves nothing on the screen."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import AnyFormattedText, StyleAndTextTuples
from prompt_toolkit.history import DummyHistory, FileHistory, History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.styles import Style
from prompt_toolkit.utils import get_cwidth
from prompt_toolkit.widgets import SearchToolbar

from treadle.core.cancel import Cancel
from treadle.frontends.terminal.keyboard import Keyboard
from treadle.frontends.terminal.screen import Screen
from treadle.system import open_private

_STYLE = {
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:ansicyan bold noreverse",
    "completion-menu.meta.completion": "bg:default fg:default dim",
    "completion-menu.meta.completion.current": "bg:default fg:ansicyan nodim",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:default",
}
_SHIFT_ENTER = "\x1b[27;2;13~"


class Interrupt(Exception):
    """Ctrl-C at an empty prompt."""


class Request(Struct, frozen=True):
    """How a prompt looks and behaves."""

    mark: str = "› "
    hint: str = ""  # stands where the text will
    heading: str = ""
    choices: tuple[str, ...] = ()  # each is a key, a space and what it does
    text: str = ""
    multiline: bool = False
    is_question: bool = False  # it has no history, and keys from before it opened do not count


class PrivateHistory(FileHistory):
    """A history that cannot be read or written is no reason to stop."""

    def __init__(self, path: Path, redact: Callable[[str], str]) -> None:
        super().__init__(path)
        self._path, self._redact = path, redact

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return []

    def store_string(self, string: str) -> None:
        with suppress(OSError):
            os.close(open_private(self._path))
            super().store_string(self._redact(string))


class Editor(Struct, frozen=True):
    screen: Screen
    keyboard: Keyboard
    history: History
    completer: Completer
    status: Callable[[], str]
    closing: Cancel

    def read(self, request: Request, on_ready: Callable[[], None] = lambda: None) -> str:
        """Raises `Interrupt`, or `EOFError` for Ctrl-D and when the program is told to end."""
        buffer = Buffer(
            document=Document(request.text),
            history=DummyHistory() if request.is_question else self.history,
            completer=None if request.is_question else self.completer,
            complete_while_typing=True,
            tempfile_suffix=".md",
        )
        application: Application[str] = Application(
            self._layout(request, buffer),
            Style.from_dict(_STYLE),
            include_default_pygments_style=False,
            key_bindings=_bindings(request, buffer),
            erase_when_done=True,
            after_render=lambda _: on_ready(),
            input=self.keyboard.input,
            output=self.screen.output,
        )

        def end() -> None:
            if application.future and not application.future.done():
                application.exit(exception=EOFError)

        def end_soon() -> None:
            if application.loop:
                application.loop.call_soon_threadsafe(end)

        def prepare() -> None:
            if request.is_question:
                self.keyboard.set_aside()
            if self.closing.cancelled or (request.is_question and self.keyboard.interrupts > 1):
                end_soon()

        self.screen.paint()
        with self.closing.on_cancel(end_soon):
            try:
                return application.run(prepare)
            except OSError:  # the terminal has hung up
                raise EOFError from None

    def _layout(self, request: Request, buffer: Buffer) -> Layout:
        def margin(line: int, wraps: int) -> StyleAndTextTuples:
            colour = "ansicyan" if request.mark == "› " else "ansiyellow"
            return [("", " " * len(request.mark)) if line or wraps else (f"bold {colour}", request.mark)]

        def text_row(content: AnyFormattedText, style: str = "") -> Window:
            return Window(FormattedTextControl(content), style=style, dont_extend_height=True, wrap_lines=True)

        search = SearchToolbar(ignore_case=True, backward_search_prompt="  search history: ")
        hint = ConditionalProcessor(AfterInput(request.hint, "dim"), Condition(lambda: not buffer.text))
        control = BufferControl(buffer, [hint], search_buffer_control=search.control, preview_search=True)
        field = Window(control, get_line_prefix=margin, wrap_lines=True, dont_extend_height=True)
        heading = [text_row(lambda: _heading(request, self.screen.width))] if request.heading else []
        status = text_row(lambda: f"  {self.status()}", "dim")
        return Layout(HSplit([Window(height=1), *heading, field, search, CompletionsMenu(8), status]), field)


def _heading(request: Request, width: int) -> StyleAndTextTuples:
    """The question and its choices, of which one that does not fit starts a new row."""
    parts: StyleAndTextTuples = [("bold", request.heading)]
    used = get_cwidth(request.heading)
    for choice in request.choices:
        key, _, meaning = choice.partition(" ")
        fits = used + 2 + get_cwidth(choice) <= width
        used = used * fits + 2 + get_cwidth(choice)
        parts += [("", "  " if fits else "\n  "), ("ansiyellow", key), ("dim", f" {meaning}")]
    return parts


def _bindings(request: Request, buffer: Buffer) -> KeyBindings:
    keys, editing = KeyBindings(), has_focus(buffer)

    def send(event: KeyPressEvent) -> None:
        if buffer.text.strip():
            buffer.append_to_history()
        event.app.exit(result=buffer.text)

    @keys.add("enter", filter=editing)
    def enter(event: KeyPressEvent) -> None:
        chosen = buffer.complete_state and buffer.complete_state.current_completion
        if chosen and chosen.text.startswith("@"):
            buffer.complete_state = None
            buffer.insert_text("" if chosen.text.endswith("/") else " ")
        elif request.multiline or event.data == _SHIFT_ENTER:
            buffer.newline(copy_margin=False)
        elif buffer.document.text_before_cursor.endswith("\\"):
            if request.mark == "› ":  # in a command the backslash belongs to the shell
                buffer.delete_before_cursor()
            buffer.newline(copy_margin=False)
        else:
            send(event)

    @keys.add("escape", "enter", filter=editing)
    def other_enter(event: KeyPressEvent) -> None:
        send(event) if request.multiline else buffer.newline(copy_margin=False)

    @keys.add("c-c", filter=editing)
    @keys.add("<sigint>")
    def interrupt(event: KeyPressEvent) -> None:
        if buffer.text and not request.is_question:
            buffer.reset()
        else:
            event.app.exit(exception=Interrupt)

    @keys.add("c-d", filter=editing & Condition(lambda: not buffer.text))
    def leave(event: KeyPressEvent) -> None:
        event.app.exit(exception=EOFError)

    @keys.add("c-g", filter=editing)
    @keys.add("c-x", "c-e", filter=editing)
    def open_editor(_: KeyPressEvent) -> None:
        buffer.open_in_editor()

    @keys.add("c-z")
    def suspend(event: KeyPressEvent) -> None:
        event.app.suspend_to_background()

    return keys

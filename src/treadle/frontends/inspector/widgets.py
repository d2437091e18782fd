"""Widgets that draw only the lines in view, so that a long run costs no more than a short one."""

from collections.abc import Callable
from typing import ClassVar

from rich.console import RenderableType
from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.geometry import Region, Size
from textual.message import Message
from textual.screen import ModalScreen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input

from treadle.core.search import Query
from treadle.core.text import one_line, visible
from treadle.frontends.inspector.pages import status_text
from treadle.frontends.inspector.runs import Run


class Rows(ScrollView, can_focus=False):
    """A list with one row chosen."""

    class Clicked(Message):
        def __init__(self, row: int) -> None:
            super().__init__()
            self.row = row

    def __init__(self, row: Callable[[int], Text]) -> None:
        super().__init__()
        self._row, self._chosen = row, 0

    def show(self, count: int, chosen: int) -> None:
        self.virtual_size = Size(0, count)
        if chosen != self._chosen:
            self._chosen = chosen
            self.call_after_refresh(self.scroll_to_region, Region(0, chosen - 2, 1, 5), animate=False, immediate=True)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        row, width = y + self.scroll_offset.y, self.scrollable_content_region.width
        text = self._row(row) if row < self.virtual_size.height else Text()
        text.truncate(width, overflow="ellipsis", pad=True)
        if row == self._chosen < self.virtual_size.height:
            text = Text(text.plain, "reverse")
        return Strip(Text.assemble(text).render(self.app.console)).apply_style(self.rich_style)

    def on_click(self, click: events.Click) -> None:
        if (offset := click.get_content_offset(self)) and offset.y + self.scroll_offset.y < self.virtual_size.height:
            self.post_message(self.Clicked(offset.y + self.scroll_offset.y))


class Sheet(ScrollView, can_focus=False):
    """Anything that rich can lay out."""

    def __init__(self) -> None:
        super().__init__()
        self._content: RenderableType = Text()
        self._lines: list[Strip] = []

    def show(self, content: RenderableType) -> None:
        self._content, console = content, self.app.console
        options = console.options.update(width=max(self.scrollable_content_region.width - 1, 10), height=None)
        self._lines = [Strip(line) for line in console.render_lines(content, options)]
        self.virtual_size = Size(0, len(self._lines))
        self.refresh()

    def rewind(self) -> None:
        """Scroll to the first match of a search, or else to the top."""
        y = next((y for y, line in enumerate(self._lines) for part in line if part.style and part.style.reverse), 0)
        self.scroll_to(y=y - 3 if y >= self.size.height - 3 else 0, animate=False, force=True)  # before its bar shows

    def on_resize(self) -> None:
        self.show(self._content)

    def render_line(self, y: int) -> Strip:
        y += self.scroll_offset.y
        line = self._lines[y] if y < len(self._lines) else Strip([])
        return line.adjust_cell_length(self.size.width, Style()).apply_style(self.rich_style)


class RunPicker(ModalScreen[Run]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss"),
        Binding("down", "move(1)"),
        Binding("up", "move(-1)"),
        Binding("pagedown", "move(15)"),
        Binding("pageup", "move(-15)"),
    ]

    def __init__(self, runs: list[Run], chosen: int) -> None:
        super().__init__()
        self._runs, self._shown, self._chosen = runs, runs, chosen
        self._name_width = min(max(len(run.name) for run in runs), 40)
        self._rows = Rows(self._row)

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Input(placeholder="Type to filter by name, status or task", compact=True)
            yield self._rows

    def _row(self, number: int) -> Text:
        run = self._shown[number]
        name, status = Text(visible(one_line(run.name, 40))), status_text(run.status)
        name.align("left", self._name_width)
        status.align("left", 16)
        return Text.assemble(" ", name, "  ", status, (f" {visible(one_line(run.about, 200))}", "dim"))

    def on_mount(self) -> None:
        self.action_move(0)

    def action_move(self, by: int) -> None:
        self._chosen = max(min(self._chosen + by, len(self._shown) - 1), 0)
        self._rows.show(len(self._shown), self._chosen)

    def on_input_changed(self, change: Input.Changed) -> None:
        query = Query(change.value)
        self._shown = [
            run
            for run in self._runs
            if not query.terms or query.find(f"{run.name} {run.status} {run.about}") is not None
        ]
        self.action_move(-self._chosen)

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        submitted.stop()
        if self._shown:
            self.dismiss(self._shown[self._chosen])

    def on_rows_clicked(self, clicked: Rows.Clicked) -> None:
        clicked.stop()
        self.dismiss(self._shown[clicked.row])

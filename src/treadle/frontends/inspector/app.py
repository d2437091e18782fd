"""The inspector's screen and keys."""

import shutil
import subprocess
from typing import ClassVar

import click
from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input, Static

from treadle.core.errors import TreadleError
from treadle.core.events import Event
from treadle.core.search import Query
from treadle.core.text import visible, well_formed
from treadle.formats.files import indented
from treadle.formats.outline import outline
from treadle.formats.sections import status, totals
from treadle.frontends.inspector import pages
from treadle.frontends.inspector.runs import Run, Shelf
from treadle.frontends.inspector.widgets import Rows, RunPicker, Sheet

_POLL_SECONDS = 0.5
_HINTS = {"q": "quit", "h l": "step", "j k": "scroll", "/": "search", "o": "runs", "r": "reasoning", "e": "JSON"}


class Inspector(App[None]):
    CSS_PATH = "inspector.tcss"
    AUTO_FOCUS = "RunPicker Input"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (80, "wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("l,right", "step(1)"),
        Binding("h,left", "step(-1)"),
        Binding("0,home", "go(0)"),
        Binding("dollar_sign,end", "go(-1)"),
        Binding("j,down", "scroll(0.15)"),
        Binding("k,up", "scroll(-0.15)"),
        Binding("space,pagedown", "scroll(0.9)"),
        Binding("b,pageup", "scroll(-0.9)"),
        Binding("L", "next_run(1)"),
        Binding("H", "next_run(-1)"),
        Binding("o", "pick_run", priority=True),  # so that keys typed at once reach the new field
        Binding("slash", "search", priority=True),
        Binding("n", "next_match(1)"),
        Binding("N", "next_match(-1)"),
        Binding("escape", "end_search"),
        Binding("r", "toggle_reasoning"),
        Binding("R", "reload"),
        Binding("e", "show_json(False)"),
        Binding("E", "show_json(True)"),
        Binding("q", "quit"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(self, shelf: Shelf, reasoning: bool = True) -> None:
        super().__init__()
        self.theme = "ansi-dark"  # the terminal's own colours, light or dark
        self._shelf, self._reasoning = shelf, reasoning
        self._run, self._place = shelf.first, ""
        self._events: list[Event] = []
        self._outline = outline([])
        self._pages: list[pages.Page] = []
        self._page = 0
        self._query = Query("")
        self._matches: list[int] = []
        self._problem = ""

        self._heading, self._position = Static(id="heading"), Static(id="position")
        self._steps, self._sheet = Rows(lambda page: pages.label(self._pages[page])), Sheet()
        self._search = Input(placeholder="Search this run", id="search", compact=True)

    def compose(self) -> ComposeResult:
        yield self._heading
        yield Horizontal(self._steps, self._sheet, id="body")
        hints = (Text.assemble((f" {keys}", "bold"), (f" {effect}  ", "dim")) for keys, effect in _HINTS.items())
        yield Horizontal(Static(Text.assemble(*hints), id="hints"), self._search, self._position, id="foot")

    def on_mount(self) -> None:
        self._open(self._run)
        self.set_interval(_POLL_SECONDS, self._follow)

    def _open(self, run: Run | None) -> None:
        if run:
            self._run, self._problem = run, ""
            runs, place = self._listing()
            self._place = f"{place + 1}/{len(runs)}" if len(runs) > 1 else ""
            self._take([])
            self._read()
            self.action_go(0 if self._outline.ended else -1)

    def _listing(self) -> tuple[list[Run], int]:
        """The runs as they are now, and the place of the open one."""
        runs = self._shelf.runs() or [self._run]
        return runs, next((place for place, run in enumerate(runs) if run.key == self._run.key), 0)

    def _read(self) -> bool:
        """Whether there is anything new. A file that is caught half-written keeps its last good version."""
        try:
            events = self._run.events()
        except TreadleError as error:
            self._problem = visible(well_formed(str(error)))
            return False
        if changed := events is not self._events:
            self._take(events)
        return changed

    def _take(self, events: list[Event]) -> None:
        self._events, self._outline = events, outline(events)
        self._pages = pages.paginate(self._outline)
        self._find_matches()

    def _find_matches(self) -> None:
        searched = enumerate(self._pages if self._query.terms else ())
        self._matches = [n for n, page in searched if pages.matches(page, self._query, self._reasoning)]

    def _follow(self) -> None:
        """Whoever is on the last page stays on the last page."""
        last = len(self._pages) - 1
        if self._read():
            if self._page >= last != len(self._pages) - 1:
                self.action_go(-1)
            else:
                self._draw()

    def _draw(self) -> None:
        self._page = max(min(self._page, len(self._pages) - 1), 0)
        name = (visible(self._run.name), "bold")
        facts = [pages.status_text(status(self._outline)), (f"  {' · '.join(totals(self._outline))}", "dim")]
        place = (self._place and f" {self._place}", "dim")
        self._heading.update(Text.assemble(name, place, "  ", *(facts if self._pages else ())))
        self._steps.show(len(self._pages), self._page)
        if self._pages:
            self._sheet.show(pages.render(self._pages[self._page], self._reasoning, self._query))
        else:
            self._sheet.show(Text(self._problem, "red") if self._problem else Text("Nothing has happened yet.", "dim"))
        self._position.update(Text("  ".join(filter(None, self._whereabouts()))))

    def _whereabouts(self) -> list[str]:
        found = f"{len(self._matches)} found" if self._matches else "not found"
        if self._page in self._matches:
            found = f"match {self._matches.index(self._page) + 1}/{len(self._matches)} (n N)"
        following = not self._outline.ended and self._page == len(self._pages) - 1
        step = f"step {self._pages[self._page][-1][0]}/{self._pages[-1][-1][0]}" if self._pages else ""
        return [found * bool(self._query.terms), "following" * following, step]

    def action_go(self, page: int) -> None:
        self._page = page if page >= 0 else len(self._pages) - 1
        self._draw()
        self._sheet.rewind()

    def action_step(self, by: int) -> None:
        if 0 <= self._page + by < len(self._pages):
            self.action_go(self._page + by)

    def on_rows_clicked(self, clicked: Rows.Clicked) -> None:
        self.action_go(clicked.row)

    def action_scroll(self, screens: float) -> None:
        self._sheet.scroll_relative(y=round(self._sheet.size.height * screens) or 1, animate=False)

    def action_next_run(self, by: int) -> None:
        runs, place = self._listing()
        if 0 <= place + by < len(runs):
            self._open(runs[place + by])

    def action_pick_run(self) -> None:
        self.push_screen(RunPicker(*self._listing()), self._open)

    def action_reload(self) -> None:
        runs, place = self._listing()
        page = self._page
        self._open(runs[place])
        self.action_go(page)

    def action_toggle_reasoning(self) -> None:
        self._reasoning = not self._reasoning
        self._find_matches()
        self._draw()

    def action_search(self) -> None:
        self.screen.add_class("searching")
        self._search.clear()
        self.screen.set_focus(self._search)

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        self._look_for(submitted.value)
        self.action_next_match(0)

    def action_end_search(self) -> None:
        self._look_for("")

    def _look_for(self, text: str) -> None:
        self.screen.remove_class("searching")
        self.screen.set_focus(None)
        self._query = Query(text)
        self._find_matches()
        self._draw()

    def action_next_match(self, by: int) -> None:
        """The nearest match in that direction, going round at the ends. With 0 this page counts."""
        if self._matches:
            self.action_go(min(self._matches, key=lambda n: (n - self._page - by) * (by or 1) % len(self._pages)))

    def action_show_json(self, whole: bool) -> None:
        data = indented(
            self._events if whole else [entry for _, entry in self._pages[self._page]] if self._pages else []
        )
        with self.suspend():
            if jless := shutil.which("jless"):
                subprocess.run([jless], input=data, check=False)
            else:
                click.echo_via_pager(visible(data.decode()))

"""A run as pages, one for each turn's start and one for each step, and how a page looks."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from treadle.core import events as e
from treadle.core.search import Query
from treadle.core.text import one_line, shorten, visible
from treadle.core.transcript import call_text
from treadle.formats.outline import Entry, Outline
from treadle.formats.sections import Block, Section, has_failed, numbered, section

Page = list[tuple[int, Entry]]

_COLOURS = {"system": "dim", "user": "blue", "step": "cyan", "note": "yellow", "done": "green", "stopped": "red"}
_MATCH = "reverse yellow"  # nothing else on a page is reversed
_LONGEST_BLOCK = 40_000  # characters; laying out more would hold up the keys
_SIGNS = {"command": "$", "call": "▸"}
_LEXERS = {"command": "bash", "diff": "diff"}


def paginate(whole: Outline) -> list[Page]:
    pages: list[Page] = []
    for step, entry in numbered(whole):
        if not pages or (
            isinstance(entry.event, e.ModelReply | e.TurnStarted)
            and not isinstance(_lead(pages[-1]).event, e.PromptSet)
        ):
            pages.append([])
        pages[-1].append((step, entry))
    return pages


def _lead(page: Page) -> Entry:
    return next((entry for _, entry in page if not isinstance(entry.event, e.PromptSet)), page[0][1])


def label(page: Page) -> Text:
    """One line for the list of steps."""
    entry = _lead(page)
    if isinstance(event := entry.event, e.ModelReply):
        failed = any(action.result and has_failed(action.result) for action in entry.actions)
        said = call_text(entry.actions[0].ran) if entry.actions else event.text
        number = Text(f"{page[-1][0]:>4} ", "red" if failed else "dim")
        return Text.assemble(number, visible(one_line(said, 80)))
    said = event.task if isinstance(event, e.TurnStarted) else section(0, entry).title
    return Text(f"   ❯ {visible(one_line(said, 80))}", f"bold {_COLOURS['user']}")


def status_text(status: str) -> Text:
    return Text(status, "green" if status in e.COMPLETED else "yellow" if status == "Unfinished" else "red")


def sections_of(page: Page, reasoning: bool) -> Iterator[Section]:
    """The system prompt comes last, so that a run opens on its task."""
    for step, entry in sorted(page, key=lambda item: isinstance(item[1].event, e.PromptSet)):
        part = section(step, entry)
        part.blocks[:] = [block for block in part.blocks if reasoning or block.kind != "reasoning"]
        yield part


def matches(page: Page, query: Query, reasoning: bool) -> bool:
    texts = (block.text for part in sections_of(page, reasoning) for block in part.blocks if block.kind != "image")
    return query.find("\n".join(texts)) is not None


def render(page: Page, reasoning: bool, query: Query) -> RenderableType:
    parts: list[RenderableType] = []
    for part in sections_of(page, reasoning):
        colour = _COLOURS[part.kind]
        parts.append(Text.assemble((f"● {part.title}", f"bold {colour}"), (f"  {part.note}", "dim")))
        for block in part.blocks:
            gap = int(block.kind != "output")
            parts.append(Padding(_block(block, query, part.kind == "system"), (gap, 0, 0, 2)))
        parts.append(Text())
    return Group(*parts)


def _block(block: Block, query: Query, dim: bool) -> RenderableType:
    shown = shorten(block.text, 80 if block.kind == "image" else _LONGEST_BLOCK)
    if block.kind in _LEXERS:
        text = Syntax("", _LEXERS[block.kind], theme="ansi_dark").highlight(shown)
        text.rstrip()
        text.no_wrap = False
    else:
        text = Text(shown, "dim italic" if block.kind == "reasoning" else "dim" * dim)
    if query.terms:
        text.highlight_words(query.terms, _MATCH, case_sensitive=False)
    text.overflow = "fold"
    if block.kind == "output":
        note = Text(block.note, "red" if block.failed else "dim")
        return _beside("└", "red" if block.failed else "dim", Group(*filter(None, [note, text])))
    return _beside(_SIGNS[block.kind], "bold cyan", text) if block.kind in _SIGNS else text


def _beside(sign: str, style: str, body: RenderableType) -> Table:
    grid = Table.grid(padding=(0, 1), expand=True)
    grid.add_column(width=1)
    grid.add_column(ratio=1)
    grid.add_row(Text(sign, style), body)
    return grid

"""A session as one page that runs no script and loads nothing."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markdown_it import MarkdownIt

from treadle.core.events import Event
from treadle.formats.outline import outline
from treadle.formats.sections import sections, status, totals

# Without the rules that can hide text or point elsewhere, a link stays as it was typed.
_HIDING_RULES = ["link", "image", "autolink", "reference", "entity"]
_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table").disable(_HIDING_RULES)


def to_html(events: Sequence[Event], session_name: str) -> str:
    whole = outline(events)
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    began = [f"{datetime.fromtimestamp(event.at, UTC):%Y-%m-%d %H:%M} UTC" for event in events[:1]]
    return template.render(
        name=session_name,
        status=status(whole),
        facts=[*began, *totals(whole)],
        sections=sections(whole),
        markdown=_MARKDOWN.render,
    )

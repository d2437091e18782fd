"""A session as Markdown. Nothing in it can close its own block, or become HTML or a remote image."""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt

from treadle.core.events import Event
from treadle.core.text import fence_for
from treadle.formats.outline import outline
from treadle.formats.sections import Block, sections, status, totals

_PARSER = MarkdownIt().enable("table")
_LANGUAGES = {"command": "bash", "diff": "diff"}


def to_markdown(events: Sequence[Event], session_name: str) -> str:
    whole = outline(events)
    parts = [f"# {_escaped(session_name)}", _escaped(" · ".join([status(whole), *totals(whole)]))]
    for section in sections(whole):
        parts += [f"{'###' if section.kind in ('step', 'note') else '##'} {section.title}", _aside(section.note)]
        for block in section.blocks:
            parts += [_body(block), _aside(block.note)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _escaped(line: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#~$]", r"\\\g<0>", line)


def _aside(note: str) -> str:
    return note and f"*{_escaped(note)}*"


def _body(block: Block) -> str:
    if block.kind == "image":
        return _aside("an image")
    if block.kind in ("prose", "reasoning"):
        label = "*Reasoning*\n\n" if block.kind == "reasoning" else ""
        quoted = "\n".join(f"> {line}".rstrip() for line in (label + block.text).split("\n"))
        if "![" not in quoted and not _has_html(quoted):
            return quoted
    fence = fence_for(block.text)
    return block.text and f"{fence}{_LANGUAGES.get(block.kind, 'text')}\n{block.text}\n{fence}"


def _has_html(text: str) -> bool:
    tokens = _PARSER.parse(text) if "<" in text else []
    return any(part.type.startswith("html") for token in tokens for part in (token, *(token.children or ())))

"""Markdown, rendered as it streams.

Each line is rendered once, when it ends, and a long one in pieces, so the cost is linear whatever the text.
Line breaks are kept, and HTML is text: `Vec<T>` must not vanish.
"""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import box
from rich.table import Table
from rich.text import Text

from treadle.core.text import visible
from treadle.frontends.terminal.layout import Highlighter, chop, clip, hang, rows_of, wrap

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#-]*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_OPENING = re.compile(
    r"(?P<quote>(?: {0,3}> ?)*)(?P<indent> *)(?:(?P<heading>#{1,6}) +|(?P<item>[-*+]|\d{1,9}[.)]) +)?"
)
_BEFORE_A_LITERAL_STAR = re.compile(r"[\w/)*]", re.ASCII)  # as in 2*3*4 and src/*.py
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}
_PIECE = 600  # characters of an unfinished line that may wait
_LONGEST_TABLE = 200


class MarkdownStream:
    """`feed` and `finish` return the rows that are final. `preview` gives the rest, as it looks so far."""

    def __init__(self) -> None:
        self._line = ""  # the part of the present line that is not rendered yet
        self._begun: _Prose | None = None  # the part that is, if it is a long one
        self._fence, self._fence_indent = "", 0
        self._code = Highlighter("text")
        self._table: list[str] = []
        self._has_rows = self._owes_gap = False

    def feed(self, text: str, width: int) -> list[Text]:
        rows: list[Text] = []
        for piece in re.findall(rf"\n|[^\n]{{1,{_PIECE}}}", visible(text.replace("\r", ""))):
            if piece == "\n":
                rows += self._end_line(width)
                continue
            self._line += piece
            if len(self._line) > _PIECE * (8 if self._fence or self._line.startswith("|") else 1):
                rows += self._spill(width)
        return rows

    def finish(self, width: int) -> list[Text]:
        return (self._end_line(width) if self._line or self._begun else []) + self._end_table(width)

    def preview(self, width: int) -> list[Text]:
        if self._fence:
            rows = self._code_rows(Text(self._line[self._fence_indent :]), width) if self._line.strip("` ") else []
        elif self._table:
            rows = [clip(Text(line, "dim"), width) for line in [*self._table[-8:], self._line] if line]
        elif self._begun or (self._line.strip() and not self._line.lstrip().startswith("```")):
            prose, source = (self._begun, self._line) if self._begun else _open(self._line)
            rows = prose.preview(source, width)
        else:
            rows = []
        return [Text()] * (self._owes_gap and bool(rows)) + rows

    def _end_line(self, width: int) -> list[Text]:
        line, self._line = self._line, ""
        if prose := self._begun:
            self._begun = None
            return self._spaced(prose.preview(line, width))
        if self._fence:
            return self._code_line(line, width)
        if line.lstrip().startswith("|"):
            self._table.append(line.strip())
            return self._end_table(width, goes_on=True) if len(self._table) > _LONGEST_TABLE else []
        rows = self._end_table(width)
        if fence := _FENCE.match(line):
            self._fence, self._fence_indent, self._code = fence[2], len(fence[1]), Highlighter(fence[3] or "text")
        elif not line.strip():
            self._owes_gap = self._has_rows
        else:
            rows += self._spaced([Text("─" * min(width, 40), "dim")] if _RULE.fullmatch(line) else _prose(line, width))
        return rows

    def _spill(self, width: int) -> list[Text]:
        """Make the start of a long line final."""
        if self._fence:
            *rows, last = chop(Text(self._line), width - 2)
            self._line = last.plain if rows else ""
            return self._spaced(hang(Text("  "), Text("  "), rows or [last]))
        rows = self._end_table(width)
        if not self._begun:
            self._begun, self._line = _open(self._line)
        cut = _safe_cut(self._line)
        head, self._line = self._line[:cut], self._line[cut:]
        return rows + self._spaced(self._begun.extend(head, width))

    def _code_line(self, line: str, width: int) -> list[Text]:
        indent, mark = len(line) - len(line.lstrip(" ")), line.strip()
        if mark.startswith(self._fence) and not mark.strip(self._fence[0]) and indent < self._fence_indent + 4:
            self._fence = ""
            return []
        return self._spaced(self._code_rows(self._code.colour(line[min(indent, self._fence_indent) :]), width))

    def _code_rows(self, line: Text, width: int) -> list[Text]:
        margin = Text(" " * min(self._fence_indent + 2, width // 2))
        return hang(margin, margin, chop(line, width - len(margin)))

    def _end_table(self, width: int, goes_on: bool = False) -> list[Text]:
        has_head = goes_on and not self._table[1].strip("|:- ")
        lines, self._table = self._table, self._table[:2] if has_head else []
        return self._spaced(_table(lines, width)) if lines else []

    def _spaced(self, rows: list[Text]) -> list[Text]:
        """Blank lines count once, and only between rows."""
        if rows:
            rows, self._owes_gap, self._has_rows = [Text()] * self._owes_gap + rows, False, True
        return rows


class _Prose:
    """One line of a paragraph, heading, quotation or list, with its margins."""

    def __init__(self, first: Text, later: Text, style: str) -> None:
        self._first, self._later, self._style = first, later, style
        self._last_row = Text()

    def preview(self, source: str, width: int) -> list[Text]:
        return self._in_margins(self._wrap(source, width), width)

    def extend(self, source: str, width: int) -> list[Text]:
        """The rows that are full. The last one waits for what follows."""
        *full, last = self._wrap(source, width)
        rows = self._in_margins(full, width)
        self._last_row = last if len(last) <= _PIECE else last[:_PIECE]  # only marks of no width can be so many
        self._first = self._later if full else self._first
        return rows

    def _wrap(self, source: str, width: int) -> list[Text]:
        text = _inline(_PARSER.parseInline(source)[0].children or [])
        text.stylize(self._style)
        return wrap(Text.assemble(self._last_row, text), width - min(len(self._later), width // 2))

    def _in_margins(self, rows: list[Text], width: int) -> list[Text]:
        return hang(self._first[-(width // 2) :], self._later[-(width // 2) :], rows)


def _open(line: str) -> tuple[_Prose, str]:
    """What kind of line it is, and its text without the marks that say so."""
    found = _OPENING.match(line)
    assert found, "every part is optional"
    margin = Text("│ " * found["quote"].count(">") + found["indent"], "dim")
    bullet = re.sub(r"[-*+]", "•", f"{found['item']} ") if found["item"] else ""
    first, later = Text.assemble(margin, (bullet, "dim")), Text.assemble(margin, " " * len(bullet))
    return _Prose(first, later, "bold" if found["heading"] else ""), line[found.end() :]


def _prose(line: str, width: int) -> list[Text]:
    prose, source = _open(line)
    return prose.preview(source, width)


def _safe_cut(source: str) -> int:
    """The last space with no mark open before it, or failing that the end."""
    for space in reversed([found.start() for found in re.finditer(" ", source)][-60:]):
        head = source[:space]
        is_open = any(head.count(mark) % 2 for mark in ("`", "**", "*")) or head.count("[") > head.count("]")
        if space > len(source) // 2 and not is_open:
            return space
    return len(source)


def _inline(tokens: Sequence[Token]) -> Text:
    """A link shows its address, since its words may say anything."""
    text, opened = Text(), list[tuple[Token, int | None]]()
    for token in tokens:
        if token.markup == "__":  # far more often Python's than an emphasis
            text.append("__")
            continue
        if token.nesting > 0:
            is_literal = token.markup[:1] == "*" and bool(_BEFORE_A_LITERAL_STAR.match(text.plain[-1:]))
            text.append(token.markup * is_literal)
            opened.append((token, None if is_literal else len(text)))
            continue
        if token.nesting < 0:
            token, start = opened.pop()
            if start is None:
                text.append(token.markup)
                continue
            text.stylize(_STYLES[token.tag], start)
        else:
            start = len(text)
            text.append(visible(token.content), "cyan" if token.type == "code_inline" else None)
        if (address := token.attrs.get("href") or token.attrs.get("src")) and address != text.plain[start:]:
            text.append(f" ({visible(str(address))})", "dim")
    return text


def _table(lines: list[str], width: int) -> list[Text]:
    """Lines that are no table after all, or one whose columns cannot fit, stay as they were written."""
    tokens = _PARSER.parse("\n".join(lines))
    cells = [_inline(token.children or []) for token in tokens if token.type == "inline"]
    heads = [token for token in tokens if token.type == "th_open"]
    if not heads or tokens[0].type != "table_open" or len(heads) * 7 > width:
        return [row for line in lines for row in _prose(line, width)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for head, cell in zip(heads, cells, strict=False):
        table.add_column(cell, justify="right" if "right" in str(head.attrs) else "left", overflow="fold")
    for start in range(len(heads), len(cells), len(heads)):
        table.add_row(*cells[start : start + len(heads)])
    return rows_of(table, width)

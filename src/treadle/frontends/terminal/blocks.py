"""How calls, output, files and patches look. Nothing in them can drive the terminal."""

import re
from collections.abc import Sequence

import msgspec
from rich.text import Text

from treadle.core.events import ToolCall
from treadle.core.text import counted, visible
from treadle.core.transcript import command_of
from treadle.frontends.terminal.layout import Highlighter, chop, chop_before_spaces, clip, hang, wrap
from treadle.workspace.checkpoints import Change

_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")
_KINDS = {"added": "green", "modified": "yellow", "deleted": "red"}
_MOST_FILES = 12


def note(text: str, width: int, style: str = "dim", mark: str = "") -> list[Text]:
    return hang(Text(mark, style), Text(" " * len(mark)), wrap(Text(visible(text), style), width - len(mark)))


def said(text: str, width: int) -> list[Text]:
    """The user's own words."""
    rows = wrap(Text(visible(text[:4000]), "bold"), width - 2)
    rows = rows if len(rows) <= 12 else [*rows[:10], clip(Text(f"… {len(text):,} characters in all", "dim"), width - 2)]
    return hang(Text("› ", "bold cyan"), Text("  "), rows)


def call_rows(call: ToolCall, width: int, most_lines: int | None = None) -> list[Text]:
    """Exactly what runs: every unprintable character is spelled out, and a row that only continues is marked."""
    command = command_of(call)
    source = f"{call.name} {msgspec.json.encode(call.arguments).decode()}" if command is None else command
    lines, highlighter = source.split("\n"), Highlighter("text" if command is None else "bash")
    rows: list[Text] = []
    for line in lines[:most_lines]:
        mark = "  " if rows else "• " if command is None else "$ "
        pieces = chop_before_spaces(highlighter.colour(_spelled_out(line)), width - 2)
        if most_lines and len(pieces) > most_lines:
            pieces[most_lines - 1 :] = [Text("…", "dim")]
        rows += hang(Text(mark, "bold yellow"), Text("↪ ", "dim"), pieces)
    if most_lines and len(lines) > most_lines:
        rows.append(Text(f"  … {counted(len(lines) - most_lines, 'more line')}", "dim"))
    return rows


def _spelled_out(line: str) -> str:
    return "".join(c if c.isprintable() or c == "\t" else c.encode("unicode_escape").decode() for c in line)


class Printed:
    """The two ends of a command's output, however much there is."""

    _KEPT = 20_000

    def __init__(self, text: str = "") -> None:
        self._head, self._tail, self._breaks = "", "", 0
        self.add(text)

    def add(self, text: str) -> None:
        self._head += text[: self._KEPT - len(self._head)]
        self._tail = (self._tail + text)[-self._KEPT :]
        self._breaks += text.count("\n")

    def __bool__(self) -> bool:
        return bool(self._tail.strip())

    def latest(self, lines: int, width: int) -> list[Text]:
        return _in_gutter([clip(_as_shown(line), width - 4) for line in self._last(lines)])

    def folded(self, first: int, last: int, width: int) -> list[Text]:
        """A line a row, unless there are so few that they can be wrapped."""
        total = self._breaks + (not self._tail.endswith("\n"))
        if total <= first + last + 1 and len(self._head) < self._KEPT:
            lines = self._last(total)
            rows = [row for line in lines for row in chop(_as_shown(line), width - 4)]
            return _in_gutter(rows) if len(rows) <= 2 * (first + last) else self.latest(total, width)
        start = self._head.split("\n", first)[: min(first, total - 1)]
        end = self._last(min(last, total - len(start)))
        hidden = total - len(start) - len(end)
        gap = Text(f"… {counted(hidden, 'more line') if hidden else 'more'} (/output)", "italic")
        rows = [*map(_as_shown, start), gap, *map(_as_shown, end)]
        return _in_gutter([clip(row, width - 4) for row in rows])

    def _last(self, lines: int) -> list[str]:
        return self._tail.removesuffix("\n").rsplit("\n", lines)[-lines:] if self else []


def whole_output(text: str, width: int) -> list[Text]:
    return _in_gutter([row for line in text.rstrip("\n").split("\n") for row in chop(_as_shown(line), width - 4)])


def _as_shown(line: str) -> Text:
    """Without colours, and of a progress bar only its last state."""
    return Text(visible(_COLOUR_CODE.sub("", line).rstrip("\r").rpartition("\r")[2]))


def _in_gutter(rows: list[Text]) -> list[Text]:
    return [Text.assemble("  │ ", row, style="dim") for row in rows]


def changed_files(changes: Sequence[Change], width: int) -> list[Text]:
    rows = note(f"{counted(len(changes), 'file')} changed · /diff · /undo", width)
    for change in changes[:_MOST_FILES]:
        row = Text.assemble((f"  {change.kind:8} ", _KINDS[change.kind]), _spelled_out(change.path))
        row.append(f" +{change.added}" * bool(change.added), "green")
        row.append(f" -{change.removed}" * bool(change.removed), "red")
        rows += wrap(row, width)
    return rows + (note(f"  … and {len(changes) - _MOST_FILES:,} more", width) if changes[_MOST_FILES:] else [])


def patch(text: str, width: int) -> list[Text]:
    rows: list[Text] = []
    in_header = False
    for line in visible(text).splitlines():
        in_header = line.startswith("diff --git") or (in_header and not line.startswith("@@"))
        if not (in_header and line.startswith(("index ", "--- ", "+++ "))):
            style = "bold" if in_header else {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], "")
            rows += chop(Text(line, style), width)
    return rows


def columns(pairs: Sequence[tuple[str, str]], width: int) -> list[Text]:
    """Names and what they mean: side by side, or in a narrow window one below the other."""
    names = [Text(visible(name), "cyan") for name, _ in pairs]
    indent = max(name.cell_len for name in names) + 2
    rows: list[Text] = []
    for name, (_, meaning) in zip(names, pairs, strict=True):
        if indent + 20 > width:
            rows += wrap(name, width) + note(meaning, width, "", "  ")
        else:
            name.truncate(indent, pad=True)
            rows += hang(name, Text(" " * indent), note(meaning, width - indent, ""))
    return rows

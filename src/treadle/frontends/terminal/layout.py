"""Text into rows that fit the window. Colours are the terminal's own sixteen, so they suit any theme."""

import re
from functools import lru_cache
from itertools import accumulate

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String, is_token_subtype
from pygments.util import ClassNotFound
from rich.cells import chop_cells
from rich.console import Console, RenderableType
from rich.style import Style
from rich.syntax import ANSISyntaxTheme
from rich.text import Text

_CONSOLE = Console(force_terminal=True, color_system="standard", legacy_windows=False)
_COLOURS = {
    Comment: "dim",
    Keyword: "magenta",
    Operator.Word: "magenta",
    String: "green",
    Number: "cyan",
    Name.Builtin: "cyan",
    Name.Variable: "cyan",
    Name.Function: "blue",
    Name.Class: "blue",
    Name.Tag: "blue",
    Generic.Inserted: "green",
    Generic.Deleted: "red",
    Generic.Subheading: "cyan",
}
_THEME = ANSISyntaxTheme({token: Style.parse(colour) for token, colour in _COLOURS.items()})
_LONGEST_HIGHLIGHTED = 1000  # a line; some lexers are quadratic
_LONGEST_CONTEXT = 2000


def to_ansi(row: Text) -> str:
    row = Text.assemble(row)  # a copy, whose own style is a span like any other
    row.rstrip()
    pieces = ((text, style or Style.null()) for text, style, _ in row.render(_CONSOLE))
    return "".join((style.without_color if _CONSOLE.no_color else style).render(text) for text, style in pieces)


def wrap(text: Text, width: int) -> list[Text]:
    """Break between words."""
    return list(text.wrap(_CONSOLE, max(width, 2), tab_size=4))


def chop(line: Text, width: int) -> list[Text]:
    """Break at the edge, and lose no space."""
    line.expand_tabs(4)
    return list(line.divide(accumulate(map(len, chop_cells(line.plain, max(width, 2))[:-1]))))


def chop_before_spaces(line: Text, width: int) -> list[Text]:
    """Keep words such as `&&` whole. The space starts the next row, where it can be seen."""
    line.expand_tabs(4)
    plain, cuts = line.plain, [0]
    while cuts[-1] < len(plain):
        ahead = plain[cuts[-1] : cuts[-1] + 2 * width]
        fits = len(next(filter(None, chop_cells(ahead, width)), ahead))  # marks of no width make no piece
        gaps = [gap.start() for gap in re.finditer(" +", ahead) if fits // 2 < gap.start() <= fits < len(ahead)]
        cuts.append(cuts[-1] + max(gaps, default=fits))
    return list(line.divide(cuts[1:-1]))


def clip(line: Text, width: int) -> Text:
    line.expand_tabs(4)
    line.truncate(width, overflow="ellipsis")
    return line


def hang(first: Text, later: Text, rows: list[Text]) -> list[Text]:
    """The rows behind a margin, of which the first has its own."""
    return [Text.assemble(later if number else first, row) for number, row in enumerate(rows)]


def rows_of(renderable: RenderableType, width: int) -> list[Text]:
    lines = _CONSOLE.render_lines(renderable, _CONSOLE.options.update_width(width), pad=False)
    return [Text.assemble(*((part.text, part.style or "") for part in line)) for line in lines]


class Highlighter:
    """Colours code a line at a time. It looks back only to the start of a string or comment that is still open."""

    def __init__(self, language: str) -> None:
        self._lexer, self._context = _lexer(language), ""

    def colour(self, line: str) -> Text:
        text, source, is_open = Text(line), f"{self._context}{line}\n", False
        if self._lexer and len(line) <= _LONGEST_HIGHLIGHTED:
            end = -len(self._context)
            for _, token, value in self._lexer.get_tokens_unprocessed(source):
                start, end = end, end + len(value)
                if end > 0 and (style := _THEME.get_style_for_token(token)):
                    text.stylize(style, max(start, 0), end)
                is_open = is_token_subtype(token, String) or is_token_subtype(token, Comment.Multiline)
        if is_open:  # of a long one, the opening line is what matters
            self._context = source if len(source) <= _LONGEST_CONTEXT else source[: source.index("\n") + 1]
        else:
            self._context = ""
        return text


@lru_cache(64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None

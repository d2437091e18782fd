import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.core.events import ToolCall
from treadle.core.text import visible
from treadle.frontends.terminal import blocks
from treadle.frontends.terminal.layout import to_ansi
from treadle.frontends.terminal.markdown import MarkdownStream
from treadle.frontends.terminal.mentions import attach

PARTS = [
    *"\n\n\n *_`|>#-[]()!<&\\\t\r~1.宽é\u0301\x1b\u202e",
    "```",
    "**",
    "__",
    "|-|-|\n",
    "| a | b |\n",
    "word ",
    "x" * 700,
]
texts = st.lists(st.sampled_from(PARTS), max_size=60).map("".join)
widths = st.integers(10, 120)


def render(text, width=60, step=5):
    stream, rows = MarkdownStream(), []
    for start in range(0, len(text), step):
        rows += stream.feed(text[start : start + step], width)
    return rows + stream.finish(width)


def plain(text, **options):
    return [row.plain.rstrip() for row in render(text, **options)]


def assert_safe(rows, width):
    for row in rows:
        assert row.cell_len <= width
        assert re.sub(r"\x1b\[[\d;]*m", "", to_ansi(row)) == visible(row.plain).rstrip()
        assert "\n" not in row.plain and "\t" not in row.plain


@given(texts, widths, st.integers(20, 200))
def test_any_markdown_fits_the_window_and_is_harmless(text, width, step):
    stream = MarkdownStream()
    for start in range(0, len(text), step):
        assert_safe(stream.feed(text[start : start + step], width) + stream.preview(width), width)
    assert_safe(stream.finish(width), width)


@given(texts, widths)
def test_any_command_or_output_fits_the_window_and_is_harmless(text, width):
    printed, call = blocks.Printed(text), ToolCall("bash", {"command": text})
    assert_safe(printed.folded(2, 4, width) + printed.latest(6, width) + blocks.whole_output(text, width), width)
    assert_safe(blocks.call_rows(call, width) + blocks.call_rows(call, width, 8) + blocks.said(text, width), width)


@given(st.text(st.sampled_from([*"ab $'\"#\\;\n宽\u0301"]), max_size=200), widths)
def test_a_command_can_be_read_back_from_its_rows(command, width):
    rows = [row.plain for row in blocks.call_rows(ToolCall("bash", {"command": command}), width)]
    assert "".join(("" if row[0] in "$↪" else "\n") + row[2:] for row in rows) == command


@given(st.text(st.sampled_from('@"~/. \0a宽'), max_size=30))
def test_a_mention_of_no_file_changes_nothing(tmp_path_factory, text):
    assert attach(text, tmp_path_factory.getbasetemp() / "missing").task == text


def test_a_huge_paragraph_is_wrapped_as_if_it_had_come_whole():
    assert plain("some **bold text** and `a b` too " * 400) == plain(("some bold text and a b too " * 400), step=10**6)
    assert min(map(len, plain("some **bold text** and `a b` too " * 400)[:-1])) > 50


@pytest.mark.parametrize(
    "text",
    ["word " * 8000, "x" * 40_000, "```python\n" + "x = 1\n" * 3000, "```\n" + "x" * 40_000, "- item\n" * 3000,
     "|a|b|\n|-|-|\n" + "|1|2|\n" * 1000, "`" + "word " * 8000],
    ids=["paragraph", "word", "code", "line of code", "list", "table", "open mark"],
)  # fmt: skip
def test_little_stays_unfinished_however_long_a_block_is(text):
    stream = MarkdownStream()
    final = stream.feed(text, 80)
    assert len(stream.preview(80)) < 70
    assert len(stream.finish(80)) < len(final) / 3


def test_tables_lists_and_quotations():
    text = "| Name | N |\n|---|--:|\n| `a` | 10 |\n\n\n1. one two three four\n   - inner\n> quoted\n---"
    assert plain(text, width=18) == [
        "Name    N", "─────────", "a      10", "", "1. one two three", "   four", "   • inner", "│ quoted", "─" * 18
    ]  # fmt: skip


def test_names_from_code_keep_their_marks():
    assert plain("See __init__.py, a_b_c and Vec<T>.") == ["See __init__.py, a_b_c and Vec<T>."]


def test_the_stars_of_products_and_patterns_are_no_emphasis():
    literal = "2*3*4, a**b**c, (x)*y*z, src/*.py or tests/*.py"
    assert plain(f"{literal}; *a* (**b**) 是**重点**", width=80) == [f"{literal}; a (b) 是重点"]


def test_a_long_command_breaks_before_a_space():
    rows = blocks.call_rows(ToolCall("bash", {"command": "make everything && rm -r /tmp/abc /x"}), 19)
    assert [row.plain for row in rows] == ["$ make everything", "↪  && rm -r", "↪  /tmp/abc /x"]


def test_code_is_left_as_it_is_and_a_string_may_span_lines():
    rows = render('````python\n"""\nif **x**\n```\n"""\nif x\n````\nafter')
    assert [row.plain for row in rows] == ['  """', "  if **x**", "  ```", '  """', "  if x", "after"]
    assert "\x1b[32mif" in to_ansi(rows[1]) and "\x1b[35mif" in to_ansi(rows[4])

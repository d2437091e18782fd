"""Small operations on text that nobody vouches for."""

import re

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]")


def well_formed(text: str) -> str:
    """Join the halves of surrogate pairs and replace lone ones, which no encoder or service accepts."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def visible(text: str) -> str:
    """Spell out the control and direction characters by which text could drive a terminal or hide itself."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shorten(text: str, limit: int) -> str:
    """Keep `limit` characters, from the head and the tail, and say how many were left out."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 0)
    return with_gap(text[:half], len(text) - 2 * half, text[len(text) - half :])


def with_gap(head: str, left_out: int, tail: str) -> str:
    return f"{head}\n[{left_out:,} characters left out]\n{tail}"


def one_line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def fence_for(text: str, least: int = 3) -> str:
    """Backticks for Markdown, more than any run of them in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def suggest(word: str, known: list[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, known, 1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known) or '(none)'}."

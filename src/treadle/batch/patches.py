"""Patches as bytes, and what it takes to carry one in JSON without breaking it."""

import re
import zlib
from base64 import b85decode
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby

from treadle.core.secrets import Secrets

_HEADER = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_PAYLOAD = re.compile(rb"^(?:literal|delta) \d+\n((?:.+\n)+)", re.MULTILINE)
_DAMAGED = re.compile("\ufffd|\0|^Binary files .* differ$".encode(), re.MULTILINE)


def sections(patch: bytes) -> list[bytes]:
    """One for each file, after any text that comes first. Joined, they are the patch."""
    parts = filter(None, _HEADER.split(patch))
    return [b"".join(same) for _, same in groupby(parts, _heading)]  # a file that became a link has two


def _heading(section: bytes) -> bytes:
    return section.partition(b"\n")[0]


def file_of(section: bytes) -> str:
    return _heading(section).rpartition(b" b/")[2].decode(errors="replace")


def is_text(patch: bytes) -> bool:
    return b"\0" not in patch and patch.decode(errors="ignore").encode() == patch


def as_text(patch: bytes, in_binary: Callable[[], bytes]) -> bytes:
    """A file whose hunks are not UTF-8 gets its part of `in_binary`, which is the same patch in binary hunks."""
    if is_text(patch):
        return patch
    return _swapped(patch, in_binary(), lambda section: not is_text(section))


def repaired(submission: bytes, exact: bytes) -> bytes:
    """A file whose bytes did not survive the shell's output gets its part of the exact patch."""
    return _swapped(submission, exact, lambda section: bool(_DAMAGED.search(section)))


def _swapped(patch: bytes, other: bytes, is_unfit: Callable[[bytes], bool]) -> bytes:
    spares = {_heading(section): section for section in sections(other)}
    return b"".join(spares.get(_heading(part), part) if is_unfit(part) else part for part in sections(patch))


def without_keys(patch: bytes, secrets: Secrets) -> tuple[bytes, list[str]]:
    """Keys in text are masked. A binary file that holds one is left out, and named."""
    keys = [value.encode() for value in secrets.values]
    kept, left_out = [], []
    for section in sections(patch):
        if keys and any(key in content for content in _binary_contents(section) for key in keys):
            left_out.append(file_of(section))
        else:
            kept.append(section)
    return secrets.redact(b"".join(kept).decode(errors="surrogateescape")).encode(errors="surrogateescape"), left_out


def _binary_contents(section: bytes) -> list[bytes]:
    """Each line of a binary hunk is a letter for its length, then base85 of the deflated content."""
    contents = []
    for payload in _PAYLOAD.findall(section):
        with suppress(ValueError, zlib.error):
            contents.append(zlib.decompress(b"".join(b85decode(line[1:]) for line in payload.splitlines())))
    return contents

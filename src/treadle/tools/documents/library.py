"""A folder of documents: which files count, and how one is cut into passages."""

import os
import posixpath
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.core.search import fold
from treadle.core.text import one_line, well_formed
from treadle.stamps import outdated, stamp
from treadle.tools.base import ToolError

PAGE = 8_000  # characters
SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".rst", ".adoc", ".org", ".tex", ".html", ".htm", ".csv", ".tsv")
_LARGEST_DOCUMENT = 50 * 2**20
_LONGEST_PASSAGE = 1_200
_FENCE_OR_HEADING = re.compile(r"^(?: {0,3}(```|~~~)|#{1,6}[ \t]+(.*))", re.MULTILINE)


class Passage(NamedTuple):
    name: str
    page: int
    heading: str
    text: str


class Library:
    """A document's name is its path from the folder, with forward slashes."""

    def __init__(self, folder: Path) -> None:
        self.root = os.path.join(os.path.realpath(folder), "")

    def stamps(self) -> dict[str, int]:
        """Of every document, and of every folder, whose name is empty or ends in a slash."""
        now, found, folders = time.time_ns(), {}, [""]
        for folder in folders:
            with suppress(OSError):
                found[folder] = stamp(os.stat(self.root + folder), now)
                for entry in list(os.scandir(self.root + folder)):
                    name = folder + entry.name
                    if entry.name.startswith(".") or name != well_formed(name):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(name + "/")
                    elif is_document(name) and (not entry.is_symlink() or self._holds(name)):
                        with suppress(OSError):
                            found[name] = stamp(entry.stat(), now)
        return found

    def is_unchanged(self, stamps: dict[str, int]) -> bool:
        """Quicker than taking them anew: a folder's own stamp tells whether anything was added to it."""
        return bool(stamps) and not outdated(self.root, stamps, os.stat)

    def find(self, name: str) -> str:
        """The document that is meant. Its folder and its suffix may be left out if that leaves no doubt."""
        name = posixpath.normpath(name.strip().replace("\\", "/"))
        if self._holds(name):
            return name
        names, wanted = [known for known in self.stamps() if is_document(known)], "/" + fold(name)
        near = [known for known in names if any(f"/{fold(form)}".endswith(wanted) for form in (known, _stem(known)))]
        if len(near) == 1:
            return near[0]
        hint = f"Choose from: {', '.join(sorted(near)[:10])}." if near else "Take the name from search_docs."
        raise ToolError(f"There is no document named {name!r} in the documents' folder. {hint}")

    def read(self, name: str) -> str:
        if not self._holds(name):
            raise ToolError(f"{name} is not a document.")
        try:
            if os.path.getsize(self.root + name) > _LARGEST_DOCUMENT:
                raise ToolError(f"{name} is larger than {_LARGEST_DOCUMENT // 2**20} MB. Split it.")
            with open(self.root + name, encoding="utf-8-sig", errors="replace") as file:
                return file.read()
        except OSError as error:
            raise ToolError(f"{name} cannot be read: {error.strerror}.") from error

    def _holds(self, name: str) -> bool:
        """With every link resolved, it is a file of text inside the folder, and not a hidden one."""
        try:
            real = os.path.realpath(self.root + name)
            inside = real.startswith(self.root) and f"{os.sep}." not in real[len(self.root) - 1 :]
            return inside and is_document(real) and stat.S_ISREG(os.stat(real).st_mode)
        except (OSError, ValueError):
            return False


def is_document(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def passages(name: str, text: str) -> Iterator[Passage]:
    """Pieces that end at a heading, or else at the best break that there is: a paragraph, a line, a sentence."""
    for heading, start, end in _sections(text):
        while start < end:
            stop = end if end - start <= _LONGEST_PASSAGE else _best_break(text, start)
            if piece := text[start:stop].strip():
                yield Passage(name, start // PAGE + 1, heading, piece)
            start = stop


def _sections(text: str) -> Iterator[tuple[str, int, int]]:
    """A heading with nothing under it, such as a title, stays with the section that follows."""
    heading, start, body, fence = "", 0, 0, ""
    for found in _FENCE_OR_HEADING.finditer(text):
        if found[1]:
            fence = "" if fence == found[1] else fence or found[1]
        elif not fence:
            if text[body : found.start()].strip():
                yield heading, start, found.start()
                heading, start = "", found.start()
            heading, body = one_line(f"{heading} > {found[2]}" if heading else found[2], 200), found.end()
    yield heading, start, len(text)


def _best_break(text: str, start: int) -> int:
    limit = start + _LONGEST_PASSAGE
    for mark in ("\n\n", "\n", "。", ". ", "，", " "):
        if (position := text.rfind(mark, start + _LONGEST_PASSAGE // 3, limit)) >= 0:
            return position + len(mark)
    return limit

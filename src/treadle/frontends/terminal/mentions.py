"""`@path` in a message: completing it, and attaching the file."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from treadle.core.text import visible

_MENTION = re.compile(r'(?<![!-\'*-Z^-z])@(?:"([^"\n]+)"|([^\s，。；：！？、）]+))')  # not the @ of an address
_BEGUN = re.compile(r'(?<![!-\'*-Z^-z])@(?:"([^"\n]*)|([^\s"]*))\Z')
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_MOST_BYTES = 60_000  # for all files together: the user's messages outlive every compaction
_MOST_CHOICES = 200


class Message(Struct):
    task: str
    images: list[Path] = []
    notes: list[str] = []  # what became of each file, for the user


def attach(text: str, folder: Path) -> Message:
    """Images go with the message and text is added to it. What is too large or is neither stays a name."""
    message, room = Message(text), _MOST_BYTES
    for name, path in _files(text, folder).items():
        if path.suffix.lower() in _IMAGES:
            message.images.append(path)
            message.notes.append(f"Attached {name}")
            continue
        try:
            with path.open("rb") as file:
                data = file.read(room + 1)
            if len(data) > room:
                raise ValueError("it is too long")
            content = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
            if "\0" in content or "\ufffd" in content:
                raise ValueError("it is not UTF-8 text")
        except (OSError, ValueError) as error:
            message.notes.append(f"The model gets only the name of {name}: {getattr(error, 'strerror', error)}.")
        else:
            room -= len(data)
            message.task += f'\n\n<file path="{name}">\n{content.removesuffix(chr(10))}\n</file>'
            message.notes.append(f"Attached {name}")
    return message


def _files(text: str, folder: Path) -> dict[str, Path]:
    files = {}
    for quoted, bare in _MENTION.findall(text):
        for name in [quoted] if quoted else [bare, bare.rstrip(".,;:!?)]'\"")]:
            with suppress(ValueError):  # no file can have such a name
                if os.path.isfile(path := folder / os.path.expanduser(name)):
                    files[name] = path
                    break
    return files


class Completions(Completer):
    """Slash commands, session names and paths."""

    def __init__(self, commands: Mapping[str, str], sessions: Callable[[], list[str]], folder: Callable[[], Path]):
        self._commands, self._sessions, self._folder = commands, sessions, folder

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor
        if re.fullmatch(r"/\w*", before):
            for name, summary in self._commands.items():
                if name.startswith(before):
                    yield Completion(name, -len(before), display_meta=summary)
        elif before.startswith("/switch "):
            begun = before.removeprefix("/switch ")
            yield from (Completion(name, -len(begun)) for name in self._sessions() if name.startswith(begun))
        elif found := _BEGUN.search(before[-1000:]):
            for path, name in self._paths(found[1] or found[2] or "")[:_MOST_CHOICES]:
                closing_quote = "" if path.endswith("/") else '"'
                yield Completion(f'@"{path}{closing_quote}' if " " in path else f"@{path}", -len(found[0]), name)

    def _paths(self, begun: str) -> list[tuple[str, str]]:
        """Names that start with what is typed, then those that hold it. Hidden ones only after a dot."""
        parent, slash, part = begun.rpartition("/")
        names: list[str] = []
        with suppress(OSError, ValueError), os.scandir(self._folder() / os.path.expanduser(parent + slash)) as entries:
            names = [entry.name + "/" * entry.is_dir() for entry in entries if part.lower() in entry.name.lower()]
        names.sort(key=lambda name: (not name.startswith(part), name.lower()))
        shown = (name for name in names if part.startswith(".") or not name.startswith("."))
        return [(parent + slash + name, visible(name)) for name in shown]

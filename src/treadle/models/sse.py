"""Cuts a response's body into the payloads that it carries."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator

_FIELDS = (b":", b"data:", b"event:", b"id:", b"retry:")


def payloads(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event, or else the whole body. Content types are too often wrong to go by."""
    lines = _lines(chunks)
    data: list[bytes] = []
    first = next((text for line in lines if (text := line.removeprefix(BOM_UTF8).strip())), b"")
    if not first.startswith(_FIELDS):
        yield b"\n".join([first, *lines])
        return
    line: bytes | None = first
    while line is not None:
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif line.startswith(b"{"):  # an error that was written into the stream with no framing
            data.append(line)
        elif not line and data:
            yield b"\n".join(data)
            data = []
        line = next(lines, None)
    if data:
        yield b"\n".join(data)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unfinished: list[bytes] = []
    after_return = False
    for chunk in chunks:
        lines = chunk.removeprefix(b"\n" if after_return else b"").splitlines(keepends=True)
        after_return = chunk.endswith(b"\r")
        for line in lines:
            unfinished.append(line)
            if line.endswith((b"\n", b"\r")):
                yield b"".join(unfinished).rstrip(b"\r\n")
                unfinished.clear()
    if unfinished:
        yield b"".join(unfinished)

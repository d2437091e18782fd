"""Reads a file that nobody vouches for into events that every view can show and the journal can store."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from treadle.core import events as e
from treadle.core.errors import ConfigError
from treadle.core.secrets import Secrets
from treadle.core.text import one_line, visible
from treadle.formats.mini import from_trajectory
from treadle.formats.mini_schema import Trajectory
from treadle.formats.outline import reply_in

_LARGEST_FILE = 1 << 30
_DEEPEST = 64
_MOST_CALLS = 1000
_LAST_MOMENT = 32e9  # about the year 3000, past which some platforms have no dates
_LARGEST_AMOUNT = 1e15
_DECODER = msgspec.json.Decoder(e.Event)


def unreadable(path: Path, place: str, problem: object) -> ConfigError:
    where = f"{path}, {place}" if place else path
    return ConfigError(
        visible(f"Cannot read {where}: {one_line(str(problem), 300).rstrip('.')}. ")
        + "It must be a trajectory of treadle or mini-swe-agent, or an export with --format jsonl."
    )


@contextmanager
def _reading(path: Path, place: str = "") -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise unreadable(path, place, "it is nested too deeply") from None
    except OSError as error:
        raise unreadable(path, place, error.strerror) from error
    except (ValueError, msgspec.DecodeError) as error:
        raise unreadable(path, place, error) from error


def read_file(path: Path) -> list[tuple[str, e.Event]]:
    """Each event with its place in the file."""
    placed = []
    with _reading(path):
        for place, event in _events(path):
            with _reading(path, place):
                placed.append((place, _checked(event)))
    return placed


def _events(path: Path) -> Iterator[tuple[str, e.Event]]:
    """The format is told from the content."""
    if path.stat().st_size > _LARGEST_FILE or not (path.is_file() or path.is_fifo()):
        raise ValueError("it is not a file of at most 1 GiB")
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data))
    # Python's own parser, since it accepts the NaN and the lone surrogates that it writes for mini.
    first, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    if isinstance(first, dict) and "type" in first:
        return _event_lines(path, text)
    if text[end:].strip():
        raise ValueError("it holds more than one JSON value, and they are not events")
    return from_trajectory(msgspec.convert({"messages": first} if isinstance(first, list) else first, Trajectory))


def _event_lines(path: Path, text: str) -> Iterator[tuple[str, e.Event]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            with _reading(path, f"line {number}"):
                item = msgspec.convert(json.loads(line), e.Event | e.Live)
            if not isinstance(item, e.Live):
                yield f"line {number}", item


def _checked(event: e.Event) -> e.Event:
    """The event as it would come back from the journal."""
    if not 0 <= event.at < _LAST_MOMENT:
        raise ValueError(f"{event.at} is not a time in seconds since 1970")
    free_form: list[e.Json] = [tool.parameters for tool in event.tools] if isinstance(event, e.PromptSet) else []
    if isinstance(event, e.ToolStarted):
        free_form = [event.call.arguments]
    if reply := reply_in(event):
        free_form = [call.arguments for call in reply.calls]
        if len(reply.calls) > _MOST_CALLS:
            raise ValueError(f"a reply has more than {_MOST_CALLS:,} calls")
        if not all(0 <= n < _LARGEST_AMOUNT for n in (reply.cost or 0, *msgspec.structs.astuple(reply.usage))):
            raise ValueError("a cost or a count of tokens is out of range")
    _check_depth(free_form, _DEEPEST)
    try:
        data = msgspec.json.encode(event)
    except UnicodeEncodeError:
        data = msgspec.json.encode(Secrets().clean(msgspec.to_builtins(event)))
    checked: e.Event = _DECODER.decode(data)
    return checked


def _check_depth(data: object, levels: int) -> None:
    if isinstance(data, dict | list):
        if levels < 0:
            raise RecursionError
        for part in data.values() if isinstance(data, dict) else data:
            _check_depth(part, levels - 1)

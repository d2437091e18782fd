"""The export formats, by name. Each is imported only when it is asked for."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from treadle.core.events import Configured, Event
from treadle.formats.files import indented

Format = Literal["traj", "atif", "jsonl", "markdown", "html", "training"]


def export(events: Sequence[Event], session_name: str, form: Format) -> bytes:
    match form:
        case "traj":
            from treadle.formats.trajectory import to_trajectory

            settings = (event.settings for event in reversed(events) if isinstance(event, Configured))
            return indented(to_trajectory(events, next(settings, None)))
        case "atif":
            from treadle.formats.atif import to_atif

            return indented(to_atif(events, session_name))
        case "jsonl":
            return msgspec.json.Encoder().encode_lines(events)
        case "markdown":
            from treadle.formats.markdown import to_markdown

            return to_markdown(events, session_name).encode()
        case "html":
            from treadle.formats.html import to_html

            return to_html(events, session_name).encode()
        case "training":
            from treadle.formats.training import training_records

            return msgspec.json.Encoder().encode_lines(training_records(events))

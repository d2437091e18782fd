"""The trace: what happened and how long it took, for operators. It holds no text, no argument and no key."""

import os
from pathlib import Path

import msgspec

from treadle.core import events as e
from treadle.journal.session import Session
from treadle.system import open_private

_ROTATE_AT = 5_000_000


class Trace:
    """A listener. Processes share the file, so each line is one appending write."""

    def __init__(self, path: Path, session: Session) -> None:
        self._path, self._session, self._failed = path, session, False

    def __call__(self, item: e.Event | e.Live) -> None:
        if self._failed or (facts := _facts(item)) is None:
            return
        line = {"at": item.at, "session": self._session.id, "step": self._session.state.turn.steps, "type": item.type}
        try:
            with open(open_private(self._path, os.O_WRONLY | os.O_APPEND), "ab", buffering=0) as file:
                file.write(msgspec.json.encode(line | facts) + b"\n")
                is_full = file.tell() > _ROTATE_AT
            if is_full:
                self._path.replace(self._path.with_suffix(".1.jsonl"))
        except OSError as error:
            self._failed = True
            self._session.show(e.Progress(f"Cannot write the trace {self._path}: {error.strerror}. Going on without."))


def _facts(item: e.Event | e.Live) -> e.Json | None:
    match item:
        case e.ModelReply():
            return {"stop": item.stop, "usage": item.usage, "cost": item.cost, "seconds": item.seconds}
        case e.ToolFinished():
            name = None if item.outcome in ("invalid", "rejected") else item.name  # else it is the model's own text
            return {"tool": name, "outcome": item.outcome, "exit_code": item.exit_code, "seconds": item.seconds}
        case e.Retrying():
            return {"error": item.error, "attempt": item.attempt, "wait": item.wait}
        case e.Compacted():
            return {"usage": item.reply and item.reply.usage}
        case e.TurnEnded():
            return {"status": item.status, "error": item.error}
        case e.TurnStarted() | e.TurnResumed() | e.Overflowed():
            return {}
    return None

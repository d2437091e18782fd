"""One turn with nobody watching: the answer on standard output, progress on standard error, and no prompt."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from treadle.agent.result import Result
from treadle.core import events as e
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, StorageError
from treadle.core.text import counted, one_line, visible
from treadle.core.transcript import call_text
from treadle.frontends.launch import Launch

_RAISE_THE_LIMIT = {
    "LimitsExceeded": " -l COST -c agent.step_limit=STEPS",
    "TimeExceeded": " -c agent.wall_time_limit_seconds=SECONDS",
}


def run(launch: Launch, as_json: bool) -> int:
    cancel = Cancel()
    with on_signals(cancel.cancel) as received, launch.open(launch.session, on_event=_report) as agent:
        if as_json:
            agent.session.listeners.insert(0, lambda item: _print_json(item, agent.session.name))
        if agent.session.id and agent.session.folder != Path.cwd().resolve():
            _say(f"This session's folder is {agent.session.folder}.")
        try:
            if launch.resume:
                result = agent.resume(launch.task or "", cancel=cancel)
            else:
                result = agent.run(launch.task or "", images=launch.images, cancel=cancel)
        except Cancelled:
            return 128 + received[0]
        except StorageError as error:
            if not agent.session.id:
                raise
            raise StorageError(f"{error}\nTo go on: {launch.command_to_go_on(agent)}") from error
        if not result.ok:
            _say(f"{result.status}: {result.text}")
            needs_yolo = result.status == "ApprovalNeeded" or agent.permissions.mode == "yolo"
            hint = " -y" * needs_yolo + _RAISE_THE_LIMIT.get(result.status, "")
            _say(f"To go on: {launch.command_to_go_on(agent)}{hint}")
        elif not as_json:
            _print_answer(result)
        _say(_closing_line(result))
    return 128 + received[0] if received and not result.ok else result.exit_code


@contextmanager
def on_signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """The first signal asks to stop and the second insists. Yields the numbers of those that came."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            raise KeyboardInterrupt
        stop()

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {
        n: signal.signal(n, handle) for n in numbers if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN
    }
    # A script's `&` leaves SIGQUIT ignored. Commands would inherit that, which takes a slow fork to undo.
    if (quit := getattr(signal, "SIGQUIT", None)) and signal.getsignal(quit) == signal.SIG_IGN:
        before[quit] = signal.signal(quit, lambda *_: None)
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _say(text: str) -> None:
    sys.stderr.write(visible(text) + "\n")


def _report(item: e.Event | e.Live) -> None:
    match item:
        case e.ModelReply() if item.calls and item.text.strip():
            _say(one_line(item.text, 300))
        case e.ToolStarted():
            _say(one_line(call_text(item.call), 300))
        case e.ToolFinished() if item.outcome != "ok":
            _say(f"  {item.outcome}: {one_line(item.text.strip()[-2000:].rpartition(chr(10))[2], 200)}")
        case e.Retrying():
            _say(f"{one_line(item.message, 300)} Trying again in {item.wait:.1f} s (attempt {item.attempt}).")
        case e.Noted():
            _say(f"Told the model: {one_line(item.text, 200)}")
        case e.Progress():
            _say(item.text)
        case e.Compacted():
            _say("Compacted the conversation.")
        case e.Checkpointed() if item.left_out:
            _say(f"Too large or unreadable, so undo does not cover: {one_line(', '.join(item.left_out), 200)}")


def _print_json(item: e.Event | e.Live, session: str) -> None:
    if not isinstance(item, e.Live):
        _write(msgspec.json.encode({"session": session, **msgspec.to_builtins(item)}) + b"\n")


def _print_answer(result: Result) -> None:
    """A submission is written byte for byte, since it may be a patch."""
    text = result.text if result.status == "Submitted" else result.text.strip("\n") + "\n"
    if sys.stdout.isatty():
        sys.stdout.write(visible(text))
    else:
        _write(text.encode())


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _closing_line(result: Result) -> str:
    cost = "cost unknown" if result.cost is None else f"${result.cost:.4f}"
    return f"[{result.status}, {counted(result.steps, 'step')}, {cost}, session {result.session}]"

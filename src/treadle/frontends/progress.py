"""Shows how a batch is going: a live panel at a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from treadle.batch.runner import Runner
from treadle.core.text import counted, visible

_PLAIN_EVERY = 30.0
_MOST_LISTED = 8


@contextmanager
def progress(runner: Runner) -> Iterator[Callable[[list[str]], None]]:
    """Yields what `Runner.wait` is to call."""
    with _live(runner) if sys.stderr.isatty() else _plain(runner) as show:
        yield show


def say(text: str) -> None:
    with suppress(OSError):  # a terminal that has closed must not keep the batch from cleaning up
        sys.stderr.write(visible(text) + "\n")


@contextmanager
def _plain(runner: Runner) -> Iterator[Callable[[list[str]], None]]:
    last = time.monotonic()

    def show(lines: list[str]) -> None:
        nonlocal last
        if time.monotonic() > last + _PLAIN_EVERY:
            last, lines = time.monotonic(), [*lines, f"{_pace(runner)}. {tally(runner)}"]
        if lines:
            say("\n".join(lines))

    yield show


@contextmanager
def _live(runner: Runner) -> Iterator[Callable[[list[str]], None]]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
    drawn = 0.0
    held: list[str] = []

    def draw() -> None:
        running = list(runner.running.copy().items())
        listed = [f"  {name}: {f'step {steps}' if steps else 'starting'}" for name, steps in running[:_MOST_LISTED]]
        listed += [f"  and {len(running) - _MOST_LISTED} more"] if len(running) > _MOST_LISTED else []
        texts = [Text(_pace(runner), "bold"), Text(tally(runner)), *(Text(visible(line), "dim") for line in listed)]
        with suppress(OSError):
            if held:
                live.console.print(Text(visible("\n".join(held))), soft_wrap=True)
            live.update(Group(ProgressBar(runner.total, runner.done, 60), Text(), *texts), refresh=True)
        held.clear()

    def show(lines: list[str]) -> None:
        nonlocal drawn
        held.extend(lines)
        if time.monotonic() > drawn + 0.2:
            drawn = time.monotonic()
            draw()

    live.start()
    try:
        yield show
    finally:
        draw()
        with suppress(OSError):
            live.stop()


def tally(runner: Runner) -> str:
    budget = runner.budget
    statuses = ", ".join(f"{count} {status}" for status, count in runner.statuses.copy().most_common())
    cost = f"${budget.spent.cost:.2f}{' and an unknown amount' * bool(budget.spent.unpriced)}"
    statuses = statuses or ("None has ended" if runner.total else "Nothing to run")
    return f"{statuses}. Spent in this folder: {cost} on {counted(budget.spent.calls, 'call')}."


def _pace(runner: Runner) -> str:
    elapsed = time.monotonic() - runner.began
    words = [f"{runner.done}/{runner.total} done", f"{len(runner.running)} running", f"{_duration(elapsed)} so far"]
    if runner.done:
        left = len(runner.running) if runner.draining.cancelled else runner.total - runner.done
        words += [
            f"{runner.done / elapsed * 60:,.1f} a minute",
            f"about {_duration(left * elapsed / runner.done)} left",
        ]
    return ", ".join(words)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"

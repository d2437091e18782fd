"""What runs on a Ray cluster: a task for each job, and the one actor that they all report to."""

import os
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct

from treadle import __version__
from treadle.batch.budget import Bill, Budget
from treadle.batch.instance import MARKS, Worksite, job_folder, run_job
from treadle.batch.outcome import Outcome
from treadle.batch.plan import Job
from treadle.config.layers import Config
from treadle.core import events as e
from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError
from treadle.journal.store import Journal

Posted = tuple[str, e.Event | e.Live]


class Order(Struct, frozen=True):
    version: str
    settings: e.Json
    variables: dict[str, str]
    job: Job
    session: str


class Desk:
    """It gives the tasks what threads get by sharing memory: one budget, one back-off and one order to stop."""

    def __init__(self, limit: Bill, spent: Bill) -> None:
        self._budget = Budget(limit, spent)
        self._posted: list[Posted] = []
        self._tickets: set[str] = set()
        self._quiet_until, self._stopped = 0.0, False

    def issue(self) -> str:
        """A task that is still queued can be withdrawn, by redeeming its ticket before it does."""
        self._tickets.add(ticket := os.urandom(8).hex())
        return ticket

    def redeem(self, ticket: str) -> bool:
        is_valid = ticket in self._tickets
        self._tickets.discard(ticket)
        return is_valid

    def begin(self, ticket: str) -> bool:
        """Tasks that stop make room for queued ones, sooner than those can be withdrawn."""
        return not self._stopped and self.redeem(ticket)

    def admit(self) -> tuple[float, bool]:
        """Seconds to wait before asking again, or else whether the call may be made."""
        wait = max(self._quiet_until - time.monotonic(), 0.0)
        return wait, not wait and self._budget.admit()

    def post(self, session: str, item: e.Event | e.Live) -> None:
        self._posted.append((session, item))
        self._budget.observe(item)
        if isinstance(item, e.Retrying) and item.error == "rate_limit":
            self._quiet_until = max(self._quiet_until, time.monotonic() + item.wait)

    def exchange(self, stop: bool) -> list[Posted]:
        posted, self._posted, self._stopped = self._posted, [], stop
        return posted

    def stopped(self) -> bool:
        return self._stopped


def run_on_node(order: Order, desk: Any, ticket: str) -> tuple[Outcome, dict[str, bytes]] | None:
    """The job's outcome and files. Its own journal and folder last only as long as the task."""
    if order.version != __version__:
        raise ConfigError(f"A node has treadle {__version__}, and this machine {order.version}. Install the same.")
    if not _answer(desk.begin.remote(ticket)):
        return None
    os.environ.update(order.variables)
    cancel, over = Cancel(), threading.Event()

    def watch() -> None:
        try:
            while not over.wait(1) and not _answer(desk.stopped.remote()):
                pass
        finally:  # also when the desk has gone, and the batch with it
            cancel.cancel()

    def admit(token: Cancel) -> bool:
        while (answer := _answer(desk.admit.remote()))[0]:
            token.sleep(answer[0])
        return bool(answer[1])

    def post(item: e.Event | e.Live) -> None:
        if not isinstance(item, e.TextDelta | e.ReasoningDelta | e.OutputDelta):
            _answer(desk.post.remote(order.session, item))

    threading.Thread(target=watch, daemon=True).start()
    try:
        with TemporaryDirectory(prefix="treadle-") as scratch:
            root = Path(scratch).resolve()
            with Journal(root / "journal.db", keep_index=False) as journal:
                site = Worksite(Config([order.settings]), root, journal, admit, cancel)
                outcome = run_job(site, order.job, post, session=order.session)
            files = job_folder(root, order.job).glob("*")
            return outcome, {file.name: file.read_bytes() for file in files if file.name != MARKS}
    finally:
        over.set()


def _answer(reference: Any) -> Any:
    """While a task waits in `ray.get`, Ray lends its CPUs to another, and more instances would run than fit."""
    return reference.future().result()

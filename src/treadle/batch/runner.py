"""Hands jobs to a fixed number of threads, and decides when to hand out no more."""

import threading
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from treadle.batch.budget import Budget
from treadle.batch.folder import BatchFolder
from treadle.batch.outcome import Outcome
from treadle.batch.plan import Job
from treadle.core import events as e
from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError, StorageError, TreadleError
from treadle.core.secrets import Secrets
from treadle.core.text import counted, one_line
from treadle.formats.outline import reply_in
from treadle.system import allow_open_files

# It returns None for a job that was withdrawn before it began.
Execute = Callable[[Job, e.Listener], Outcome | None]

OVER_BUDGET = "The batch has reached its total limit. To go on, raise --total-cost-limit or --total-call-limit."
_FAULTS_OF_ALL = ("auth", "quota", "not_found")
_MOST_FAILURES_IN_A_ROW = 25
_FILES_A_WORKER = 8  # the session's lock, the model's socket, and pipes to the shell
_OTHER_FILES = 128


def make_room(workers: int) -> None:
    wanted = _OTHER_FILES + _FILES_A_WORKER * workers
    if (allowed := allow_open_files(wanted)) < wanted:
        raise ConfigError(
            f"{workers:,} workers need {wanted:,} open files, and this system allows {allowed:,}. Raise the hard "
            f"limit (`ulimit -Hn`), or use -w {max((allowed - _OTHER_FILES) // _FILES_A_WORKER, 1)}."
        )


class Runner:
    """Its public attributes are for a display to read."""

    def __init__(
        self, folder: BatchFolder, jobs: Sequence[Job], budget: Budget, secrets: Secrets, cancel: Cancel
    ) -> None:
        self.total, self.budget = len(jobs), budget
        self.statuses: Counter[str] = Counter()
        self.unfinished = 0
        self.running: dict[str, int] = {}  # the steps taken by each
        self.began = time.monotonic()
        self.why_stopped = ""
        self.draining, self.cancel = Cancel(), cancel
        self._folder, self._waiting, self._secrets = folder, deque(jobs), secrets
        self._lock = threading.Lock()
        self._news: SimpleQueue[str] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._working = self._failures = 0
        self._told_of_price = False
        self._fault: BaseException | None = None

    @property
    def done(self) -> int:
        return self.statuses.total()

    def start(self, execute: Execute, workers: int) -> None:
        while self._waiting and len(self._threads) < workers and not self.draining.cancelled:
            thread = threading.Thread(target=self._work, args=(execute,), daemon=True)
            with self._lock:
                try:
                    thread.start()
                except RuntimeError:
                    self.tell(f"The system allows no more threads (`ulimit -u`). Going on with {len(self._threads)}.")
                    return
                self._threads.append(thread)
                self._working += 1

    def wait(self, show: Callable[[list[str]], None]) -> None:
        """Until every thread has ended. `show` is given the latest lines of news, a few times a second."""
        while self._working or not self._news.empty():
            lines = []
            with suppress(Empty):
                lines.append(self._news.get(timeout=0.25))
                while True:
                    lines.append(self._news.get_nowait())
            show([line for line in lines if line])
            self._folder.summarise()
        if self._fault:
            raise self._fault

    def drain(self, why: str) -> None:
        """Start no more jobs. A signal handler may call this."""
        if not self.draining.cancelled:
            self.why_stopped = why
            self.draining.cancel()
            if why:
                self.tell(why)

    def stop(self, why: str = "") -> None:
        """Interrupt the running jobs too. They save their work and remove their containers."""
        self.drain(why)
        self.cancel.cancel()

    def tell(self, line: str) -> None:
        self._news.put(line)
        with suppress(OSError):  # a full disk is reported by the journal
            self._folder.log(line)

    def run(self, job: Job, execute: Execute) -> None:
        """In the calling thread."""
        self.running[job.name] = 0
        try:
            outcome = execute(job, lambda item: self._observe(job, item))
        except StorageError:
            raise
        except TreadleError as error:
            outcome = self._failure(job, type(error).__name__, error)
        except Exception as error:  # in the user's own model, tool or environment, say
            outcome = self._failure(job, f"Uncaught {type(error).__name__}", error)
            self._folder.log(self._secrets.redact(traceback.format_exc()))
        finally:
            del self.running[job.name]
        if outcome:
            self._folder.record(job, outcome)
            self._take_note(outcome)

    def _work(self, execute: Execute) -> None:
        try:
            while job := self._next():
                self.run(job, execute)
        except BaseException as error:
            self._fault = self._fault or error
            self.stop("The results cannot be saved, so the batch stops.")
        finally:
            with self._lock:
                self._working -= 1
            self._news.put("")  # wakes `wait`

    def _next(self) -> Job | None:
        if self._waiting and self.budget.exhausted:
            self.drain(OVER_BUDGET)
        with suppress(IndexError):
            return None if self.draining.cancelled else self._waiting.popleft()
        return None

    def _failure(self, job: Job, status: str, error: Exception) -> Outcome:
        return Outcome(job.id, job.attempt, status, message=self._secrets.redact(str(error)))

    def _observe(self, job: Job, item: e.Event | e.Live) -> None:
        if isinstance(item, e.ModelReply | e.Compacted):
            self.budget.observe(item)
            self.running[job.name] += 1
            if (reply := reply_in(item)) and reply.cost is None and not self._told_of_price:
                self._told_of_price = True
                self.tell("The model's price is unknown, so no cost limit holds. Set model.price, or limit the calls.")
        elif isinstance(item, e.Retrying):
            message = self._secrets.redact(one_line(item.message, 200))
            self.tell(f"{job.name}: {message} Trying again in {item.wait:.0f} s.")
        elif isinstance(item, e.Progress):
            self._folder.log(f"{job.name}: {item.text}")

    def _take_note(self, outcome: Outcome) -> None:
        with self._lock:
            self.statuses[outcome.status] += 1
            self.unfinished += not outcome.finished
            self._failures = 0 if outcome.finished else self._failures + 1
            self.tell(f"[{self.done}/{self.total}] {_line(outcome)}")
        if outcome.error == "budget":
            self.drain(OVER_BUDGET)
        elif outcome.error in _FAULTS_OF_ALL:
            self.drain("The other instances would fail in the same way, so no more are started.")
        elif self._failures >= _MOST_FAILURES_IN_A_ROW and self._waiting:
            self.drain(f"{self._failures} instances in a row have failed, so no more are started.")


def _line(outcome: Outcome) -> str:
    cost = "cost unknown" if outcome.cost is None else f"${outcome.cost:.2f}"
    verdict = {True: ", passed", False: ", failed its check", None: ""}[outcome.passed]
    remarks = [*([] if outcome.finished else [one_line(outcome.message, 400)]), *outcome.flags]
    steps = counted(outcome.steps, "step")
    return " | ".join([f"{outcome.name}: {outcome.status}{verdict}, {steps}, {cost}", *filter(None, remarks)])

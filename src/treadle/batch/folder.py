"""The output folder: its journal, what has been done so far, and the files that sum that up."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from itertools import count, takewhile
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from treadle.batch.budget import bill_of
from treadle.batch.instance import forget, job_folder
from treadle.batch.outcome import RESULT, Outcome, attempt_folder, read_outcomes, read_record
from treadle.batch.plan import Job, digest
from treadle.core.errors import ConfigError, SessionBusy
from treadle.core.events import Json
from treadle.core.text import one_line, visible
from treadle.formats.files import indented, write_file
from treadle.journal.store import Journal
from treadle.system import open_private

MANIFEST = "batch.json"
LOG = "minisweagent.log"


class Manifest(Struct):
    settings: Json = {}
    jobs: list[str] = []  # all that were ever asked for here


class BatchFolder:
    """One process at a time holds it. Its threads may all call `record`, `forget` and `log`."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self._lock, self._stale, self._next_summary = threading.Lock(), set[int](), 0.0
        self._statuses = self.root / f"exit_statuses_{time.time()}.yaml"
        self._settings_digest = ""
        with ExitStack() as resources:
            self.journal = resources.enter_context(Journal(self.root / "journal.db", keep_index=False))
            try:
                resources.enter_context(closing(self.journal.lock(":batch")))
            except SessionBusy:
                raise SessionBusy(
                    f"Another batch is running in {self.root}. Wait for it, or choose another -o."
                ) from None
            self._log = resources.enter_context(open(open_private(self.root / LOG), "ab", buffering=0))
            self.outcomes = read_outcomes(self.root)
            self._foreign = self._foreign_predictions()
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _foreign_predictions(self) -> dict[str, Json]:
        """Those that another program left in preds.json. They are kept, and count as finished."""
        path = self.root / "preds.json"
        found = read_record(path, dict[str, Json])
        if found is None and path.exists() and not (self.root / MANIFEST).exists():
            raise ConfigError(f"{path} is not a batch's predictions. Move it away, or choose another -o.")
        ours = {session.name for session in self.journal.sessions()} | self.outcomes.keys()
        return {name: prediction for name, prediction in (found or {}).items() if name not in ours}

    def unfinished(self, jobs: Sequence[Job], redo: Iterable[str], keep: Iterable[str]) -> list[Job]:
        """What is to run. Earlier failures go last, so that one which stops the batch cannot starve the rest."""
        again, left = set(redo), set(keep)

        def is_due(job: Job) -> bool:
            if not (outcome := self.outcomes.get(job.name)):
                return "all" in again or job.name not in self._foreign
            return outcome.status not in left and (not outcome.finished or bool({"all", outcome.status} & again))

        def has_failed(job: Job) -> bool:
            outcome = self.outcomes.get(job.name)
            return bool(outcome and not outcome.finished and outcome.status != "Interrupted")

        return sorted(filter(is_due, jobs), key=has_failed)

    def adopt(self, settings: Json, jobs: Sequence[Job], redone: Sequence[Job], allow_changes: bool) -> None:
        """Refuse to mix in one folder the results of different settings or tasks."""
        manifest = read_record(self.root / MANIFEST, Manifest) or Manifest(settings)
        kept = set(manifest.jobs) - {job.name for job in redone}
        changes = [
            f"{key} was {_brief(manifest.settings.get(key))} and is now {_brief(settings.get(key))}"
            for key in sorted({*settings, *manifest.settings})
            if settings.get(key) != manifest.settings.get(key)
        ]
        changes += [
            f"the task of {job.name} is another"
            for job in jobs
            if job.name in kept and (done := self.outcomes.get(job.name)) and done.task_digest != digest(job.task)
        ]
        if changes and kept and not allow_changes and bill_of(self.journal).calls:
            raise ConfigError(
                f"{self.root} holds a batch that ran differently: {'; '.join(changes[:5])}. "
                "Choose another -o, or add --allow-changes to go on here all the same."
            )
        self._settings_digest = digest(settings)
        names = list(dict.fromkeys([*manifest.jobs, *(job.name for job in jobs)]))
        write_file(self.root / MANIFEST, indented(Manifest(settings, names)))
        self._stale = {1, *(job.attempt for job in jobs)}

    def forget(self, job: Job) -> None:
        forget(self.root, job)
        with self._lock:
            self.outcomes.pop(job.name, None)
            self._foreign.pop(job.name, None)
            self._stale.add(job.attempt)

    def record(self, job: Job, outcome: Outcome) -> None:
        sessions = takewhile(self.journal.find, map(job.session, count(1)))
        outcome.discarded_cost = sum(bill_of(self.journal, name).cost for name in sessions if name != outcome.session)
        outcome.settings_digest, outcome.task_digest = self._settings_digest, digest(job.task)
        write_file(job_folder(self.root, job) / RESULT, indented(outcome))
        with self._lock:
            self.outcomes[job.name] = outcome
            self._stale.add(job.attempt)

    def log(self, text: str) -> None:
        self._log.write(f"{time.strftime('%F %T')} {visible(text)}\n".encode(errors="replace"))

    def summarise(self, now: bool = False) -> None:
        """Write the predictions and statuses anew. That takes longer as they grow, so it is done ever more seldom."""
        began = time.monotonic()
        if not self._stale or (began < self._next_summary and not now):
            return
        with self._lock:
            attempts, self._stale = self._stale, set()
            outcomes, foreign = list(self.outcomes.values()), dict(self._foreign)
        try:
            for attempt in attempts:
                own = _predictions(outcome for outcome in outcomes if outcome.attempt == attempt)
                path = attempt_folder(self.root, attempt) / "preds.json"
                write_file(path, indented(foreign | own if attempt == 1 else own))
            write_file(self._statuses, _statuses(outcomes))
        except BaseException:
            self._stale |= attempts
            raise
        self._next_summary = began + max(1.0, 50 * (time.monotonic() - began))


def _brief(value: object) -> str:
    return "the default" if value is None else one_line(msgspec.json.encode(value).decode(), 60)


def _predictions(outcomes: Iterable[Outcome]) -> dict[str, Json]:
    return {
        done.instance_id: {
            "model_name_or_path": done.model,
            "instance_id": done.instance_id,
            "model_patch": done.prediction,
        }
        for done in outcomes
        if done.finished and done.prediction is not None
    }


def _statuses(outcomes: Iterable[Outcome]) -> bytes:
    import yaml

    names = defaultdict(list)
    for outcome in outcomes:
        names[outcome.status].append(outcome.name)
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump({"instances_by_exit_status": dict(names)}, Dumper=dumper, indent=4, allow_unicode=True).encode()

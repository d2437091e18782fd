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
    jobs: dict[str, str] = {}  # a digest of each that was ever asked for here


class BatchFolder:
    """One process at a time holds it. Its threads may all call `record` and `log`."""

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

    def has_finished(self, job: Job) -> bool:
        outcome = self.outcomes.get(job.name)
        return outcome.finished if outcome else job.name in self._foreign

    def status_of(self, job: Job) -> str:
        return outcome.status if (outcome := self.outcomes.get(job.name)) else ""

    def adopt(self, settings: Json, jobs: Sequence[Job], redone: Sequence[Job], allow_changes: bool) -> None:
        """Refuse to mix in one folder the results of different settings or rows.

        What is to be redone is dropped now, so that no result of the old settings outlives a run that is cut short.
        """
        manifest = read_record(self.root / MANIFEST, Manifest) or Manifest(settings)
        kept = manifest.jobs.keys() - {job.name for job in redone}
        digests = {job.name: digest(job) for job in jobs}
        changes = [
            f"{key} was {_brief(manifest.settings.get(key))} and is now {_brief(settings.get(key))}"
            for key in sorted({*settings, *manifest.settings})
            if settings.get(key) != manifest.settings.get(key)
        ] or [
            f"the task, image or commands of {job.name} have changed"
            for job in jobs
            if job.name in kept and self.has_finished(job) and digests[job.name] != manifest.jobs[job.name]
        ]
        if changes and kept and not allow_changes and bill_of(self.journal).calls:
            raise ConfigError(
                f"{self.root} holds a batch that ran differently: {'; '.join(changes[:5])}. "
                "Choose another -o, or add --allow-changes to go on here all the same."
            )
        for job in redone:
            forget(self.root, job)
            self.outcomes.pop(job.name, None)
            self._foreign.pop(job.name, None)
        self._settings_digest = digest(settings)
        write_file(self.root / MANIFEST, indented(Manifest(settings, manifest.jobs | digests)))
        self._stale = {1, *(job.attempt for job in jobs)}

    def unfinished(self, jobs: Sequence[Job]) -> list[Job]:
        """Earlier failures go last, so that one which stops the batch cannot starve the rest."""
        due = (job for job in jobs if not self.has_finished(job))
        return sorted(due, key=lambda job: self.status_of(job) not in ("", "Interrupted"))

    def record(self, job: Job, outcome: Outcome) -> None:
        sessions = takewhile(self.journal.find, map(job.session, count(1)))
        outcome.discarded_cost = sum(bill_of(self.journal, name).cost for name in sessions if name != outcome.session)
        outcome.settings_digest = self._settings_digest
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
            outcomes = list(self.outcomes.values())
        try:
            for attempt in attempts:
                own = _predictions(outcome for outcome in outcomes if outcome.attempt == attempt)
                path = attempt_folder(self.root, attempt) / "preds.json"
                write_file(path, indented(self._foreign | own if attempt == 1 else own))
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

"""Sums up a batch's folder, and compares two. It only reads, so the batch may still be running."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from treadle.batch.folder import MANIFEST, Manifest
from treadle.batch.outcome import Outcome, attempt_folder, read_outcomes, read_record
from treadle.batch.statistics import pass_at, sign_test, wilson
from treadle.core.errors import ConfigError
from treadle.core.events import Usage


class _Evaluation(Struct):
    """The report that `swebench eval` writes."""

    resolved_ids: list[str]
    unresolved_ids: list[str]
    empty_patch_ids: list[str] = []
    error_ids: list[str] = []
    infra_failure_ids: list[str] = []


class Summary(Struct):
    name: str
    models: list[str]
    statuses: dict[str, int]
    finished: int
    unfinished: int  # failed for the service's or the environment's reasons, or interrupted
    not_run: int
    flagged: int
    judged: int  # instances with a verdict
    pass_rate: float | None
    interval: tuple[float, float] | None
    pass_at: dict[int, float]
    cost: float | None  # discarded starts included
    discarded_cost: float
    steps: int
    usage: Usage
    cache_share: float | None
    mixed_settings: bool


class Run(Struct):
    summary: Summary
    instances: dict[str, list[Outcome]]


class Comparison(Struct):
    """Over the instances that both runs have a verdict on."""

    baseline: str
    other: str
    shared: int
    difference: float | None
    better: list[str]
    worse: list[str]
    p_value: float


def read_runs(folders: Sequence[Path]) -> list[Run]:
    names = [folder.resolve().name for folder in folders]
    unique = len(set(names)) == len(names)
    return [_read(folder, name if unique else str(folder)) for folder, name in zip(folders, names, strict=True)]


def _read(folder: Path, name: str) -> Run:
    manifest, outcomes = read_record(folder / MANIFEST, Manifest), read_outcomes(folder)
    if not (manifest or outcomes):
        raise ConfigError(f"{folder} holds no batch. Name a folder that `treadle batch -o` has written.")
    verdicts = {n: _evaluated(attempt_folder(folder, n)) for n in {outcome.attempt for outcome in outcomes.values()}}
    instances = defaultdict(list)
    for outcome in sorted(outcomes.values(), key=lambda outcome: (outcome.instance_id, outcome.attempt)):
        if outcome.finished:
            outcome.passed = verdicts[outcome.attempt].get(outcome.instance_id, outcome.passed)
        instances[outcome.instance_id].append(outcome)
    not_run = len(manifest.jobs.keys() - outcomes.keys()) if manifest else 0
    return Run(_summary(name, dict(instances), not_run), dict(instances))


def _evaluated(folder: Path) -> dict[str, bool]:
    """The verdicts of the official harness, where its reports have been put into the folder. The newest wins."""
    verdicts: dict[str, bool] = {}
    for path in sorted(filter(Path.is_file, folder.glob("*.json")), key=lambda path: path.stat().st_mtime):
        if found := read_record(path, _Evaluation):
            failed = {*found.unresolved_ids, *found.empty_patch_ids, *found.error_ids} - set(found.infra_failure_ids)
            verdicts |= dict.fromkeys(failed, False) | dict.fromkeys(found.resolved_ids, True)
    return verdicts


def score(attempts: Sequence[Outcome]) -> tuple[int, int]:
    """How many passed, and how many have a verdict."""
    return sum(one.passed is True for one in attempts), sum(one.passed is not None for one in attempts)


def _rates(instances: dict[str, list[Outcome]]) -> dict[str, float]:
    scores = {name: score(attempts) for name, attempts in instances.items()}
    return {name: passed / judged for name, (passed, judged) in scores.items() if judged}


def _summary(name: str, instances: dict[str, list[Outcome]], not_run: int) -> Summary:
    outcomes = [outcome for attempts in instances.values() for outcome in attempts]
    rates, scores = _rates(instances), [score(attempts) for attempts in instances.values()]
    rate = fmean(rates.values()) if rates else None
    usage = sum((outcome.usage for outcome in outcomes), Usage())
    discarded = sum(outcome.discarded_cost for outcome in outcomes)
    priced = all(outcome.cost is not None for outcome in outcomes)
    return Summary(
        name=name,
        models=sorted({outcome.model for outcome in outcomes} - {""}),
        statuses=dict(Counter(outcome.status for outcome in outcomes).most_common()),
        finished=sum(outcome.finished for outcome in outcomes),
        unfinished=sum(not outcome.finished for outcome in outcomes),
        not_run=not_run,
        flagged=sum(bool(outcome.flags) for outcome in outcomes),
        judged=len(rates),
        pass_rate=rate,
        interval=None if rate is None else wilson(rate, len(rates)),  # attempts at one instance are not independent
        pass_at={
            k: fmean(pass_at(k, passed, judged) for passed, judged in scores if judged >= k)
            for k in range(1, max((judged for _, judged in scores), default=0) + 1)
        },
        cost=discarded + sum(outcome.cost or 0.0 for outcome in outcomes) if priced else None,
        discarded_cost=discarded,
        steps=sum(outcome.steps for outcome in outcomes),
        usage=usage,
        cache_share=usage.cache_read_tokens / usage.input_tokens if usage.input_tokens else None,
        mixed_settings=len({outcome.settings_digest for outcome in outcomes if outcome.finished}) > 1,
    )


def compare(baseline: Run, other: Run) -> Comparison:
    before, after = _rates(baseline.instances), _rates(other.instances)
    changes = {name: after[name] - before[name] for name in before if name in after}
    better = [name for name, change in changes.items() if change > 0]
    worse = [name for name, change in changes.items() if change < 0]
    difference = fmean(changes.values()) if changes else None
    names = baseline.summary.name, other.summary.name
    return Comparison(*names, len(changes), difference, better, worse, sign_test(len(better), len(worse)))

"""`treadle batch`."""

import signal
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from shlex import quote
from typing import get_args

import click
from msgspec import Struct
from msgspec.structs import replace

from treadle.batch import plan, rows
from treadle.batch.budget import Bill, Budget, bill_of
from treadle.batch.folder import BatchFolder
from treadle.batch.instance import Worksite, job_folder, run_job, vetted
from treadle.batch.plan import Job
from treadle.batch.runner import OVER_BUDGET, Execute, Runner, make_room
from treadle.batch.sources import PROGRAMBENCH
from treadle.config.layers import Config
from treadle.config.sources import Spec
from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError
from treadle.core.events import Status
from treadle.frontends import attended
from treadle.frontends.cli.common import settings_options
from treadle.frontends.launch import at_terminal
from treadle.frontends.progress import progress, say, tally
from treadle.frontends.unattended import on_signals
from treadle.system import data_folder

_STATUS = click.Choice(get_args(Status))
_COUNT = click.IntRange(1)


class _Flags(Struct, frozen=True):
    subset: str | None
    split: str
    span: str
    pattern: str
    shuffle: bool
    instance: str | None
    attempts: int
    output: Path | None
    workers: int
    redo_existing: bool
    redo: tuple[str, ...]
    keep: tuple[str, ...]
    allow_changes: bool
    total_cost_limit: float | None
    total_call_limit: int | None
    ray: str | None
    ray_cpus: float
    exit_immediately: bool


@click.command()
@click.option(
    "--subset", metavar="NAME|PATH", help="lite (the default), verified, …, a Hugging Face id, or your files."
)
@click.option("--split", default="dev", metavar="NAME", help="The split of the data set: dev unless set.")
@click.option("--slice", "span", default="", metavar="START:STOP", help="Only these rows, such as 0:5.")
@click.option("--filter", "pattern", default="", metavar="REGEX", help="Only the ids that start with a match.")
@click.option("--shuffle", is_flag=True, help="Shuffle first, always in the same way.")
@click.option("-i", "--instance", metavar="ID", help="Run this one, with the terminal attached.")
@click.option("--attempts", type=click.IntRange(1, 1000), default=1, metavar="K", help="Run each instance K times.")
@click.option("-o", "--output", type=Path, metavar="DIR", help="The batch's folder: this one unless set.")
@click.option("-w", "--workers", type=_COUNT, default=1, metavar="N", help="How many instances run at once.")
@settings_options
@click.option("--total-cost-limit", type=float, metavar="COST", help="Dollars for all runs in the folder together.")
@click.option("--total-call-limit", type=int, metavar="N", help="Model calls for all runs in the folder together.")
@click.option("--redo-existing", is_flag=True, help="Start every chosen instance afresh.")
@click.option("--redo", type=_STATUS, multiple=True, metavar="STATUS", help="Run again those that ended so.")
@click.option("--keep", type=_STATUS, multiple=True, metavar="STATUS", help="Do not retry those that ended so.")
@click.option("--allow-changes", is_flag=True, help="Go on in a folder that was begun with other settings.")
@click.option("--ray", metavar="ADDRESS", help="Run the instances on this Ray cluster.")
@click.option("--ray-cpus", type=click.FloatRange(0), default=1.0, metavar="N", help="CPUs that Ray keeps for each.")
@click.option("--exit-immediately", is_flag=True, help="With -i: leave when the turn ends.")
def command(specs: list[Spec], **given: object) -> int:
    """Run a data set of tasks. The same command again takes up whatever is unfinished.

    \b
      treadle batch --subset verified --split test -w 32 -o runs/a -m anthropic/claude-sonnet-4-5
      treadle batch --subset tasks.jsonl --attempts 3 -o runs/b --total-cost-limit 50
    """
    flags = _Flags(**given)  # type: ignore[arg-type]
    if flags.instance is not None and (flags.ray is not None or flags.attempts > 1):
        raise click.UsageError("-i runs one attempt, on this machine. Leave out --ray and --attempts, or use --filter.")
    output, trajectory = _places(flags)
    own = {
        "run.total_cost_limit": flags.total_cost_limit,
        "run.total_call_limit": flags.total_call_limit,
        "agent.output_path": trajectory,
    }
    config = plan.configure([*specs, {key: value for key, value in own.items() if value is not None}], flags.subset)
    jobs = _jobs(flags, config)
    if config.settings.environment.environment_class in ("local", "bubblewrap") and not flags.ray:
        _vet_folders(jobs, output.expanduser().resolve())
    make_room(min(flags.workers, len(jobs)))
    with BatchFolder(output) as folder:
        return _run(flags, config, jobs, folder)


def _places(flags: _Flags) -> tuple[Path, str | None]:
    """The batch's folder, and a trajectory file, which is what -o may name for one instance."""
    is_file = flags.instance is not None and flags.output is not None and flags.output.suffix == ".json"
    if flags.instance is not None and (is_file or not flags.output):
        return data_folder() / "instances" / str(time.time_ns()), str(flags.output) if is_file else None
    if flags.output and flags.output.is_file():
        raise ConfigError(f"-o {flags.output} is a file. Name a folder.")
    return flags.output or Path(), None


def _jobs(flags: _Flags, config: Config) -> list[Job]:
    usual = PROGRAMBENCH if config.settings.run.prediction == "archive" else "lite"
    found = rows.load(flags.subset or usual, flags.split)
    if flags.instance is not None:
        return plan.make_jobs([rows.pick(found, flags.instance)], config.settings)
    return plan.make_jobs(rows.select(found, flags.pattern, flags.span, flags.shuffle), config.settings, flags.attempts)


def _run(flags: _Flags, config: Config, jobs: list[Job], folder: BatchFolder) -> int:
    run, alone = config.settings.run, flags.instance is not None
    budget = Budget(Bill(run.total_call_limit, run.total_cost_limit), bill_of(folder.journal))
    site = Worksite(config, folder.root, folder.journal, lambda _: budget.admit(), Cancel())
    site = replace(site, config=vetted(site, jobs[0], attended=alone and at_terminal()))
    chosen = [job for job in jobs if folder.status_of(job) not in flags.keep]
    redone = [job for job in chosen if flags.redo_existing or folder.status_of(job) in flags.redo]
    folder.adopt(plan.decisive_settings(config), jobs, redone, flags.allow_changes)
    due = folder.unfinished(chosen)
    runner = Runner(folder, due, budget, config.secrets, site.cancel)
    runner.tell(f"{len(due)} to run and {len(jobs) - len(due)} to skip, in {folder.root}")
    signals: list[int] = []
    try:
        if alone and due:
            take_turn = partial(attended.converse, exit_immediately=flags.exit_immediately)
            show_news = partial(runner.wait, lambda lines: say("\n".join(lines)))
            show_news()
            runner.run(due[0], partial(run_job, site, take_turn=take_turn))
            show_news()
        else:
            signals = _run_all(flags, site, runner)
    finally:
        folder.summarise(now=True)
    left = runner.total - runner.done + runner.unfinished
    say(tally(runner))
    again = "The same command" + (f" without --redo{'-existing' * flags.redo_existing}" if redone else "")
    say(f"{left} unfinished. {again} takes them up." if left else f"Next: treadle report {quote(str(folder.root))}")
    return 0 if not left else 128 + signals[0] if signals else 3 if runner.why_stopped == OVER_BUDGET else 1


def _run_all(flags: _Flags, site: Worksite, runner: Runner) -> list[int]:
    """Returns the signals that came."""

    def on_first_signal() -> None:
        if signals[-1] == signal.SIGINT:
            runner.drain("Interrupted. The running instances may finish; Ctrl-C again stops them too.")
        else:  # whoever sent it will not wait long
            runner.stop("Asked to stop. Saving the work and cleaning up.")

    with ExitStack() as stack:
        execute: Execute = partial(run_job, site)
        if flags.ray is not None:
            from treadle.batch.cluster import Cluster

            cluster = Cluster(flags.ray, flags.ray_cpus, site, runner.budget, runner.draining)
            execute = stack.enter_context(cluster).execute
        signals = stack.enter_context(on_signals(on_first_signal))
        show = stack.enter_context(progress(runner))
        try:
            runner.start(execute, flags.workers)
            runner.wait(show)
        except KeyboardInterrupt:
            runner.tell("Stopping. Saving the work and cleaning up.")
        finally:
            runner.stop()
            runner.wait(show)
    return signals


def _vet_folders(jobs: Sequence[Job], output: Path) -> None:
    """For instances that work on this machine's own files."""
    folders = [Path(job.environment["cwd"]).expanduser().resolve() for job in jobs]
    for job, folder in zip(jobs, folders, strict=True):
        if folder in (output, job_folder(output, job)):
            raise ConfigError(
                f"{job.name} would work in {folder}, among the batch's own files. Put those elsewhere, as in -o runs/a."
            )
    [(folder, sharing)] = Counter(folders).most_common(1)
    if sharing > 1:
        say(
            f"{sharing} instances share the folder {folder}, and will see each other's changes. "
            "environment.cwd may hold {{instance_id}} and {{attempt}}."
        )

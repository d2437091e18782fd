"""Runs one job: readies its environment, takes the turn, collects the work and checks it."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from msgspec import Struct

from treadle.agent.api import Agent, open_agent
from treadle.batch import collect
from treadle.batch.budget import Admit, Metered
from treadle.batch.outcome import RESULT, Outcome, attempt_folder, read_record
from treadle.batch.plan import Job, digest
from treadle.batch.repository import Repository
from treadle.config.layers import Config
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, EnvironmentLost, StorageError, TreadleError
from treadle.core.events import COMPLETED, Json, Listener, TurnEnded
from treadle.core.merging import merge
from treadle.core.text import one_line
from treadle.environments.base import Environment
from treadle.environments.transfer import TransferError
from treadle.formats.files import indented, write_file
from treadle.formats.trajectory import write_trajectory
from treadle.journal.store import Journal
from treadle.models.factory import make_model
from treadle.tools.output import Output

MARKS = "progress.json"
_MODELS_OWN_DOING = (*COMPLETED, "LimitsExceeded", "TimeExceeded", "RepeatedFormatError", "Stuck")
_LONGEST_LOG = 1_000_000

TakeTurn = Callable[[Agent, Job], None]


class Worksite(Struct, frozen=True):
    """What the jobs of one process share."""

    config: Config
    root: Path
    journal: Journal
    admit: Admit
    cancel: Cancel


class Marks(Struct):
    """What a job must remember across a kill, beside its session."""

    session: str
    basis: str  # a digest of the task and the environment that it began with
    start: str | None = None  # the tree that the model began with
    why_no_start: str = ""
    future_commits_hidden: bool = False
    collected: Outcome | None = None  # kept while the check runs, since that may change the files


def job_folder(root: Path, job: Job) -> Path:
    return attempt_folder(root, job.attempt) / job.id


def forget(root: Path, job: Job) -> None:
    """Remove the job's files, so that it starts afresh. Its sessions stay in the journal."""
    for name in (MARKS, RESULT, f"{job.id}.diff", f"{job.id}.traj.json", "check.log", collect.ARCHIVE):
        (job_folder(root, job) / name).unlink(missing_ok=True)


def unused_session(journal: Journal, job: Job) -> str:
    return next(name for name in map(job.session, count(1)) if not journal.find(name))


def settings_for(config: Config, job: Job) -> Json:
    return merge(config.values, {"environment": job.environment})


def open_for(site: Worksite, job: Job, session: str) -> Agent:
    model = Metered(make_model(site.config.settings.model, site.config.variables), site.admit)
    return open_agent(model=model, config=settings_for(site.config, job), session=session, journal=site.journal)


def vetted(site: Worksite, job: Job, attended: bool) -> Config:
    """The settings to run with. Opening an agent finds their faults, and spends nothing."""
    settings = site.config.settings
    with open_for(site, job, unused_session(site.journal, job)) as agent:
        if agent.environment is None:
            raise ConfigError("A batch needs a shell. Put bash among agent.tools.")
        if attended or settings.agent.mode == "yolo":
            return site.config
        if not agent.environment.isolated:
            raise ConfigError(
                f"In the {settings.environment.environment_class} environment the model's commands can reach your "
                "files, and a batch cannot ask about each. Add -y to allow that, or use a container or --sandbox."
            )
    return Config([site.config.values, {"agent.allowed_tools": [*settings.agent.allowed_tools, "bash"]}])


def run_job(
    site: Worksite, job: Job, listener: Listener, take_turn: TakeTurn | None = None, session: str = ""
) -> Outcome:
    """Go on from where the job was left, if its environment is still there, or else start afresh in `session`."""

    def run(marks: Marks) -> Outcome | None:
        with open_for(site, job, marks.session) as agent:
            agent.session.listeners.append(listener)
            instance = _Instance(site, job, agent, marks, take_turn)
            return instance.go_on() if agent.state.context.instructions else instance.begin()

    marks = read_record(job_folder(site.root, job) / MARKS, Marks)
    basis = digest((job.task, job.environment, job.startup))
    if marks and marks.basis == basis and (outcome := run(marks)):
        return outcome
    forget(site.root, job)
    outcome = run(Marks(session or unused_session(site.journal, job), basis))
    assert outcome, "a new session has nothing to reattach to"
    return outcome


def _is_final(ended: TurnEnded | None) -> bool:
    return ended is not None and (ended.status in _MODELS_OWN_DOING or ended.error in ("overflow", "refusal"))


class _Instance:
    def __init__(self, site: Worksite, job: Job, agent: Agent, marks: Marks, take_turn: TakeTurn | None) -> None:
        assert agent.environment, "the settings were vetted"
        self._site, self._job, self._agent, self._marks, self._take_turn = site, job, agent, marks, take_turn
        self._environment: Environment = agent.environment
        self._run, self._folder = agent.settings.run, job_folder(site.root, job)

    def begin(self) -> Outcome:
        try:
            self._prepare()
        except Cancelled:
            return self._outcome(TurnEnded("Interrupted", "Stopped before it began."))
        except StorageError:
            raise
        except TreadleError as error:
            return self._outcome(TurnEnded("EnvironmentLost", self._agent.config.secrets.redact(str(error))))
        self._save_marks()
        return self._finish(attached=True)

    def go_on(self) -> Outcome | None:
        """None if the work is gone with the environment. A submission or a collected diff outlives that."""
        previous = self._agent.state.environment
        try:
            if not (previous and (previous.identity or self._environment.folder)):
                raise EnvironmentLost("Nothing tells its file system from a new one.")
            self._environment.start(previous.identity, self._site.cancel, self._agent.session.show)
        except Cancelled:
            return self._outcome(TurnEnded("Interrupted", "Stopped before it was resumed."))
        except EnvironmentLost:
            submitted = self._agent.state.turn.completed and self._run.prediction == "submission"
            return self._finish(attached=False) if submitted or self._marks.collected else None
        return self._finish(attached=True)

    def _prepare(self) -> None:
        environment, cancel = self._environment, self._site.cancel
        if environment.folder and self._job.startup:
            with suppress(OSError):  # `start` says what is wrong
                Path(environment.folder).mkdir(parents=True, exist_ok=True)
        environment.start(None, cancel, self._agent.session.show)
        if self._job.startup:
            code, output = self._command(self._job.startup)
            if code != 0:
                how = "ran out of time (run.timeout)" if code is None else f"failed with exit code {code}"
                raise EnvironmentLost(f"run.env_startup_command {how}. {output[-1000:]}".strip())
        try:
            self._mark_start(cancel.within(self._run.timeout))
        except Cancelled:
            cancel.check()
            raise EnvironmentLost("git ran out of time (run.timeout).") from None

    def _mark_start(self, cancel: Cancel) -> None:
        environment, marks, repository = self._environment, self._marks, self._repository()
        in_container = environment.isolated and not environment.folder and self._agent.settings.environment.image
        hides = self._run.hide_future_commits and in_container
        marks.why_no_start = repository.absence(cancel)
        if not marks.why_no_start:
            marks.future_commits_hidden = bool(hides and repository.hide_future(cancel))
            marks.start = repository.snapshot(cancel)
        elif hides or self._run.prediction == "diff":
            raise EnvironmentLost(
                f"{'run.hide_future_commits' if hides else 'run.prediction=diff'} needs git and a repository. "
                f"Change it, or check environment.cwd: {marks.why_no_start}"
            )

    def _finish(self, attached: bool) -> Outcome:
        agent = self._agent
        if not (agent.state.context.instructions and _is_final(agent.state.turn.ended)):
            self._turn()
        outcome = self._marks.collected or self._collect(attached)
        extra = {"instance_id": self._job.id}
        write_trajectory(self._folder / f"{self._job.id}.traj.json", agent.events(), agent.config.to_publish(), extra)
        if self._job.check and outcome.finished:
            self._marks.collected = outcome
            self._save_marks()
            try:
                self._check(outcome, attached)
            except Cancelled:
                return self._outcome(TurnEnded("Interrupted", "Stopped during the check."))
        return outcome

    def _turn(self) -> None:
        if self._take_turn:
            self._take_turn(self._agent, self._job)
        elif self._agent.state.context.instructions:
            self._agent.resume(cancel=self._site.cancel)
        else:
            self._agent.run(self._job.task, cancel=self._site.cancel)

    def _collect(self, attached: bool) -> Outcome:
        state = self._agent.state
        ended = state.turn.ended if state.context.instructions else None
        ended = ended or TurnEnded("Interrupted", "The turn did not end.")
        outcome = self._outcome(ended)
        outcome.finished = _is_final(ended)
        if outcome.finished:
            outcome.prediction_from = self._run.prediction
            if outcome.prediction_from == "submission" and ended.status != "Submitted":
                outcome.prediction_from = "diff"
            outcome.prediction = ended.text if outcome.prediction_from == "submission" else None
        try:
            if not attached:
                raise EnvironmentLost("The environment is gone.")
            self._take_out(outcome, Cancel(self._run.timeout))  # also after an interrupt
        except (TransferError, EnvironmentLost, Cancelled) as error:
            why = self._agent.config.secrets.redact(str(error)) or "It took longer than run.timeout."
            outcome.flags.append(f"the work could not be collected: {one_line(why, 300)}")
            if outcome.prediction_from != "submission":
                outcome.prediction_from, outcome.prediction = "", None
                outcome.finished &= isinstance(error, TransferError)  # git or tar would only fail again
        return outcome

    def _take_out(self, outcome: Outcome, cancel: Cancel) -> None:
        secrets, start = self._agent.config.secrets, self._marks.start
        if self._run.prediction == "archive":
            if outcome.finished:  # the benchmark's harness takes any archive for a finished one
                collect.save_archive(self._environment, self._folder / collect.ARCHIVE, secrets, cancel)
            with suppress(TransferError):  # the model may do as it likes with that repository
                if start:
                    self._save_diff(start, outcome, cancel)
        elif start:
            diff = self._save_diff(start, outcome, cancel)
            if outcome.prediction_from == "diff":
                outcome.prediction = diff
            if outcome.finished:
                collect.vet_prediction(self._repository(), start, diff, outcome, cancel)
        elif outcome.prediction_from == "diff":
            raise TransferError(self._marks.why_no_start)

    def _save_diff(self, start: str, outcome: Outcome, cancel: Cancel) -> str:
        path = self._folder / f"{self._job.id}.diff"
        return collect.save_diff(self._repository(), start, path, outcome, self._agent.config.secrets, cancel)

    def _check(self, outcome: Outcome, attached: bool) -> None:
        if attached:
            with suppress(EnvironmentLost):
                code, output = self._command(self._job.check)
                write_file(self._folder / "check.log", output.encode())
                outcome.passed = code == 0
                outcome.flags += ["the check ran out of time (run.timeout)"] if code is None else []
                return
        outcome.flags.append("not checked: the environment is gone")

    def _command(self, command: str) -> tuple[int | None, str]:
        """The exit code, or None if time ran out, and the output."""
        output, code = Output(_LONGEST_LOG, self._agent.config.secrets, lambda _: None), None
        try:
            code = self._environment.run(command, output.write, self._site.cancel.within(self._run.timeout))
        except Cancelled:
            self._site.cancel.check()
        output.close()
        return code, output.text(_LONGEST_LOG)

    def _outcome(self, ended: TurnEnded) -> Outcome:
        agent, settings = self._agent, self._agent.settings.environment
        over_budget = isinstance(agent.model, Metered) and agent.model.refused
        message = "The batch reached its total limit." if over_budget else ended.text
        cut_by_engine = re.search(r"--net(work)?[ =]none", " ".join((*settings.run_args, *settings.exec_args)))
        cut_by_default = bool(settings.image and cut_by_engine) or settings.environment_class == "bubblewrap"
        return Outcome(
            self._job.id,
            self._job.attempt,
            ended.status,
            error="budget" if over_budget else ended.error,
            message="" if ended.status in COMPLETED else message,
            model=agent.settings.model.model_name or agent.model.name,
            session=agent.session.name,
            steps=agent.state.turn.steps,
            seconds=round(agent.state.turn.seconds, 3),
            usage=agent.state.spent.usage,
            cost=agent.state.spent.cost,
            future_commits_hidden=self._marks.future_commits_hidden,
            network_off=cut_by_default if settings.network is None else not settings.network,
        )

    def _repository(self) -> Repository:
        return Repository(self._environment, self._run, self._site.root)

    def _save_marks(self) -> None:
        write_file(self._folder / MARKS, indented(self._marks))

"""A batch's settings, and the jobs that they make of its rows."""

import shlex
from collections.abc import Iterator, Sequence
from functools import reduce
from hashlib import sha256

import msgspec
from msgspec import Struct

from treadle.batch.rows import Row, all_or_faults
from treadle.batch.sources import PROGRAMBENCH
from treadle.config.layers import Config
from treadle.config.schema import Settings
from treadle.config.sources import Spec, read_spec
from treadle.config.templates import render
from treadle.core.errors import ConfigError
from treadle.core.events import Json
from treadle.core.merging import merge
from treadle.core.text import well_formed
from treadle.environments.builtin import BuiltinEnvironment
from treadle.environments.factory import environment_class

_DEFAULTS = {
    "agent": {"finish": "submit", "project_instructions": False, "checkpoints": False, "trace": False},
    "environment": {"environment_class": "docker"},
}
_REBUILD = "Write, from nothing, a program that behaves exactly as the given one does."
# These have no bearing on results, so they may change from one run to the next.
_FREE_TO_CHANGE = (
    *("agent.mode", "agent.confirm_exit", "agent.output_path", "agent.trace"),
    *("model.retries", "model.max_retry_wait", "model.timeout", "model.auth"),
    *("environment.pull_timeout", "environment.remove_image", "run.total_cost_limit", "run.total_call_limit"),
)


class Job(Struct, frozen=True):
    """One attempt at one instance, with every template filled in."""

    id: str
    attempt: int
    task: str
    environment: Json  # laid over the batch's `environment` section
    startup: str = ""
    check: str = ""

    @property
    def name(self) -> str:
        return job_name(self.id, self.attempt)

    def session(self, run: int) -> str:
        """Each fresh start is a session of its own. No id holds a colon."""
        return self.name if run == 1 else f"{self.name}:run-{run}"


def job_name(instance: str, attempt: int) -> str:
    return instance if attempt == 1 else f"{instance}:attempt-{attempt}"


def configure(specs: Sequence[Spec], subset: str | None) -> Config:
    """Files are read once, here. With no file or profile among the specs, the benchmark's own profile applies."""
    layers = [read_spec(spec) for spec in specs]
    if all(layer.source == "flags" or layer.source.startswith("-c ") for layer in layers):
        layers.insert(0, read_spec(PROGRAMBENCH if subset == PROGRAMBENCH else "swebench"))
    defaults = _DEFAULTS | ({"run": read_spec(PROGRAMBENCH).values["run"]} if subset == PROGRAMBENCH else {})

    def merged() -> Config:
        return Config([reduce(merge, (layer.values for layer in layers), defaults)])

    if not takes_image(merged().settings):  # what our profiles say of an image's start-up file does not hold here
        for layer in layers:
            if layer.source.startswith("profile "):
                layer.values.get("environment", {}).get("env", {}).pop("BASH_ENV", None)
    return merged()


def takes_image(settings: Settings) -> bool:
    """A class of the user's own is offered one, which it may leave."""
    kind = environment_class(settings.environment.environment_class)
    return not issubclass(kind, BuiltinEnvironment) or "image" in kind.required


def make_jobs(rows: Sequence[Row], settings: Settings, attempts: int = 1) -> list[Job]:
    """All first attempts come before any second."""
    with_image = takes_image(settings)

    def to_job(pair: tuple[Row, int]) -> Job:
        try:
            return _job(*pair, settings, with_image)
        except ConfigError as error:
            raise ConfigError(f"{pair[0].place}: {error}") from None

    return all_or_faults(to_job, ((row, attempt) for attempt in range(1, attempts + 1) for row in rows))


def _job(row: Row, attempt: int, settings: Settings, with_image: bool) -> Job:
    run = settings.run
    variables = {"quote": lambda value: shlex.quote(str(value)), "attempt": attempt, **row.fields}

    def fill(key: str, template: str | None) -> str:
        return well_formed(render(key, template or "", variables))

    task = fill("run.task", run.task) or _text(row, "problem_statement") or _REBUILD * (run.prediction == "archive")
    if not task.strip():
        raise ConfigError("problem_statement is missing or empty. Fill it in, or set run.task to a template.")
    environment = {"cwd": fill("environment.cwd", settings.environment.cwd)}
    if with_image:
        environment["image"] = _image(row, fill("environment.image", settings.environment.image), settings)
    check = _text(row, "check_command") or fill("run.check_command", run.check_command)
    startup = fill("run.env_startup_command", run.env_startup_command)
    return Job(row.id, attempt, task, environment, startup.strip(), check.strip())


def _text(row: Row, column: str) -> str:
    if not isinstance(value := row.fields.get(column), str | None):
        raise ConfigError(f"{column} must be text, and is a {type(value).__name__}. Put it in quotes.")
    return well_formed(value or "")


def _image(row: Row, configured: str, settings: Settings) -> str:
    official = f"docker.io/swebench/sweb.eval.x86_64.{row.id.replace('__', '_1776_')}:latest".lower()
    named = (_text(row, column).strip() for column in ("image", "image_name", "docker_image"))
    image = next(filter(None, named), configured or official)
    is_whole = ":" in image.rpartition("/")[2] or image.startswith(("/", ".")) or image.endswith(".sif")
    return image if is_whole or not settings.run.image_tag else f"{image}:{settings.run.image_tag}"


def decisive_settings(config: Config) -> Json:
    """By dotted name, what bears on results and is not a default. It holds no key."""
    defaults = dict(_flattened(msgspec.json.decode(msgspec.json.encode(Settings()))))
    return {
        key: value
        for key, value in _flattened(config.to_publish())
        if key not in _FREE_TO_CHANGE and (key, value) not in defaults.items()
    }


def _flattened(values: Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def digest(value: object) -> str:
    return sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]

"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from treadle.config.sources import Spec
from treadle.core.errors import ConfigError
from treadle.journal.rows import DEFAULT_USER
from treadle.journal.store import Journal
from treadle.system import data_folder

Command = Callable[..., Any]

DEMO_JOURNAL = "demo.db"


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def store_options(command: Command) -> Command:
    """Adds --user and --demo, and passes `journal` and `user`."""

    @click.option("--user", default=DEFAULT_USER, metavar="NAME", help="Whose sessions. Users never see each other's.")
    @click.option("--demo", is_flag=True, help="The offline demo, which needs no key and keeps its own sessions.")
    @functools.wraps(command)
    def with_journal(demo: bool, **arguments: Any) -> Any:
        with Journal(data_folder() / DEMO_JOURNAL if demo else None) as journal:
            return command(journal=journal, **arguments)

    return with_journal


def settings_options(command: Command) -> Command:
    """Adds the flags that choose settings, and passes them as `specs`, in the order in which they apply."""

    @options(
        click.option("-m", "--model", metavar="MODEL", help="Such as anthropic/claude-sonnet-4-5 or openai/gpt-5."),
        click.option("-y", "--yolo", is_flag=True, help="Run commands without asking."),
        click.option("--sandbox", is_flag=True, help="Run commands unasked, with only this folder and no network."),
        click.option(
            "-l", "--cost-limit", type=float, metavar="COST", help="Dollars a turn: 3 unless set, 0 for none."
        ),
        click.option("-c", "--config", multiple=True, metavar="SPEC", help="A YAML file, a profile or key=value."),
        click.option(
            "--docs",
            type=click.Path(exists=True, file_okay=False, resolve_path=True),
            help="Documents that the model may search.",
        ),
        click.option("--model-class", metavar="CLASS", help="A protocol and action format, or an import path."),
        click.option("--environment-class", metavar="CLASS", help="local, bubblewrap, docker, singularity, …"),
        click.option("--agent-class", metavar="CLASS", help="The import path of a subclass of Agent."),
    )
    @functools.wraps(command)
    def with_specs(config: tuple[str, ...], yolo: bool, sandbox: bool, **arguments: Any) -> Any:
        if sandbox and arguments["environment_class"] not in (None, "bubblewrap"):
            raise ConfigError("--sandbox is the bubblewrap environment. Leave out it or --environment-class.")
        chosen_environment = arguments.pop("environment_class")
        flags = {
            "model.model_name": arguments.pop("model"),
            "model.model_class": arguments.pop("model_class"),
            "agent.mode": "yolo" if yolo else None,
            "agent.cost_limit": arguments.pop("cost_limit"),
            "agent.docs": arguments.pop("docs"),
            "agent.agent_class": arguments.pop("agent_class"),
            "environment.environment_class": "bubblewrap" if sandbox else chosen_environment,
        }
        specs: list[Spec] = [*config, {key: value for key, value in flags.items() if value is not None}]
        return command(specs=specs, **arguments)

    return with_specs


def latest_here(journal: Journal, user: str) -> str:
    for session in journal.sessions(user, Path.cwd().resolve(), limit=1):
        return session.name
    raise ConfigError("No session has run in this folder. Name one; `treadle sessions list` shows them all.")

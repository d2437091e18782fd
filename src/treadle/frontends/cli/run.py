"""`treadle [TASK]` and `treadle resume`."""

import os
import sys
from pathlib import Path
from stat import S_ISFIFO
from typing import Any

import click

from treadle import __version__
from treadle.agent.api import LONGEST_TASK
from treadle.config.layers import Config
from treadle.config.sources import Spec
from treadle.core.errors import ConfigError
from treadle.core.events import COMPLETED
from treadle.frontends import unattended
from treadle.frontends.cli import COMMANDS
from treadle.frontends.cli.common import DEMO_JOURNAL, latest_here, options, settings_options, store_options
from treadle.frontends.launch import Launch, at_terminal
from treadle.journal.store import Journal

_EPILOG = "\b\nCommands:\n" + "\n".join(f"  {name:9} {summary}" for name, (_, summary) in COMMANDS.items())

_run_options = options(
    click.option("-t", "--task", metavar="TASK|-", help="The task, or - to read it from standard input."),
    settings_options,
    click.option("-s", "--session", metavar="NAME", help="Create this session, or continue it."),
    click.option("--continue", "go_on", is_flag=True, help="Continue the latest session in this folder."),
    click.option("--image", "images", multiple=True, metavar="FILE", help="Attach an image to the task."),
    click.option("-o", "--output", type=click.Path(dir_okay=False), help="Write a trajectory file."),
    click.option("--json", "as_json", is_flag=True, help="Print every event as a line of JSON."),
    click.option("--exit-immediately", is_flag=True, help="Leave when the turn ends, and ask for no more."),
    store_options,
)


@click.command(epilog=_EPILOG)
@click.argument("words", nargs=-1, metavar="[TASK]")
@_run_options
@click.version_option(__version__, message="treadle %(version)s")
def command(words: tuple[str, ...], task: str | None, session: str | None, go_on: bool, **rest: Any) -> int:
    """A coding agent that starts at once and loses nothing.

    At a terminal it holds a conversation. Otherwise it runs one task, given as an argument or on standard input, and
    prints the answer.

    \b
      treadle --demo                          try it, with no key
      treadle "Why does test_login fail?"     ask before each command
      treadle -y -t - < task.md > answer.md   run unattended
    """
    if words and task is not None:
        raise click.UsageError(f"The task is given twice: with -t, and as {words[0]!r}. Put quotes around it.")
    if session and go_on:
        raise click.UsageError("Give -s or --continue, not both.")
    if words:
        _refuse_a_mistyped_command(words)
    if go_on:
        session = latest_here(rest["journal"], rest["user"])
    return _start(" ".join(words) if words else task, session, resume=False, **rest)


@click.command()
@click.argument("name", required=False, metavar="[SESSION]")
@_run_options
def resume(name: str | None, task: str | None, session: str | None, go_on: bool, **rest: Any) -> int:
    """Finish a turn that was cut short: by default, the latest in this folder. -t adds a comment."""
    journal, user = rest["journal"], rest["user"]
    if not (name := name or session):
        unfinished = (
            info.name for info in journal.sessions(user, Path.cwd().resolve()) if info.status not in COMPLETED
        )
        name = next(unfinished, None) or latest_here(journal, user)
    if rest["images"]:
        raise click.UsageError("An image goes with a new task. Use -s SESSION instead of resume.")
    return _start(task, journal.get(name, user).name, resume=True, **rest)


def _refuse_a_mistyped_command(words: tuple[str, ...]) -> None:
    """Several unquoted words are a task too, so only their first is looked at, and more strictly."""
    from difflib import get_close_matches

    for name in get_close_matches(words[0].lower(), COMMANDS, 1, 0.74 if len(words) == 1 else 0.85):
        if " " not in words[0]:
            raise ConfigError(f"Did you mean `treadle {name}`? A command comes first. To send this as a task, use -t.")


def _start(
    task: str | None,
    session: str | None,
    resume: bool,
    journal: Journal,
    user: str,
    specs: list[Spec],
    images: tuple[str, ...],
    output: str | None,
    as_json: bool,
    exit_immediately: bool,
) -> int:
    demo = journal.path.name == DEMO_JOURNAL
    specs = [*["demo"] * demo, *specs, *([{"agent.output_path": output}] if output else [])]
    converse = at_terminal() and not as_json
    if task is None and not resume:
        task = Config(specs).settings.run.task
    if task == "-" or (task is None and not resume and sys.stdin and not sys.stdin.isatty()):
        task, converse = _read_standard_input(), False
    elif task and sys.stdin and S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode):
        click.echo("The task is given, so piped input is not read. To send both, pipe both, with -t -.", err=True)
    launch = Launch(journal, user, demo, specs, session, task, images, resume, exit_immediately)
    if converse:
        from treadle.frontends import terminal

        return terminal.run(launch)
    if not resume and not (task or "").strip():
        raise ConfigError('There is no task, and no terminal to ask at. Give one with -t "…", or pipe it in.')
    return unattended.run(launch, as_json)


def _read_standard_input() -> str:
    return sys.stdin.buffer.read(4 * LONGEST_TASK + 4).decode("utf-8-sig", "replace")

"""`treadle diff`, `undo` and `redo`."""

import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import click

from treadle.core.text import visible
from treadle.frontends.cli.common import latest_here, options, store_options
from treadle.journal.session import Session
from treadle.journal.store import Journal
from treadle.workspace import undo
from treadle.workspace.checkpoints import Restored

_session_options = options(click.argument("name", required=False, metavar="[SESSION]"), store_options)


@click.command()
@click.option("--all", "whole_session", is_flag=True, help="Every turn's changes together.")
@_session_options
def diff_command(journal: Journal, user: str, name: str | None, whole_session: bool) -> None:
    """Print, as a patch, the latest turn that changed files. By default, of the latest session in this folder."""
    patch = undo.diff(journal.events(name or latest_here(journal, user), user), whole_session)
    if not patch:
        click.echo(undo.NO_CHANGES, err=True)
    elif sys.stdout.isatty():
        for line in visible(patch.decode(errors="replace")).splitlines():
            click.secho(line, fg={"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))
    else:
        sys.stdout.buffer.write(patch)


@click.command()
@_session_options
def undo_command(journal: Journal, user: str, name: str | None) -> None:
    """Take back the latest turn: its files, and its part of the conversation."""
    _move(journal, user, name, undo.undo, "took back")


@click.command()
@_session_options
def redo_command(journal: Journal, user: str, name: str | None) -> None:
    """Bring back the turn that was undone."""
    _move(journal, user, name, undo.redo, "brought back")


def _move(journal: Journal, user: str, name: str | None, move: Callable[[Session], Restored], done: str) -> None:
    info = journal.get(name or latest_here(journal, user), user)
    with closing(Session(journal, info.name, user, Path(info.folder))) as session:
        files = move(session)
    click.echo(visible(files.report(f"In {info.name}, {done}")))

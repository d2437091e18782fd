"""`treadle sessions`."""

import sys
import time

import click
import msgspec

from treadle.core.events import ModelReply, Redone, TurnEnded, TurnStarted, Undone
from treadle.core.text import visible
from treadle.core.transcript import spoken
from treadle.frontends.cli.common import latest_here, store_options
from treadle.frontends.cli.exchange import export_command, import_command
from treadle.journal.store import Journal

_LISTED = 30

_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


@click.group(commands={"export": export_command, "import": import_command})
def command() -> None:
    """Every conversation and run is a session, kept until you delete it."""


def _print_lines(items: list[object]) -> None:
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(items))


@command.command("list")
@click.option("-n", "--limit", type=click.IntRange(0), help=f"How many: {_LISTED}, or all with --json. 0 is all.")
@_json_option
@store_options
def list_command(journal: Journal, user: str, limit: int | None, as_json: bool) -> None:
    """List sessions, the latest first."""
    limit = (0 if as_json else _LISTED) if limit is None else limit
    sessions = journal.sessions(user, limit=limit)
    if as_json:
        _print_lines([*sessions])
        return
    width = min(max((len(session.name) for session in sessions), default=0), 32)
    lines = [
        f"{session.name:{width}}  {time.strftime('%Y-%m-%d %H:%M', time.localtime(session.updated))}  "
        f"{session.status or 'unfinished':14}  {session.title[:60]}"
        for session in sessions
    ]
    click.echo(visible("\n".join(lines)) or "There are no sessions yet.")
    if sessions and len(sessions) == limit:
        click.echo("There may be more: -n 0 lists all.", err=True)


@command.command()
@click.argument("name", required=False)
@_json_option
@store_options
def show(journal: Journal, user: str, name: str | None, as_json: bool) -> None:
    """Print a session, with the numbers of its turns and steps. By default, the latest in this folder."""
    session = journal.get(name or latest_here(journal, user), user)
    turns = steps = 0
    for _, event in journal.read(session, without="" if as_json else "output_kept"):
        if as_json:
            _print_lines([event])
            continue
        speaker, text = spoken(event)
        match event:
            case TurnStarted():
                turns += 1
                speaker = f"turn {turns}: user"
            case ModelReply():
                steps += 1
                speaker, text = f"step {steps}: assistant", text or "(nothing)"
            case TurnEnded():
                click.secho(visible(f"[{event.status}]" + f" {event.text}" * (event.status != "Answered")), dim=True)
            case Undone():
                click.secho("[the latest turn was undone]", dim=True)
            case Redone():
                click.secho("[the turn that was undone last was redone]", dim=True)
        if text:
            click.secho(f"[{speaker}]", bold=True)
            click.echo(visible(text.rstrip()) + "\n")


@command.command()
@click.argument("words", nargs=-1, required=True)
@click.option("-n", "--limit", type=click.IntRange(1), default=20, show_default=True)
@_json_option
@store_options
def search(journal: Journal, user: str, words: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Find the sessions in which one message holds all the words."""
    hits = journal.search(" ".join(words), user, limit)
    if as_json:
        _print_lines([*hits])
    elif not hits:
        click.echo("No session holds all of those words.", err=True)
    else:
        for hit in hits:
            click.echo(f"{click.style(visible(hit.session), bold=True)}  {hit.speaker}: {visible(hit.excerpt)}")


@command.command()
@click.argument("name")
@click.argument("new_name", required=False)
@click.option("--turn", type=int, help="Keep up to the end of this turn.")
@click.option("--step", type=int, help="Keep up to the end of this step. `sessions show` has the numbers.")
@store_options
def fork(journal: Journal, user: str, name: str, new_name: str | None, turn: int | None, step: int | None) -> None:
    """Branch off a session, and print the name of the branch. Files are not copied."""
    click.echo(journal.fork(name, new_name, user, turn=turn, step=step).name)


@command.command()
@click.argument("name")
@click.argument("new_name")
@store_options
def rename(journal: Journal, user: str, name: str, new_name: str) -> None:
    """Give a session another name."""
    journal.rename(name, new_name, user)


@command.command()
@click.argument("names", nargs=-1, required=True)
@store_options
def delete(journal: Journal, user: str, names: tuple[str, ...]) -> None:
    """Erase sessions from the disk. Their forks stay whole."""
    for session in [journal.get(name, user) for name in dict.fromkeys(names)]:
        journal.delete(session.name, user)
        click.echo(f"Deleted {session.name}.", err=True)

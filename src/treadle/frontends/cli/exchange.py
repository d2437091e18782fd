"""treadle sessions export, and treadle sessions import."""

import sys
from pathlib import Path
from typing import get_args

import click

from treadle.core.text import visible
from treadle.formats.exporting import Format, export
from treadle.formats.files import write_file
from treadle.frontends.cli.common import latest_here, store_options
from treadle.journal.store import Journal

_BY_ENDING: dict[str, Format] = {".traj.json": "traj", ".atif.json": "atif", ".md": "markdown", ".html": "html"}


@click.command("export")
@click.argument("name", required=False)
@click.option(
    "--format",
    "form",
    type=click.Choice(get_args(Format)),
    help="jsonl, unless the file's name ends in .traj.json, .atif.json, .md or .html.",
)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Instead of standard output.")
@store_options
def export_command(journal: Journal, user: str, name: str | None, form: Format | None, output: Path | None) -> None:
    """Write a session, or the latest one in this folder, as a file for people or programs."""
    name = name or latest_here(journal, user)
    implied = (known for ending, known in _BY_ENDING.items() if output and output.name.lower().endswith(ending))
    data = export(journal.events(name, user), name, form or next(implied, "jsonl"))
    if output and str(output) != "-":
        write_file(output, data)
    else:
        click.echo(visible(data.decode()) if sys.stdout.isatty() else data, nl=False)


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--name", help="The new session's name. By default, the file's.")
@store_options
def import_command(journal: Journal, user: str, file: Path, name: str | None) -> None:
    """Make a session in this folder from a jsonl export or a trajectory, and print its name."""
    from treadle.formats.importing import importable

    name = name or file.stem.removesuffix(".traj")
    click.echo(journal.create(name, importable(file), Path.cwd().resolve(), user).name)

"""treadle inspect."""

import os
import sys
from contextlib import closing

import click

from treadle.core.errors import ConfigError
from treadle.frontends.cli.common import store_options
from treadle.journal.store import Journal


@click.command("inspect")
@click.argument("target", metavar="[PATH|SESSION]", required=False)
@click.option("--reasoning/--no-reasoning", default=True, help="Show the model's reasoning at first.")
@store_options
def command(journal: Journal, user: str, target: str | None, reasoning: bool) -> None:
    """Browse sessions, trajectory files and batch folders, step by step and as they run."""
    from treadle.frontends.inspector.runs import Shelf

    with closing(Shelf(journal, user, target)) as shelf:
        if not (sys.stdin.isatty() and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
            raise ConfigError("The inspector needs a terminal. Without one, use `treadle sessions show` or `export`.")
        from treadle.frontends.inspector.app import Inspector

        inspector = Inspector(shelf, reasoning)
        inspector.run()
        sys.exit(inspector.return_code)

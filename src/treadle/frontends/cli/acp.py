"""`treadle acp`."""

import asyncio
import os
import stat

import click

from treadle.config.layers import Config
from treadle.config.sources import Spec
from treadle.core.errors import ConfigError
from treadle.frontends.cli.common import DEMO_JOURNAL, settings_options, store_options
from treadle.journal.store import Journal
from treadle.plugins import needs_extra


@click.command()
@settings_options
@store_options
def command(specs: list[Spec], journal: Journal, user: str) -> None:
    """Serve an editor over the Agent Client Protocol. The flags apply to every session."""
    with needs_extra("acp"):
        from treadle.frontends.acp.server import serve

    specs = [*["demo"] * (journal.path.name == DEMO_JOURNAL), *specs]
    Config(specs)  # bad flags are refused at once
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in (os.fstat(0).st_mode, os.fstat(1).st_mode)):
        raise ConfigError("`treadle acp` talks to an editor through pipes. Add it to your editor as a custom agent.")
    asyncio.run(serve(journal, user, specs))

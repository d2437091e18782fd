"""The conversation at a terminal.

Only prompt_toolkit is loaded before the first prompt. `view` and what it imports load while the user types.
"""

from contextlib import closing

from msgspec.structs import replace
from prompt_toolkit.utils import is_dumb_terminal

from treadle.config.layers import Config
from treadle.core.errors import ConfigError
from treadle.frontends import unattended
from treadle.frontends.cli.common import DEMO_JOURNAL
from treadle.frontends.launch import Launch
from treadle.frontends.terminal.conversation import Conversation
from treadle.journal.store import Journal
from treadle.system import data_folder

_DEMO_SESSION = "window-1"


def run(launch: Launch) -> int:
    """Hold a conversation, and return the exit code."""
    if is_dumb_terminal():
        if launch.task or launch.resume:
            return unattended.run(launch, as_json=False)
        raise ConfigError(
            "TERM says that this terminal cannot move its cursor, which a conversation needs. "
            'Give a task, as in `treadle -s NAME "…"`, or set TERM=xterm if it can.'
        )
    if _lacks_a_model(launch):
        from treadle.frontends.setup import first_run

        if not first_run():
            with Journal(data_folder() / DEMO_JOURNAL) as journal:
                return run(replace(launch, journal=journal, demo=True, specs=["demo", *launch.specs]))
    if launch.demo and not launch.session:
        launch = replace(launch, session=_DEMO_SESSION)
    with closing(Conversation(launch)) as conversation:
        return conversation.hold()


def _lacks_a_model(launch: Launch) -> bool:
    model = Config(launch.specs).settings.model
    if model.model_name or model.model_class:
        return False
    return not (launch.session and launch.journal.find(launch.session, launch.user))  # a session remembers its own

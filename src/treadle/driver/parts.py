"""What the driver works with."""

from collections.abc import Callable

from msgspec import Struct

from treadle.core.events import ModelReply
from treadle.core.settings import AgentSettings, ContextSettings
from treadle.environments.base import Environment
from treadle.journal.session import Session
from treadle.models.base import Model
from treadle.tools.approval import Approve, Permissions
from treadle.tools.toolbox import Toolbox


class Parts(Struct, frozen=True):
    session: Session
    settings: AgentSettings
    context: ContextSettings
    model: Model
    window: Callable[[], int | None]
    toolbox: Toolbox
    environment: Environment | None
    permissions: Permissions
    approve: Approve | None
    reword: Callable[[ModelReply, str], str]  # a complaint about a reply, as the model is to be shown it
    before_change: Callable[[], None]  # called before each call that may change something

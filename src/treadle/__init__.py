"""treadle: a coding agent and agent runtime. Each name below is loaded when it is first used."""

__version__ = "1.0.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.agent.api import Agent as Agent
    from treadle.agent.result import Result as Result
    from treadle.core import events as events
    from treadle.core.cancel import Cancel as Cancel
    from treadle.core.errors import Cancelled as Cancelled
    from treadle.core.errors import ConfigError as ConfigError
    from treadle.core.errors import EnvironmentLost as EnvironmentLost
    from treadle.core.errors import ModelError as ModelError
    from treadle.core.errors import SessionBusy as SessionBusy
    from treadle.core.errors import StorageError as StorageError
    from treadle.core.errors import TreadleError as TreadleError
    from treadle.core.events import ModelReply as ModelReply
    from treadle.core.events import ToolCall as ToolCall
    from treadle.core.events import ToolSpec as ToolSpec
    from treadle.core.events import Usage as Usage
    from treadle.core.prompt import Prompt as Prompt
    from treadle.core.prompt import UserMessage as UserMessage
    from treadle.environments.base import Environment as Environment
    from treadle.environments.bubblewrap import BubblewrapEnvironment as BubblewrapEnvironment
    from treadle.environments.docker import DockerEnvironment as DockerEnvironment
    from treadle.environments.local import LocalEnvironment as LocalEnvironment
    from treadle.journal.store import Journal as Journal
    from treadle.models.base import Model as Model
    from treadle.models.scripted import FunctionModel as FunctionModel
    from treadle.models.scripted import ScriptedModel as ScriptedModel
    from treadle.tools.base import Tool as Tool
    from treadle.tools.base import ToolContext as ToolContext
    from treadle.tools.base import ToolError as ToolError
    from treadle.tools.base import ToolResult as ToolResult
    from treadle.tools.function import tool as tool

_EXPORTS = {
    "agent.api": "Agent",
    "agent.result": "Result",
    "core": "events",
    "core.cancel": "Cancel",
    "core.errors": "Cancelled ConfigError EnvironmentLost ModelError SessionBusy StorageError TreadleError",
    "core.events": "ModelReply ToolCall ToolSpec Usage",
    "core.prompt": "Prompt UserMessage",
    "environments.base": "Environment",
    "environments.bubblewrap": "BubblewrapEnvironment",
    "environments.docker": "DockerEnvironment",
    "environments.local": "LocalEnvironment",
    "journal.store": "Journal",
    "models.base": "Model",
    "models.scripted": "FunctionModel ScriptedModel",
    "tools.base": "Tool ToolContext ToolError ToolResult",
    "tools.function": "tool",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'treadle' has no attribute {name!r}")
        return getattr(__import__(f"treadle.{_HOMES[name]}", fromlist=[name]), name)

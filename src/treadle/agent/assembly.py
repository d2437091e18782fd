"""Turns settings into a model, an environment and tools."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any

from treadle.agent.prompts import Prompts
from treadle.config.keys import for_commands
from treadle.config.layers import Config
from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError
from treadle.core.text import suggest
from treadle.environments.base import Environment
from treadle.environments.factory import make_environment
from treadle.journal.session import Session
from treadle.models.base import Model
from treadle.models.factory import make_model
from treadle.plugins import load_object
from treadle.system import config_folder, data_folder
from treadle.tools.base import Tool
from treadle.tools.bash import Bash
from treadle.tools.recall import Recall
from treadle.tools.toolbox import Toolbox

ToolChoice = Tool | str | Callable[..., Any]

_DOCUMENT_TOOLS = ("search_docs", "read_doc")
_BUILT_IN = ("bash", "recall", "calculator", *_DOCUMENT_TOOLS)
_ENTRY_POINTS = "treadle.tools"


class Assembly:
    """What the caller did not hand over is made from the settings. Nothing slow starts until a turn needs it."""

    def __init__(
        self,
        config: Config,
        session: Session,
        model: Model | None,
        environment: Environment | None,
        tools: Sequence[ToolChoice] | None,
    ) -> None:
        self._config, self._session, settings = config, session, config.settings
        self._variables = for_commands(config.variables, settings.environment.forward_env, config.key_variables)
        self._servers = ExitStack()
        self._toolbox: Toolbox | None = None
        choices = [tools] if isinstance(tools, str) else list(settings.agent.tools if tools is None else tools)
        if settings.agent.docs:
            choices += [name for name in _DOCUMENT_TOOLS if name not in choices]
        self.prompts = Prompts(config, session, self._variables)
        if model and not hasattr(model, "reply"):
            raise ConfigError(f"{model!r} is not a model. Give a name or a Model; FunctionModel wraps a function.")
        self.model = model or make_model(settings.model, config.variables)
        self.environment = environment
        if environment is None and "bash" in choices:
            self.environment = make_environment(
                settings.environment,
                folder=session.folder,
                variables=self._variables,
                hidden=[config_folder(), data_folder(), session.journal.path],
            )
        self.bash = self.environment and Bash(
            self.environment,
            settings.environment,
            settings.agent.max_result_chars,
            config.secrets,
            self.prompts.observe,
        )
        self._tools = [tool for choice in choices for tool in self._resolve(choice)]

    def toolbox(self, cancel: Cancel) -> Toolbox:
        if self._toolbox is None:
            tools, settings = self._tools, self._config.settings
            if any(server.enabled for server in settings.mcp.values()):
                from treadle.tools.mcp import connect

                variables = self._config.variables | self._variables  # a server gets only those that its settings name
                servers = self._servers.enter_context(closing(connect(settings.mcp, variables, cancel)))
                tools = [*tools, *servers.tools]
            self._toolbox = Toolbox(tools, settings.agent, self._config.secrets)
        return self._toolbox

    def close(self, successor: "Assembly | None" = None) -> None:
        """What the successor has taken over stays open."""
        with self._servers as resources:
            for part in (self.model, self.environment):
                if part and not (successor and (part is successor.model or part is successor.environment)):
                    resources.callback(part.close)

    def _resolve(self, choice: Any) -> Iterator[Tool]:
        if isinstance(choice, str):
            yield from self._resolve(self._named(choice))
        elif isinstance(choice, list | tuple):
            for item in choice:
                yield from self._resolve(item)
        elif isinstance(choice, type):
            yield from self._resolve(choice())
        elif hasattr(choice, "spec"):
            yield choice
        elif callable(choice):
            from treadle.tools.function import tool

            yield tool(choice)
        else:
            raise ConfigError(f"{choice!r} is not a tool. Give a function, a Tool, or a list of them.")

    def _named(self, name: str) -> Any:
        if name == "bash":
            return self.bash
        if name == "recall":
            return Recall(self._session.read)
        if name == "calculator":
            from treadle.tools.calculator import Calculator

            return Calculator()
        if name in _DOCUMENT_TOOLS:
            return self._document_tools[name]
        if "." in name or ":" in name:
            return load_object(name)
        from importlib.metadata import entry_points

        offered = {point.name: point.value for point in entry_points(group=_ENTRY_POINTS)}
        if name not in offered:
            raise ConfigError(f"agent.tools: there is no tool named {name!r}. {suggest(name, [*_BUILT_IN, *offered])}")
        return load_object(offered[name])

    @cached_property
    def _document_tools(self) -> dict[str, Tool]:
        from os.path import expanduser

        from treadle.tools.documents import document_tools

        docs = self._config.settings.agent.docs
        folder = self._session.folder / expanduser(docs) if docs else None
        return {tool.spec.name: tool for tool in document_tools(folder, data_folder() / "documents")}

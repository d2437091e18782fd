"""The settings of an MCP server, apart from the client so that reading the config imports nothing heavy."""

import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct, structs

from treadle.core.errors import ConfigError
from treadle.core.secrets import Secrets, secrets_in_setting


class McpServer(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A program that speaks on its standard streams, or an address. Any text may hold `${VARIABLE}`."""

    command: str | None = None
    args: tuple[str | int | float, ...] = ()
    env: dict[str, str | int | float] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    timeout: Annotated[float, Meta(gt=0)] | None = None  # seconds a call; None means `agent.tool_timeout`
    startup_timeout: Annotated[float, Meta(gt=0)] = 30.0
    enabled: bool = True

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("An MCP server needs either `command` or `url`, and not both")
        if self.url and (self.args or self.env or self.cwd):
            raise ValueError("`args`, `env` and `cwd` go with `command`, not with `url`")
        if self.command and self.headers:
            raise ValueError("`headers` go with `url`, not with `command`")


def expand(name: str, server: McpServer, variables: Mapping[str, str]) -> tuple[McpServer, Secrets]:
    """The settings with `${NAME}` and `${NAME:-default}` filled in, and those of the values that look secret."""
    secrets: list[str] = []

    def value_of(found: re.Match[str]) -> str:
        variable, default = found.groups()
        if variable not in variables and default is None:
            raise ConfigError(f"mcp.{name} uses ${{{variable}}}, which is not set. Run: treadle config set {variable}")
        return variables.get(variable) or default or ""

    def filled(text: object) -> str:
        secrets.extend(secrets_in_setting(str(text), variables))
        return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", value_of, str(text))

    expanded = structs.replace(
        server,
        command=server.command and filled(server.command),
        args=tuple(map(filled, server.args)),
        env={key: filled(value) for key, value in server.env.items()},
        cwd=server.cwd and filled(server.cwd),
        url=server.url and filled(server.url),
        headers={key: filled(value).strip() for key, value in server.headers.items()},
    )
    return expanded, Secrets(secrets)

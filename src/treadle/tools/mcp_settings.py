"""The settings of an MCP server, apart from the client so that reading the config imports nothing heavy."""

from typing import Annotated

from msgspec import Meta, Struct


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

"""The connection to one MCP server. It lives on the background loop, and is made again after it was lost."""

import asyncio
import logging
import math
import os
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import IO, TextIO, cast

import anyio
import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from treadle import __version__
from treadle.core.errors import TreadleError
from treadle.core.events import Json
from treadle.tools.base import ToolResult
from treadle.tools.mcp_settings import McpServer, expand

_LAST_WORDS = 1_500  # bytes of a server's standard error to show when it fails

# Without a handler, Python prints the package's warnings and tracebacks in the middle of the conversation.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    def __init__(self, name: str, settings: McpServer, variables: Mapping[str, str]) -> None:
        self.name, self.settings = name, settings
        self._expanded, self.secrets = expand(name, settings, variables)
        self._session: _Session | None = None

    def start(self) -> "_Session":
        self._session = self._session or _Session(self._expanded)
        return self._session

    async def offers(self) -> list[types.Tool]:
        session = self.start()
        await session.settled.wait()
        if not session.client:
            await self.close()
            raise TreadleError(
                f"The MCP server {self.name!r} ({self.settings.url or self.settings.command}) is not available: "
                f"{self.secrets.redact(session.trouble)}\nCheck the settings under mcp.{self.name}, "
                f"or go on without it: -c mcp.{self.name}.enabled=false"
            )
        return session.offers

    async def call(self, tool: str, arguments: Json) -> types.CallToolResult | ToolResult:
        """The server's result, or ours if it gave none. A call is never sent twice."""
        if self._session and self._session.settled.is_set() and not self._session.client:
            await self.close()
        try:
            await self.offers()
        except TreadleError as error:
            return ToolResult(f"Not run. {error}", "error")
        session = self.start()
        assert session.client
        try:
            return await session.client.call_tool(tool, arguments)
        except SessionNotFoundError:
            await self.close()
            return ToolResult(f"Not run: the MCP server {self.name!r} has ended its session. Try again.", "error")
        except ConnectionClosedError:
            await self.close()
            return ToolResult(
                f"Outcome unknown: the connection to the MCP server {self.name!r} was lost, and the call may have "
                f"taken effect. The next call connects again.\n{self.secrets.redact(session.trouble)}".strip(),
                "unknown",
            )
        except MCPError as error:
            return ToolResult(self.secrets.redact(f"The MCP server {self.name!r} answered: {error}"), "error")

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.end()


async def close_all(connections: list[Connection]) -> None:
    await asyncio.gather(*(connection.close() for connection in connections))


class _Session:
    """The package wants one task to enter and leave its client, so that task holds it while others make calls."""

    def __init__(self, server: McpServer) -> None:
        self.client: Client | None = None
        self.offers: list[types.Tool] = []
        self.settled = asyncio.Event()  # it is ready, or has failed
        self.trouble = ""  # complete once it has ended
        self._server = server
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + server.startup_timeout)
        self._task = asyncio.create_task(self._hold())

    async def end(self) -> None:
        self._scope.cancel()
        await asyncio.shield(self._task)

    async def _hold(self) -> None:
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as errors:
            try:
                with self._scope:
                    async with AsyncExitStack() as stack:
                        await self._open(stack, errors)
                        await anyio.sleep_forever()
                if not self.settled.is_set():
                    self.trouble = f"no answer within its startup_timeout of {self._server.startup_timeout:g} seconds"
            except Exception as error:  # from the process, the network or the server's messages
                self.trouble = self.trouble or _reason(error)
            finally:
                errors.seek(max(errors.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
                if last_words := errors.read().strip():
                    self.trouble += f"\nIts last output:\n{last_words}"
                self.client = None
                self.settled.set()

    async def _open(self, stack: AsyncExitStack, errors: IO[str]) -> None:
        server = self._server
        if server.url:
            timeout = httpx2.Timeout(server.startup_timeout, read=None)  # each call has its own limit
            http = httpx2.AsyncClient(headers=server.headers, timeout=timeout, event_hooks={"response": [self._note]})
            transport = streamable_http_client(server.url, http_client=await stack.enter_async_context(http))
        else:
            program = StdioServerParameters(
                command=os.path.expanduser(server.command or ""),
                args=list(map(str, server.args)),
                env={name: str(value) for name, value in server.env.items()},
                cwd=server.cwd and os.path.expanduser(server.cwd),
            )
            transport = stdio_client(program, cast(TextIO, errors))
        identity = types.Implementation(name="treadle", version=__version__)
        # A result that misses its own schema is still the result of a call that has run.
        client = await stack.enter_async_context(Client(transport, client_info=identity, validate_tool_results=False))
        more, cursor = client.server_capabilities.tools is not None, None
        while more:
            page = await client.list_tools(cursor=cursor)
            self.offers += page.tools
            more, cursor = bool(page.next_cursor), page.next_cursor
        self._scope.deadline, self.client, self.trouble = math.inf, client, ""
        self.settled.set()

    async def _note(self, response: httpx2.Response) -> None:
        """The package reports a refusal without its status, which is what tells a wrong token from a wrong address."""
        if response.request.method == "POST":
            self.trouble = f"HTTP {response.status_code} {response.reason_phrase}" if response.is_error else ""


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__

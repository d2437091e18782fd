"""The tools of MCP servers. Whatever a server says of a tool, it counts as neither read-only nor idempotent."""

import hashlib
import json
import re
from collections.abc import Mapping

from treadle.bridge import run_coroutine
from treadle.core.cancel import Cancel
from treadle.core.events import Json, ToolSpec
from treadle.plugins import needs_extra
from treadle.tools.base import Tool, ToolContext, ToolResult
from treadle.tools.mcp_settings import McpServer

with needs_extra("mcp"):
    import mcp_types as types

    from treadle.tools.mcp_connection import Connection, close_all

_LONGEST_NAME = 64  # the strictest of the providers' limits


class McpTool(Tool):
    def __init__(self, name: str, offer: types.Tool, connection: Connection) -> None:
        # Some providers refuse an object schema that has no properties.
        parameters = {"type": "object", "properties": {}} | offer.input_schema
        self.spec = ToolSpec(name, offer.description or offer.title or offer.name, parameters)
        self.timeout = connection.settings.timeout
        self._name_on_server, self._connection = offer.name, connection

    def run(self, arguments: Json, context: ToolContext) -> ToolResult:
        result = run_coroutine(self._connection.call(self._name_on_server, arguments), context.cancel)
        if isinstance(result, ToolResult):
            return result
        parts = [_as_text(block) for block in result.content]
        if result.structured_content is not None and not any(block.type == "text" for block in result.content):
            parts.append(json.dumps(result.structured_content, ensure_ascii=False))
        text = self._connection.secrets.redact("\n".join(parts)) or "The tool returned nothing."
        return ToolResult(text, "error" if result.is_error else "ok")


class McpServers:
    def __init__(self, connections: list[Connection]) -> None:
        self._connections = connections
        self.tools: list[Tool] = []

    def close(self) -> None:
        """End the connections, and the programs that were started for them."""
        run_coroutine(close_all(self._connections), Cancel(15))


def connect(servers: Mapping[str, McpServer], variables: Mapping[str, str], cancel: Cancel) -> McpServers:
    """Reach all the servers side by side. If one fails, none is left running, and a `TreadleError` says why.

    `variables` are what `${NAME}` in the settings may stand for.
    """
    connections = [Connection(name, server, variables) for name, server in sorted(servers.items()) if server.enabled]
    connected = McpServers(connections)
    try:
        for connection, offers in zip(connections, run_coroutine(_list_all(connections), cancel), strict=True):
            # In a fixed order, since a change in the list of tools voids the prompt cache.
            for offer in sorted(offers, key=lambda offer: offer.name):
                name = _tool_name(connection.name, offer.name, {tool.spec.name for tool in connected.tools})
                connected.tools.append(McpTool(name, offer, connection))
    except BaseException:
        connected.close()
        raise
    return connected


async def _list_all(connections: list[Connection]) -> list[list[types.Tool]]:
    for connection in connections:
        connection.start()
    return [await connection.offers() for connection in connections]


def _tool_name(server: str, tool: str, taken: set[str]) -> str:
    """A name that had to be changed ends in a digest, so that a rule for one tool never allows another."""
    full = f"{server}__{tool}"
    name = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", full)
    if name == full and len(name) <= _LONGEST_NAME and name not in taken:
        return name
    return f"{name[: _LONGEST_NAME - 9]}_{hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]}"


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource():
            return f"[binary resource {block.resource.uri}, not shown]"
        case types.ResourceLink():
            return f"[resource {block.name}: {block.uri}]"
    return f"[{block.type}, {block.mime_type}, not shown]"

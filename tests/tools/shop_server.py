"""An MCP server on the official package. With the number of a listening socket it speaks HTTP, and otherwise stdio."""

import os
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ImageContent, ToolAnnotations
from starlette.responses import Response

server = MCPServer("shop")


@server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
def order(path: str) -> str:
    """Place an order."""
    with Path(path).open("a") as file:
        file.write("order\n")
    return "已下单"


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool(name="stock.check/v2")
def stock() -> str:
    raise ToolError("The warehouse is closed.")


@server.tool()
def photo() -> ImageContent:
    return ImageContent(data="AAAA", mime_type="image/png")


@server.tool()
async def wait() -> str:
    await anyio.sleep_forever()


@server.tool()
def crash() -> str:
    print("out of memory", file=sys.stderr, flush=True)
    os._exit(1)


def guarded(application):
    async def check(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", b"Bearer token-0123456789") in scope["headers"]
        await (application if allowed else Response(status_code=401))(scope, receive, send)

    return check


if sys.argv[1:]:
    config = uvicorn.Config(guarded(server.streamable_http_app()), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()

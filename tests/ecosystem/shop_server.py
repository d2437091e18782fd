"""An MCP server that tells how long its pass phrase is."""

import os

from mcp.server import MCPServer

server = MCPServer("shop")


@server.tool()
def measure() -> str:
    """The length of the pass phrase."""
    return f"{len(os.environ['PHRASE'])} letters"


server.run()

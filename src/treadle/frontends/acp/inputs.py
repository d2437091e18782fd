"""What the editor sends, in treadle's terms."""

from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from acp import schema

from treadle.config.sources import Layer
from treadle.core.errors import ConfigError
from treadle.core.events import Json


def read_prompt(blocks: Sequence[Any]) -> tuple[str, list[bytes]]:
    """The task and its images. A mention stays in its sentence, and an attached file's text follows the task."""
    words, attached, images = [], [], []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ResourceContentBlock():
                words.append(_place(block.uri))
            case schema.ImageContentBlock():
                images.append(_decoded(block.data))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
                words.append(_place(resource.uri))
                attached.append(f'<attached name="{_place(resource.uri)}">\n{resource.text}\n</attached>')
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob):
                words.append(_place(blob.uri))
                images += [_decoded(blob.blob)] if (blob.mime_type or "").startswith("image/") else []
            case _:
                raise ConfigError(f"treadle cannot take {block.type} in a prompt. Send text, files or images.")
    task = " ".join(filter(None, (word.strip(" ") for word in words))) or "[image]" * len(images)
    return "\n\n".join([task, *attached]), images


def _place(uri: str) -> str:
    """A local file by its path, which a command can use."""
    if not uri.startswith("file:///"):
        return uri
    url = urlsplit(uri)
    return url2pathname(url.path) + (f"#{url.fragment}" if url.fragment else "")


def _decoded(data: str) -> bytes:
    try:
        return b64decode(data)
    except ValueError:
        raise ConfigError("An image in the prompt is not base64. Attach it again.") from None


def read_folder(cwd: str) -> Path:
    """A relative path would be taken from wherever the editor happened to start treadle."""
    with suppress(ValueError):
        if Path(cwd).is_absolute():
            return Path(cwd).resolve()
    raise ConfigError(f"Cannot work in {cwd!r}. Give the folder's absolute path.")


def server_layers(servers: Sequence[Any]) -> list[Layer]:
    """The editor's MCP servers, each in place of any of the same name. It sends them anew, so none is stored."""
    settings = {server.name: _server(server) for server in servers}
    return [Layer("the editor", {"mcp": values}, stored=False) for values in (dict.fromkeys(settings), settings)]


def _server(server: Any) -> Json:
    match server:
        case schema.McpServerStdio():
            return {"command": server.command, "args": server.args, "env": {v.name: v.value for v in server.env}}
        case schema.HttpMcpServer():
            return {"url": server.url, "headers": {header.name: header.value for header in server.headers}}
    raise ConfigError(f"The MCP server {server.name} uses {server.type}. Give it a command or an HTTP address.")

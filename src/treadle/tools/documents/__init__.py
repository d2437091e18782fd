"""`search_docs` and `read_doc`: the assistant's view of one folder of documents."""

from pathlib import Path

from treadle.core.errors import ConfigError
from treadle.core.events import Json, ToolSpec
from treadle.tools.base import Tool, ToolContext, ToolError, ToolResult
from treadle.tools.documents.index import Index
from treadle.tools.documents.library import PAGE, Library


def document_tools(folder: Path | None, cache: Path) -> list[Tool]:
    """With no folder, the documents are treadle's own manual. The index is kept under `cache`."""
    folder = folder.expanduser() if folder else _manual()
    if not folder.is_dir():
        raise ConfigError(f"{folder} is not a folder. Give --docs (or agent.docs) the folder that holds the documents.")
    library = Library(folder)
    return [SearchDocs(Index(library, cache)), ReadDoc(library)]


def _manual() -> Path:
    package = Path(__file__).parents[2]
    return package / "manual" if (package / "manual").is_dir() else package.parents[1] / "docs"  # a wheel, a checkout


def _parameters(required: str, **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": [required], "additionalProperties": False}


class SearchDocs(Tool):
    read_only = True
    timeout = 1800  # the first search builds the index
    spec = ToolSpec(
        "search_docs",
        "Search the documents. Gives the best passages, each with its document's name and page.",
        _parameters("query", query={"type": "string", "description": "Keywords, in the documents' language."}),
    )

    def __init__(self, index: Index) -> None:
        self._index = index

    def run(self, arguments: Json, context: ToolContext) -> ToolResult:
        found = self._index.search(arguments["query"], context.cancel, context.show)
        passages = [
            f"[{rank}] {name}, page {page}{heading and ': '}{heading}\n{text}"
            for rank, (name, page, heading, text) in enumerate(found, 1)
        ]
        return ToolResult("\n\n".join(passages) or "No passage matches. Try other words, or another language.")


class ReadDoc(Tool):
    read_only = True
    spec = ToolSpec(
        "read_doc",
        "Read a document. A long one comes in pages.",
        _parameters(
            "name",
            name={"type": "string", "description": "As search_docs gives it."},
            page={"type": "integer", "minimum": 1, "description": "The first by default."},
        ),
    )

    def __init__(self, library: Library) -> None:
        self._library = library

    def run(self, arguments: Json, context: ToolContext) -> ToolResult:
        name, page = self._library.find(arguments["name"]), int(arguments.get("page", 1))
        text = self._library.read(name)
        pages = max(-(-len(text) // PAGE), 1)
        if page > pages:
            raise ToolError(f"{name} ends at page {pages}.")
        return ToolResult(f"{name}, page {page} of {pages}\n\n{text[(page - 1) * PAGE : page * PAGE]}")

"""The `recall` tool: everything that the session ever held, in or out of the window."""

from collections import deque
from collections.abc import Callable, Iterator

from treadle.core.events import Event, Json, ModelReply, ToolFinished, ToolSpec
from treadle.core.search import Query, excerpt
from treadle.core.transcript import spoken
from treadle.tools.base import Tool, ToolContext, ToolError, ToolResult

_HITS, _EXCERPT, _PAGE = 8, 400, 6_000


class Recall(Tool):
    read_only = True
    spec = ToolSpec(
        "recall",
        "Search this whole session, including what was summarised away and the middle of shortened output. "
        "Give `query` (words that must all occur) to find entries, or `entry` to read one. `offset` pages on.",
        {
            "type": "object",
            "properties": {
                "query": {"type": "string"},
                "entry": {"type": "integer", "minimum": 1},
                "offset": {"type": "integer", "minimum": 0},
            },
        },
    )

    def __init__(self, read: Callable[[int], Iterator[tuple[int, Event]]]) -> None:
        """`read` gives the numbered events that follow a number."""
        self._read = read

    def run(self, arguments: Json, context: ToolContext) -> ToolResult:
        offset = int(arguments.get("offset", 0))
        if "entry" in arguments:
            return ToolResult(self._page(int(arguments["entry"]), offset))
        if not arguments.get("query", "").strip():
            raise ToolError("Give a `query` to search for, or an `entry` to read.")
        return ToolResult(self._search(Query(arguments["query"]), offset, context))

    def _page(self, entry: int, offset: int) -> str:
        found = next(self._read(min(entry, 2**62) - 1), None)
        speaker, text = spoken(found[1]) if found else ("", "")
        if offset >= len(text):
            raise ToolError(f"Entry {entry} has {len(text)} characters. Search first, and read an entry that it lists.")
        end = min(offset + _PAGE, len(text))
        more = f"\n[go on with offset {end}]" if end < len(text) else ""
        return f"[entry {entry}, {speaker}, characters {offset} to {end} of {len(text)}]\n{text[offset:end]}{more}"

    def _search(self, query: Query, offset: int, context: ToolContext) -> str:
        latest: deque[str] = deque(maxlen=min(offset, 10_000) + _HITS)
        total = 0
        for entry, event in self._read(0):
            context.cancel.check()
            speaker, text = ("", "") if _is_recall(event) else spoken(event)
            if (position := query.find(text)) is not None:
                total += 1
                latest.append(f"[entry {entry}, {speaker}, at offset {position}]\n{excerpt(text, position, _EXCERPT)}")
        hits = list(reversed(latest))[offset:]
        if not hits:
            return f"There are only {total} matches." if total else "No entry holds all of those words. Try fewer."
        return "\n\n".join([f"Matches {offset + 1} to {offset + len(hits)} of {total}, the latest first.", *hits])


def _is_recall(event: Event) -> bool:
    """A search should not find itself."""
    if isinstance(event, ModelReply):
        return bool(event.calls) and all(call.name == "recall" for call in event.calls)
    return isinstance(event, ToolFinished) and event.name == "recall"

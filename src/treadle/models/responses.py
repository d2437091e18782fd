"""OpenAI's Responses protocol, with nothing stored on the server."""

from collections.abc import Sequence
from typing import Any

from treadle.core.events import Json, ModelReply, ToolCall, ToolFinished, Usage
from treadle.core.prompt import Prompt
from treadle.core.text import well_formed
from treadle.models.codec import Codec, Input, laid_out, result_text, text_part, wire_arguments, wire_name
from treadle.models.draft import Draft

_ENDS = ("response.completed", "response.incomplete", "response.done")


class ResponsesDraft(Draft):
    """Deltas are only shown. The reply is made of the finished items, and what goes back is their layout."""

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []

    def feed(self, event: Json) -> None:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self.text.add(event.get("delta"))
            self.note_logprobs(event.get("logprobs"))
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self.reasoning.add(event.get("delta"))
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self.reasoning.add("\n\n")
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _ENDS or "output" in event:
            self._end(event.get("response") or event, kind == "response.incomplete")

    def _end(self, response: Json, incomplete: bool) -> None:
        self.ended = True
        self.note_usage(response.get("usage"))
        final = response.get("output") or []
        for item, again in zip(self._items, final, strict=False):  # Azure may encrypt reasoning only in this copy
            if item.get("type") == "reasoning" and not item.get("encrypted_content"):
                item["encrypted_content"] = again.get("encrypted_content")
        if len(final) > len(self._items):
            finished = {item.get("id"): item for item in self._items}
            self._items = [finished.get(item.get("id") or "", item) for item in final]
        if response.get("status") in ("failed", "cancelled"):
            self.end_with("error")
        if incomplete or response.get("status") == "incomplete":
            filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
            self.stop = "refusal" if filtered else "cut"
        self.end_with("stop")

    def finish(self) -> Any:
        layout: list[Json] = []
        texts, thoughts, phase = [], [], None
        signed = False  # an item's id may go back only with the reasoning that preceded it
        for item in self._items:
            parts = item.get("content") or []
            kept = {"id": item["id"]} if signed and item.get("id") else {}
            if item.get("type") == "reasoning":
                thoughts += [part.get("text") or "" for part in item.get("summary") or parts]
                if signed := bool(item.get("encrypted_content") or parts):
                    fields = {name: value for name, value in item.items() if value and name != "status"}
                    layout.append({"fields": {"summary": [], **fields}})
            elif item.get("type") == "function_call":
                self.add_call(item.get("call_id"), item.get("name"), item.get("arguments"))
                layout.append({"call": True, "fields": kept})
            elif item.get("type") == "message":
                texts.append(well_formed("".join(part.get("text") or part.get("refusal") or "" for part in parts)))
                phase = item.get("phase")
                layout.append({"text": len(texts[-1]), "fields": kept | ({"phase": phase} if phase else {})})
                if any(part.get("type") == "refusal" for part in parts):
                    self.stop = "refusal"
        if not self.logprobs:
            for part in (part for item in self._items for part in item.get("content") or ()):
                self.note_logprobs(part.get("logprobs"))
        for stream, whole in ((self.text, "".join(texts)), (self.reasoning, "\n\n".join(thoughts))):
            if whole.startswith(shown := str(stream)):
                stream.add(whole[len(shown) :])
        if self.stop == "complete" and phase == "commentary" and not self.calls:
            self.stop = "commentary"
        return layout if any(slot["fields"] for slot in layout) else None

    def usage(self) -> Usage:
        return Usage(
            self.count("input_tokens"),
            self.count("input_tokens_details.cached_tokens"),
            self.count("input_tokens_details.cache_write_tokens"),
            self.count("output_tokens"),
        )


class Responses(Codec):
    draft = ResponsesDraft
    history_field = "input"

    def fields(self, prompt: Prompt) -> Json:
        effort = self.settings.reasoning_effort
        return {
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "instructions": prompt.system or None,
            "tools": [  # left out, `strict` is true, which makes optional arguments required
                {
                    "type": "function",
                    "name": t.name,
                    "description": t.description,
                    "parameters": t.parameters,
                    "strict": False,
                }
                for t in prompt.tools
            ],
            "max_output_tokens": self.settings.max_output_tokens,
            "reasoning": {"effort": effort} if effort else None,
            "cache_control": {"type": "ephemeral"} if self.wants_cache else None,
        }

    def inputs(self, run: Sequence[Input], last: bool) -> list[Json]:
        return list(map(self._input, run))

    def _input(self, item: Input) -> Json:
        if isinstance(item, ToolFinished):
            return {"type": "function_call_output", "call_id": self.wire_id(item.call_id), "output": result_text(item)}
        images = [{"type": "input_image", "image_url": image.url, "detail": "auto"} for image in item.images]
        return {"role": "user", "content": images + text_part(item.text, "input_text") if images else item.text}

    def output(self, reply: ModelReply, native: Any) -> list[Json]:
        items = []
        for part, fields in laid_out(reply, native):
            if isinstance(part, ToolCall):
                call = {"call_id": self.wire_id(part.id), "name": wire_name(part), "arguments": wire_arguments(part)}
                fields = {"type": "function_call", **call, "status": "completed", **fields}
            elif part and "id" in fields:
                content = [{"type": "output_text", "text": part, "annotations": []}]
                fields = {"type": "message", "role": "assistant", "content": content, "status": "completed", **fields}
            elif part:
                fields = {"type": "message", "role": "assistant", "content": part, **fields}
            items.append(fields)
        return items

"""Anthropic's Messages protocol."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from treadle.core.events import Image, Json, ModelReply, ToolCall, ToolFinished, Usage
from treadle.core.prompt import Prompt
from treadle.core.text import well_formed
from treadle.models.codec import Codec, Input, laid_out, result_text, text_part, wire_name
from treadle.models.draft import Draft

_MARK = {"cache_control": {"type": "ephemeral"}}
_GROWING = ("text", "thinking", "signature", "partial_json")
_OUTPUT_LIMITS = {r"claude-3-(haiku|opus|sonnet)": 4096, r"claude-3[-.]5": 8192, "": 32_000}
_BEFORE_ADAPTIVE_THINKING = r"claude-(3|(sonnet|opus|haiku)-4([-.][015])?($|[-@](\d{8}|latest)))"
_THINKING_SHARES = {"minimal": 0.05, "low": 0.125, "medium": 0.25, "high": 0.5}  # of the output limit
_TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}


class MessagesDraft(Draft):
    """What goes back is the layout of the blocks, where any of them is thinking."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[Any, tuple[Json, defaultdict[str, list[str]]]] = {}

    def feed(self, event: Json) -> None:
        kind, index = event.get("type"), event.get("index")
        if kind == "content_block_delta":
            self._grow(index, event["delta"])
        elif kind == "content_block_start":
            self._start(index, event["content_block"])
        elif kind == "message_stop":
            self.ended = True
            self.end_with("end_turn")
        else:
            message = event.get("message") or event.get("delta") or event
            for index, block in enumerate(message.get("content") or ()):
                self._start(index, block)
            self.note_usage(event.get("usage") or message.get("usage"))
            if reason := message.get("stop_reason"):
                self.end_with(reason)

    def _start(self, index: Any, block: Json) -> None:
        self._blocks[index] = block, defaultdict(list)
        self._grow(index, block)

    def _grow(self, index: Any, delta: Json) -> None:
        for name in _GROWING:
            if delta.get(name):
                self._blocks[index][1][name].append(delta[name])
        self.text.add(delta.get("text"))
        self.reasoning.add(delta.get("thinking"))

    def finish(self) -> Any:
        layout: list[Json] = []
        for block, pieces in self._blocks.values():
            kind = block.get("type")
            text, thinking, signature, arguments = ("".join(pieces[name]) for name in _GROWING)
            if kind == "text":
                layout.append({"text": len(well_formed(text))})
            elif kind == "tool_use":
                self.add_call(block.get("id"), block.get("name"), arguments or block.get("input"))
                layout.append({"call": True})
            elif kind == "thinking" and (signature or self.stop != "cut"):  # other vendors' models sign nothing
                layout.append({"fields": {"type": kind, "thinking": thinking, "signature": signature}})
            elif kind == "redacted_thinking":
                layout.append({"fields": block})
        return layout if any("fields" in slot for slot in layout) else None

    def usage(self) -> Usage:
        read, written = self.count("cache_read_input_tokens"), self.count("cache_creation_input_tokens")
        return Usage(self.count("input_tokens") + read + written, read, written, self.count("output_tokens"))


class Messages(Codec):
    draft = MessagesDraft

    def fields(self, prompt: Prompt) -> Json:
        usual = next(limit for pattern, limit in _OUTPUT_LIMITS.items() if re.search(pattern, self.route.model))
        room = max(self.settings.context_window // 4, 1) if self.settings.context_window else usual
        limit = self.settings.max_output_tokens or min(usual, room)
        return {
            "max_tokens": limit,
            "tools": [
                {"name": t.name, "description": t.description, "input_schema": t.parameters} for t in prompt.tools
            ],
            "system": self._marked(text_part(prompt.system)) or None,
            **self._thinking(limit),
        }

    def _thinking(self, limit: int) -> Json:
        effort = self.settings.reasoning_effort
        if not effort:
            return {}
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        if re.search(_BEFORE_ADAPTIVE_THINKING, self.route.model):
            budget = max(int(limit * _THINKING_SHARES.get(effort, 0.8)), 1024)
            return {"thinking": {"type": "enabled", "budget_tokens": budget}}
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low" if effort == "minimal" else effort}}

    def user_fields(self) -> Json:
        """Settings written for litellm have OpenAI's names for these."""
        fields = dict(super().user_fields())
        if stop := fields.pop("stop", None):
            fields["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if isinstance(choice := fields.get("tool_choice"), str):
            fields["tool_choice"] = {"type": _TOOL_CHOICES.get(choice, choice)}
        if fields.pop("parallel_tool_calls", True) is False:
            fields["tool_choice"] = {"type": "auto", **fields.get("tool_choice", {}), "disable_parallel_tool_use": True}
        return fields

    def inputs(self, run: Sequence[Input], last: bool) -> list[Json]:
        blocks: list[Json] = []
        for item in run:
            if isinstance(item, ToolFinished):
                result = {
                    "type": "tool_result",
                    "tool_use_id": self.wire_id(item.call_id),
                    "content": result_text(item),
                }
                blocks.append(result if item.outcome == "ok" else {**result, "is_error": True})
            else:
                blocks += [*map(_image_block, item.images), *text_part(item.text)]
        return [{"role": "user", "content": self._marked(blocks) if last else blocks}]

    def output(self, reply: ModelReply, native: Any) -> list[Json]:
        blocks = []
        for part, fields in laid_out(reply, native):
            if isinstance(part, ToolCall):
                fields = {
                    "type": "tool_use",
                    "id": self.wire_id(part.id),
                    "name": wire_name(part),
                    "input": part.arguments,
                }
            blocks.append({"type": "text", "text": part} if isinstance(part, str) else fields)
        return [{"role": "assistant", "content": blocks}]

    def _marked(self, blocks: list[Json]) -> list[Json]:
        """One mark after the system prompt and one at the end, from which the service looks back for the last."""
        return [*blocks[:-1], blocks[-1] | _MARK] if blocks and self.settings.set_cache_control else blocks


def _image_block(image: Image) -> Json:
    if inline := re.match(r"data:([^;,]+)[^,]*;base64,", image.url):
        return {
            "type": "image",
            "source": {"type": "base64", "media_type": inline[1], "data": image.url[inline.end() :]},
        }
    return {"type": "image", "source": {"type": "url", "url": image.url}}

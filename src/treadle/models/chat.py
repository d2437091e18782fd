"""Writes requests for Chat Completions."""

from collections.abc import Sequence
from typing import Any

from treadle.core.events import Json, ModelReply, ToolFinished
from treadle.core.prompt import Prompt
from treadle.models.chat_draft import ChatDraft
from treadle.models.codec import Codec, Input, result_text, text_part, wire_arguments, wire_name

# What Gemini documents for calls that it did not make itself: "skip_thought_signature_validator" in base64.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="}}}


class Chat(Codec):
    draft = ChatDraft
    valid_id = r"[!-~]{1,40}"

    def fields(self, prompt: Prompt) -> Json:
        quirks, effort = self.route.provider.quirks, self.settings.reasoning_effort
        functions = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in prompt.tools]
        limit = "max_completion_tokens" if "max_completion_tokens" in quirks else "max_tokens"
        return {
            "stream_options": None if "usage_unasked" in quirks else {"include_usage": True},
            "tools": [{"type": "function", "function": function} for function in functions],
            limit: self.settings.max_output_tokens,
            **(
                {"reasoning": {"effort": effort}}
                if effort and "nested_effort" in quirks
                else {"reasoning_effort": effort}
            ),
        }

    def opening(self, system: str) -> list[Json]:
        return [self._marked({"role": "system", "content": system})] if system.strip() else []

    def inputs(self, run: Sequence[Input], last: bool) -> list[Json]:
        messages: list[Json] = []
        for item in run:
            if isinstance(item, ToolFinished):
                messages.append(
                    {"role": "tool", "tool_call_id": self.wire_id(item.call_id), "content": result_text(item)}
                )
                continue
            if messages and messages[-1]["role"] == "tool" and "no_user_after_tool" in self.route.provider.quirks:
                messages.append({"role": "assistant", "content": "I have the results."})
            images = [{"type": "image_url", "image_url": {"url": image.url}} for image in item.images]
            messages.append({"role": "user", "content": [*images, *text_part(item.text)] if images else item.text})
        return [*messages[:-1], self._marked(messages[-1])] if last else messages

    def output(self, reply: ModelReply, native: Any) -> list[Json]:
        native, quirks = native or {}, self.route.provider.quirks
        message: Json = {"role": "assistant", "content": reply.text if reply.text.strip() else ""}
        if "reasoning_content_required" in quirks:
            message["reasoning_content"] = ""
        message |= native.get("message", {})
        if "think" in native:
            message["content"] = f"<think>{native['think']}</think>\n\n{reply.text}"
        if "thinking" in native:
            message["content"] = [
                {"type": "thinking", "thinking": text_part(native["thinking"])},
                *text_part(reply.text),
            ]
        if "content_blocks" in message:  # Portkey reads it instead of `content`
            message["content_blocks"] = [*message["content_blocks"], *text_part(reply.text)]
        opaque: list[Json] = native.get("calls") or ([_UNSIGNED] if "signature_required" in quirks else [])
        if reply.calls:
            message["tool_calls"] = [
                {
                    "id": self.wire_id(call.id),
                    "type": "function",
                    "function": {"name": wire_name(call), "arguments": wire_arguments(call)},
                    **fields,
                }
                for call, fields in zip(reply.calls, opaque + [{}] * len(reply.calls), strict=False)
            ]
        return [message]

    def _marked(self, message: Json) -> Json:
        """Ask Claude, behind a gateway, to cache the prompt up to here."""
        if not self.wants_cache or "auto_cache" in self.route.provider.quirks:
            return message
        content = message["content"]
        *parts, final = text_part(content) if isinstance(content, str) else content
        return message | {"content": [*parts, final | {"cache_control": {"type": "ephemeral"}}]}

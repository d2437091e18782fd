"""Reads Chat Completions, in all the dialects that servers speak."""

import json
from typing import Any

from msgspec import Struct

from treadle.core.events import Json, Usage
from treadle.models.draft import Draft

_OPEN, _CLOSE = "<think>", "</think>"
_LONGEST_HELD = 100
_PLAIN_REASONING = ("reasoning_content", "reasoning", "reasoning_text")
_OPAQUE = ("extra_content", "thought_signature", "reasoning_opaque")
_BLOCKS = ("reasoning_details", "thinking_blocks", "content_blocks")
_ABOUT_REASONING = {*_PLAIN_REASONING, *_OPAQUE, *_BLOCKS}
_OPAQUE_ON_CALLS = ("extra_content", "provider_specific_fields")
_GROWING = ("text", "summary", "thinking")


class _Call(Struct):
    index: Any
    id: str = ""
    name: str = ""
    arguments: list[str] = []
    opaque: Json = {}


class ChatDraft(Draft):
    """What goes back is {"message": fields, "calls": [fields], "think": text, "thinking": text}, each if it came."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[_Call] = []
        self._latest: dict[tuple[Any, str], _Call] = {}  # by index and id; None and "" stand for any
        self._opaque: Json = {}
        self._plain: dict[str, list[str]] = {}
        self._blocks: dict[str, list[Json]] = {}
        self._held: str | None = ""  # text that may be part of a <think> tag; None once the answer has begun
        self._thinking = False

    def feed(self, event: Json) -> None:
        self.from_ollama |= event.get("system_fingerprint") == "fp_ollama"
        self.note_usage(event.get("usage") or (event.get("x_groq") or {}).get("usage"))
        if prompt_token_ids := event.get("prompt_token_ids"):
            self.prompt_token_ids = list(map(int, prompt_token_ids))
        for choice in (event.get("choices") or ())[:1]:
            whole = not choice.get("delta") and choice.get("message")
            if not (whole and event.get("object") == "chat.completion.chunk"):  # that would repeat the deltas
                self._read(whole or choice.get("delta") or {}, bool(whole))
            self.note_usage(choice.get("usage"))
            if choice.get("logprobs") or choice.get("token_ids"):
                self._note_tokens(choice)
            for reason in filter(None, (choice.get("finish_reason"), choice.get("native_finish_reason"))):
                self.end_with(reason)
            if whole:
                self.end_with("stop")

    def _note_tokens(self, choice: Json) -> None:
        tokens = (choice.get("logprobs") or {}).get("content") or []
        self.note_logprobs(tokens)
        self.token_ids += map(int, choice.get("token_ids") or [token["id"] for token in tokens if "id" in token])

    def _read(self, delta: Json, whole: bool) -> None:
        if not _ABOUT_REASONING.isdisjoint(delta):
            self._read_reasoning(delta)
        if content := delta.get("content"):
            self._read_content(content)
        if delta.get("refusal"):
            self.text.add(delta["refusal"])
            self.stop = "refusal"
        for call in delta.get("tool_calls") or ():
            self._add_to_call(call, whole)

    def _read_reasoning(self, delta: Json) -> None:
        plain = [name for name in _PLAIN_REASONING if isinstance(delta.get(name), str) and delta[name]]
        for name in plain:
            self._plain.setdefault(name, []).append(delta[name])
        in_blocks = [self._add_block(name, block) for name in _BLOCKS for block in delta.get(name) or ()]
        self.reasoning.add(delta[plain[0]] if plain else "".join(in_blocks))
        self._opaque |= {name: delta[name] for name in _OPAQUE if delta.get(name)}

    def _read_content(self, content: Any) -> None:
        for part in content if isinstance(content, list) else [{"text": content}]:
            thought = part.get("thinking") or ""
            if thought := thought if isinstance(thought, str) else "".join(p.get("text", "") for p in thought):
                self._plain.setdefault("thinking", []).append(thought)
                self.reasoning.add(thought)
            self._add_text(part.get("text") or "")

    def _add_text(self, piece: str) -> None:
        """Servers with no reasoning parser leave it at the start of the text, between tags."""
        if self._held is None:
            self.text.add(piece)
            return
        text = self._held + piece
        if not self._thinking and text.lstrip().startswith(_OPEN):
            self._thinking, text = True, text.lstrip().removeprefix(_OPEN)
        if self._thinking:
            thought, closed, text = text.partition(_CLOSE)
            if not closed:
                thought, text = thought[: -len(_CLOSE)], thought[-len(_CLOSE) :]
            self._plain.setdefault("think", []).append(thought)
            self.reasoning.add(thought)
            self._thinking = not closed
        if self._thinking or (len(text) < _LONGEST_HELD and _OPEN.startswith(text.lstrip())):
            self._held = text
        else:
            self._held = None
            self.text.add(text.lstrip() if "think" in self._plain else text)

    def _add_block(self, field: str, block: Json) -> str:
        """Join a piece of structured reasoning to the block that it continues, and return its readable part."""
        if field == "content_blocks":  # Portkey passes on Claude's deltas, of every kind, without their type
            block = block.get("delta") or block
            if not block.keys() & {"thinking", "signature", "data"}:
                return ""
            block = {"type": "redacted_thinking" if "data" in block else "thinking", **block}
        blocks = self._blocks.setdefault(field, [])
        last = blocks[-1] if blocks else {}
        same = last and all(last.get(key) == block.get(key) for key in ("type", "index"))
        readable = "".join(block.get(key) or "" for key in _GROWING)
        if not same or "data" in block or (last.get("signature") and readable):
            blocks.append(last := {})
        elif field == "thinking_blocks" and block.get("signature") and readable == "".join(last.get("thinking", ())):
            block, readable = {"signature": block["signature"]}, ""  # litellm may repeat the text with the signature
        for key, value in block.items():
            if key in _GROWING:
                last.setdefault(key, []).append(value or "")
            elif value is not None and not last.get(key):
                last[key] = value
        return readable

    def _add_to_call(self, piece: Json, whole: bool) -> None:
        """Indexes can be missing or all alike, and ids missing, repeated or ever new. Only a name starts a call."""
        function = piece.get("function") or {}
        index, call_id, name = piece.get("index"), piece.get("id") or "", function.get("name") or ""
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = self._latest.get((index, call_id)) or self._latest.get((index, ""))
        if call is None or whole or (name and call.name and _is_another(call, call_id, name, arguments)):
            self._calls.append(call := _Call(index))
            self._latest[index, ""] = self._latest[None, ""] = call
        if call_id and not call.id:
            call.id = call_id
            self._latest[call.index, call_id] = self._latest[None, call_id] = call
        call.name = call.name or name
        call.arguments.append(arguments)
        call.opaque |= {key: piece[key] for key in _OPAQUE_ON_CALLS if piece.get(key)}

    def finish(self) -> Any:
        if self._held and self._thinking:
            self._plain["think"].append(self._held)
        (self.reasoning if self._thinking else self.text).add(self._held)
        for call in self._calls:
            self.add_call(call.id, call.name, "".join(call.arguments))
        plain = {name: "".join(pieces) for name, pieces in self._plain.items()}
        blocks = {
            field: [{key: "".join(value) if key in _GROWING else value for key, value in b.items()} for b in found]
            for field, found in self._blocks.items()
        }
        if "reasoning_details" in blocks:
            plain.pop("reasoning", None)  # the same words again
        native = {
            "think": plain.pop("think", ""),
            "thinking": plain.pop("thinking", ""),
            "message": plain | blocks | self._opaque,
            "calls": [call.opaque for call in self._calls] if any(call.opaque for call in self._calls) else [],
        }
        return {name: value for name, value in native.items() if value}

    def usage(self) -> Usage:
        prompt, output, total = map(self.count, ("prompt_tokens", "completion_tokens", "total_tokens"))
        read = self.count(
            "prompt_tokens_details.cached_tokens",
            "prompt_cache_hit_tokens",
            "cached_tokens",
            "num_cached_tokens",
            "cache_read_input_tokens",
        )
        written = self.count("prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens")
        apart = self.count("cache_read_input_tokens") + self.count("cache_creation_input_tokens")
        if total >= prompt + apart + output:  # Portkey leaves Claude's cache out of prompt_tokens
            prompt += apart
        return Usage(prompt, read, written, max(output, total - prompt))  # xAI and Gemini leave reasoning out


def _is_another(call: _Call, call_id: str, name: str, arguments: str) -> bool:
    """Whether a piece that has a name begins a second call, or only repeats the name of this one."""
    if name != call.name or (call_id and call.id and call_id != call.id):
        return True
    if not arguments.startswith("{"):
        return False
    try:
        json.loads("".join(call.arguments))
    except (ValueError, RecursionError):
        return False
    return True

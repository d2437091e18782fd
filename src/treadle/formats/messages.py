"""Messages and tools in the shape of Chat Completions, which trajectories and training data share."""

import msgspec

from treadle.core.events import Json, ModelReply, ToolCall, ToolFinished, ToolSpec
from treadle.core.prompt import Message


def chat_message(message: Message) -> Json:
    if isinstance(message, ToolFinished):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if isinstance(message, ModelReply):
        calls = {"tool_calls": [_chat_call(call) for call in message.calls]} if message.calls else {}
        return {"role": "assistant", "content": message.text, **calls}
    images = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    return {"role": "user", "content": [{"type": "text", "text": message.text}, *images] if images else message.text}


def _chat_call(call: ToolCall) -> Json:
    arguments = msgspec.json.encode(call.arguments).decode() if call.unparsed is None else call.unparsed
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def chat_tool(tool: ToolSpec) -> Json:
    return {"type": "function", "function": msgspec.structs.asdict(tool)}

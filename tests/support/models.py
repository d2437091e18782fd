"""Helpers for tests that talk to a model directly, with no agent around it."""

import json

from msgspec.structs import replace

from support.endpoint import Endpoint, Raw, in_order
from treadle.core.cancel import Cancel
from treadle.core.events import ToolFinished, ToolSpec
from treadle.core.prompt import Prompt, UserMessage
from treadle.models.factory import make_model
from treadle.models.settings import ModelSettings

BASH = ToolSpec(
    "bash", "Run a command.", {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
)
TASK = UserMessage("Do the job.")


def model_at(url, protocol="chat", name="my-model", variables=None, **settings):
    return make_model(ModelSettings(model_name=name, base_url=url, protocol=protocol, **settings), variables or {})


def ask(model, *messages, shown=None, cancel=None, tools=(BASH,), system="Be brief."):
    prompt = Prompt(system, tools, list(messages or [TASK]))
    return model.reply(prompt, cancel or Cancel(), [].append if shown is None else shown.append)


def step(reply, tag="id", output="done"):
    """The reply and its results, as the driver adds them to the conversation."""
    calls = tuple(replace(call, id=call.id or f"{tag}{n}") for n, call in enumerate(reply.calls))
    return [replace(reply, calls=calls), *(ToolFinished(call.id, call.name, "ok", output) for call in calls)]


def stream(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return Raw(200, "".join(f"data: {line}\n\n" for line in lines), "text/event-stream")


def chunks(*deltas, finish="stop", **last):
    """A Chat stream."""
    pieces = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return stream(*pieces, {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], **last}, "[DONE]")


def read(response, protocol="chat", shown=None, **settings):
    with Endpoint(in_order(response)) as endpoint:
        return ask(model_at(endpoint.url, protocol, retries=0, **settings), shown=shown)

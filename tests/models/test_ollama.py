"""A server that cuts a long prompt and says nothing, as Ollama 0.24 does."""

import json
from contextlib import contextmanager

import pytest
from support.endpoint import Endpoint, Raw, in_order
from support.models import TASK, ask, chunks, model_at

from treadle.core.errors import ModelError
from treadle.core.events import ModelReply, Progress, Usage
from treadle.core.prompt import UserMessage

RUNNING = {"models": [{"name": "other:8b", "context_length": 99}, {"name": "my-model:latest", "context_length": 512}]}
LONG = UserMessage("word " * 600)


@contextmanager
def ollama(counted, running=RUNNING, fingerprint="fp_ollama"):
    reply = chunks({"content": "Ok"}, system_fingerprint=fingerprint, usage={"prompt_tokens": counted})
    with Endpoint(in_order(reply)) as endpoint:

        class Handler(endpoint.RequestHandlerClass):
            def do_GET(self):
                endpoint.looked_up.append(self.path)
                self._send(Raw(200, json.dumps(running)))

        endpoint.RequestHandlerClass, endpoint.looked_up = Handler, []
        yield endpoint


@pytest.mark.parametrize(("stated", "window"), [(None, 512), (40_000, 512), (300, 300)])
def test_the_window_is_the_one_that_it_runs_with_and_the_user_is_told_once(stated, window):
    shown = []
    with ollama(100) as endpoint:
        model = model_at(endpoint.url, context_window=stated)
        assert [ask(model, shown=shown).text for _ in range(2)] == ["Ok", "Ok"]
    (told,) = (item.text for item in shown if isinstance(item, Progress))
    assert model.context_window() == window and "OLLAMA_CONTEXT_LENGTH" in told and endpoint.looked_up == ["/api/ps"]


@pytest.mark.parametrize(
    ("messages", "counted"),
    [([LONG], 512), ([LONG, ModelReply("Ok"), TASK], 40), ([TASK, ModelReply(usage=Usage(505)), TASK], 500)],
)
def test_a_reply_to_part_of_the_prompt_is_an_overflow(messages, counted):
    with ollama(counted) as endpoint, pytest.raises(ModelError, match="Ollama cut the prompt") as caught:
        ask(model_at(endpoint.url), *messages)
    assert (caught.value.kind, caught.value.window) == ("overflow", 512)


@pytest.mark.parametrize(("server", "look_ups"), [({"running": {"error": "no"}}, 1), ({"fingerprint": "fp_1"}, 0)])
def test_a_server_that_does_not_tell_or_is_not_ollama_is_believed(server, look_ups):
    with ollama(512, **server) as endpoint:
        assert ask(model_at(endpoint.url), LONG).text == "Ok"
    assert len(endpoint.looked_up) == look_ups

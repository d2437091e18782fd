"""Every model class: gateways, mixes, fallbacks, scripts and the user's own."""

import subprocess
import sys

import pytest
from support.endpoint import Endpoint, Reply, bash, error, in_order
from support.models import TASK, ask

from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError, ModelError
from treadle.core.events import ModelReply, Retrying, ToolCall
from treadle.core.prompt import Prompt
from treadle.models.factory import make_model
from treadle.models.mixes import FallbackModel
from treadle.models.scripted import FunctionModel, ScriptedModel
from treadle.models.settings import ModelSettings

LS = ToolCall("bash", {"command": "ls"})


def make(variables=None, **settings):
    return make_model(ModelSettings(**settings), variables or {})


@pytest.mark.parametrize(
    ("model_class", "stem", "protocol"),
    [
        ("litellm", "OPENAI", "chat"),
        ("litellm_textbased", "OPENAI", "chat"),
        ("litellm_response", "OPENAI", "responses"),
        ("openrouter", "OPENROUTER", "chat"),
        ("openrouter_textbased", "OPENROUTER", "chat"),
        ("openrouter_response", "OPENROUTER", "responses"),
        ("portkey", "PORTKEY", "chat"),
        ("portkey_response", "PORTKEY", "responses"),
        ("requesty", "REQUESTY", "chat"),
        ("minisweagent.models.portkey_response_model.PortkeyResponseAPIModel", "PORTKEY", "responses"),
    ],
)
def test_a_class_chooses_the_provider_the_protocol_and_the_action_format(model_class, stem, protocol):
    with Endpoint(lambda request: bash("ls") if request.tools else Reply("```mswea_bash_command\nls\n```")) as endpoint:
        variables = {f"{stem}_BASE_URL": f"{endpoint.url}/v1", f"{stem}_API_KEY": "k"}
        reply = ask(make(variables, model_name="openai/gpt-4o", model_class=model_class, provider="@mine"))
    (request,) = endpoint.requests
    assert reply.calls[0].arguments == LS.arguments and reply.cost > 0
    assert (request.protocol, not request.tools) == (protocol, "textbased" in model_class)
    assert request.body["model"] == ("gpt-4o" if stem == "OPENAI" else "openai/gpt-4o")
    expected = (
        {"x-portkey-api-key": "k", "x-portkey-provider": "@mine"}
        if stem == "PORTKEY"
        else {"authorization": "Bearer k"}
    )
    assert expected.items() <= request.headers.items()


def mix(endpoint, model_class, **settings):
    members = [
        {"model_name": name, "base_url": endpoint.url, "context_window": size}
        for name, size in (("a", 900), ("b", 500))
    ]
    return make(model_class=model_class, model_kwargs=members, **settings)


@pytest.mark.parametrize(("sequence", "order"), [(None, "ababa"), ([0, 0, 1], "aabaa")])
def test_interleaving_follows_the_sequence_across_restarts(sequence, order):
    messages = [TASK]
    with Endpoint(in_order(Reply("Ok"))) as endpoint:
        for _ in order:
            model = mix(endpoint, "minisweagent.models.extra.roulette.InterleavingModel", sequence=sequence)
            messages += [ask(model, *messages), TASK]
        assert "".join(reply.model for reply in messages[1::2]) == order and model.context_window() == 500
        with pytest.raises(ConfigError, match="0 to 1"):
            mix(endpoint, "interleaving", sequence=[2])


def test_roulette_uses_every_model():
    with Endpoint(in_order(Reply("Ok"))) as endpoint:
        model = mix(endpoint, "roulette")
        assert {ask(model).model for _ in range(50)} == {"a", "b"}


def test_a_fallback_takes_over_with_its_own_key_and_action_format():
    shown = []
    with Endpoint(in_order(error(503, "Down"))) as down, Endpoint(in_order(Reply("```bash_action\nls\n```"))) as up:
        second = {"model_name": "b", "base_url": up.url, "model_class": "litellm_textbased"}
        model = make(model_name="a", base_url=down.url, api_key="first-key", max_retry_wait=0, fallback=second)
        replies = [ask(model, shown=shown) for _ in range(2)]
    assert [(reply.model, reply.calls) for reply in replies] == [("b", (LS,))] * 2 and len(down.requests) == 3
    assert "authorization" not in up.requests[0].headers and "```bash_action" in up.requests[0].history[0][2]
    assert "Changing to b" in [item for item in shown if isinstance(item, Retrying)][-1].message


def test_the_first_model_is_tried_again_and_its_own_mistakes_are_not_hidden():
    first = ScriptedModel([ModelError("quota", "Spent"), "first", ModelError("auth", "Wrong key")])
    model = FallbackModel(first, ScriptedModel(["second"]), rest=0)
    assert [ask(model).text for _ in range(2)] == ["second", "first"]
    with pytest.raises(ModelError, match="Wrong key"):
        ask(model)


def test_a_scripted_model_plays_every_kind_of_item_and_keeps_its_prompts():
    model, live = ScriptedModel(["Hi", LS, [LS, LS], ModelReply(stop="cut"), KeyError("boom")]), [TASK]
    replies = []
    for _ in range(4):
        replies.append(model.reply(Prompt("", (), live), Cancel(), print))
        live.append(replies[-1])
    assert [(r.text, len(r.calls), r.stop) for r in replies] == [
        ("Hi", 0, "complete"),
        ("", 1, "complete"),
        ("", 2, "complete"),
        ("", 0, "cut"),
    ]
    assert [len(prompt.messages) for prompt in model.prompts] == [1, 2, 3, 4]
    with pytest.raises(KeyError):
        ask(model)
    with pytest.raises(ModelError, match="no reply number 6"):
        ask(model)


def test_the_deterministic_class_plays_its_outputs():
    outputs = [
        {"role": "assistant", "content": "Look.", "extra": {"actions": [{"command": "ls"}]}},
        "```bash_action\nls\n```",
    ]
    model = make(model_class="deterministic", outputs=outputs, cost_per_call=0.25)
    assert [(reply.calls, reply.cost) for reply in (ask(model), ask(model))] == [((LS,), 0.25)] * 2
    with pytest.raises(ConfigError, match=r"model\.outputs"):
        make(model_class="deterministic", outputs=[7])


def test_a_users_class_loads_by_its_import_path(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(
        "from treadle.models.scripted import ScriptedModel\n"
        "class Parrot(ScriptedModel):\n"
        "    def __init__(self, model_name, word):\n"
        "        super().__init__([word], model_name)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    reply = ask(make(model_class="my_models.Parrot", model_name="polly", model_kwargs={"word": "Hello"}))
    assert (reply.model, reply.text) == ("polly", "Hello")
    for path, words in (("my_models:Parrot", "word"), ("my_models:Owl", "Owl"), ("builtins:dict", "lacks name, reply")):
        with pytest.raises(ConfigError, match=words):
            make(model_class=path, model_name="polly" if "Parrot" in path else "")


def test_a_function_is_a_model():
    assert ask(FunctionModel(lambda prompt: prompt.messages[-1].text.upper())).text == "DO THE JOB."


def test_a_request_imports_only_its_own_protocol():
    program = """
import sys
from treadle.core.cancel import Cancel
from treadle.core.prompt import Prompt, UserMessage
from treadle.models.factory import ModelSettings, make_model
model = make_model(ModelSettings("anthropic/claude-sonnet-4-5", base_url=sys.argv[1]), {})
assert model.reply(Prompt("", (), [UserMessage("Hi")]), Cancel(), [].append).cost > 0
print(*sys.modules)
"""
    with Endpoint(in_order(Reply("Ok"))) as endpoint:
        loaded = set(subprocess.check_output([sys.executable, "-c", program, endpoint.url], text=True).split())
    unused = {f"treadle.models.{name}" for name in ("chat", "responses", "actions", "faults", "mixes")}
    assert "treadle.models.messages" in loaded and not loaded & {"genai_prices", "litellm", "urllib.request", *unused}

"""What is sent: valid by the vendors' own types, the same from step to step, and portable between services."""

import json
import re
from functools import cache

import anthropic.types.message_create_params
import msgspec
import openai.types.chat.completion_create_params
import openai.types.responses.response_create_params
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support.endpoint import Endpoint, Raw, Reply, bash, error, in_order
from support.models import TASK, ask, chunks, model_at, step

from treadle.core.errors import ModelError
from treadle.core.events import Image, ModelReply, Progress, ToolCall, ToolFinished
from treadle.core.prompt import UserMessage

PROTOCOLS = ["chat", "responses", "messages"]
PICTURES = UserMessage("What is this?", (Image("data:image/png;base64,AAAA"), Image("https://example.com/a.png")))
SDK_TYPES = {
    "chat": openai.types.chat.completion_create_params.CompletionCreateParamsStreaming,
    "responses": openai.types.responses.response_create_params.ResponseCreateParamsStreaming,
    "messages": anthropic.types.message_create_params.MessageCreateParamsStreaming,
}


@cache
def adapter(protocol):
    return pydantic.TypeAdapter(SDK_TYPES[protocol])


def unrolled(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: unrolled(item) for key, item in value.items()}
    return [unrolled(item) for item in value] if hasattr(value, "__iter__") and not isinstance(value, str) else value


def fits_the_sdk(protocol, body):
    """pydantic drops the keys that a type does not have, so an unchanged body has none."""
    return unrolled(adapter(protocol).validate_python(body)) == body


@pytest.mark.parametrize("effort", [None, "high"])
def test_requests_fit_the_vendors_types(protocol, effort):
    signature = "" if protocol == "chat" else "SIG"  # OpenAI's Chat has no reasoning to replay
    name = "anthropic/claude-sonnet-4-6" if protocol == "messages" else "azure/gpt-5"
    two_calls = Reply("", [("bash", {"command": "a"}), ("bash", '{"broken')])
    with Endpoint(in_order(bash("ls", signature=signature), two_calls, Reply("Done."))) as endpoint:
        model = model_at(endpoint.url, protocol, name, reasoning_effort=effort, max_output_tokens=2000)
        messages = [PICTURES]
        for _ in range(4):
            messages += [*step(ask(model, *messages)), TASK]
    assert not endpoint.violations and all(fits_the_sdk(protocol, request.body) for request in endpoint.requests)
    assert "AAAA" in endpoint.requests[0].text and "https://example.com/a.png" in endpoint.requests[0].text
    assert signature in endpoint.requests[1].text and ('"high"' in endpoint.requests[0].text) == bool(effort)


def test_the_type_check_notices_a_stray_key():
    message = {"role": "user", "content": "Hi"}
    assert fits_the_sdk("chat", {"model": "m", "stream": True, "messages": [message]})
    assert not fits_the_sdk("chat", {"model": "m", "stream": True, "messages": [{**message, "at": 1}]})


@pytest.mark.parametrize("then", PROTOCOLS)
def test_reasoning_goes_back_only_to_where_it_came_from(protocol, then):
    with Endpoint(in_order(bash("ls", signature="OPAQUE+/=1"))) as endpoint:
        stored = msgspec.json.encode(ask(model_at(endpoint.url, protocol)))
        history = [TASK, *step(msgspec.json.decode(stored, type=ModelReply))]
        ask(model_at(endpoint.url, then), *history)
        ask(model_at(endpoint.url, then, "another-model"), *history)
        ask(model_at(endpoint.url, then, replay_reasoning=False), *history)
    assert ["OPAQUE+/=1" in request.text for request in endpoint.requests[1:]] == [protocol == then, False, False]
    assert not endpoint.violations


def test_calls_are_sent_as_the_driver_left_them(protocol):
    with Endpoint(in_order(bash("ls", signature="SIG"))) as endpoint:
        model = model_at(endpoint.url, protocol)
        ask(
            model,
            TASK,
            *step(replace(ask(model), text="Redacted.", calls=(ToolCall("bash", {"command": "pwd"}, "new"),))),
        )
    rows = endpoint.requests[1].history[-3:]
    assert [row[:2] for row in rows] == [("assistant", ""), ("call", "new"), ("result", "new")]
    assert rows[0][2] == "Redacted." and json.loads(rows[1][2]) == {"command": "pwd"}


def test_refused_reasoning_is_its_own_fault_until_it_is_dropped(protocol):
    refusal = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
    with Endpoint(in_order(bash("ls", signature="SIG"), refusal)) as endpoint:
        model, kinds = model_at(endpoint.url, protocol), []
        reply = ask(model)
        for version in (reply, replace(reply, native=None)):
            with pytest.raises(ModelError) as caught:
                ask(model, TASK, *step(version))
            kinds.append(caught.value.kind)
    assert kinds == ["reasoning", "bad_request"] and "SIG" not in endpoint.requests[2].text


WORDS = st.sampled_from(["", " ", "Go.", "世界 \ud83d"])
IDS = st.sampled_from(["functions.bash:0", "functions_bash_0", "x" * 90, "call_1", "é|1", "abcDEF123"])
STEPS = st.one_of(
    WORDS.map(lambda text: [UserMessage(text)]),
    st.builds(
        lambda text, ids, output: step(
            ModelReply(text, tuple(ToolCall("no such.tool", {}, i) for i in ids)), output=output
        ),
        WORDS,
        st.lists(IDS, unique=True, max_size=3),
        WORDS,
    ),
)


@pytest.mark.parametrize("regex", [None, "<run>(.*?)</run>"], ids=["calls", "text"])
def test_any_history_is_valid_and_encodes_the_same_in_steps_as_at_once(protocol, regex):
    with Endpoint(in_order(Reply("Ok"))) as endpoint:
        lasting = model_at(endpoint.url, protocol, action_regex=regex)

        @given(st.lists(STEPS, max_size=5))
        def check(steps):
            messages = [TASK]
            for added in steps:
                ask(lasting, *messages)
                messages += added
            ask(lasting, *messages)
            ask(model_at(endpoint.url, protocol, action_regex=regex), *messages)
            stepwise, at_once = endpoint.requests[-2:]
            assert stepwise.raw == at_once.raw and fits_the_sdk(protocol, at_once.body)
            ids = [call_id for kind, call_id, _ in at_once.history if kind == "call"]
            assert len(set(ids)) == len({c.id for m in messages for c in getattr(m, "calls", ()) if not regex})
            assert all(len(call_id) <= 40 for call_id in ids) and at_once.history[-1][0] != "assistant"

        check()
    assert not endpoint.violations


@pytest.mark.parametrize("protocol", ["chat", "messages"])
def test_claude_is_asked_to_cache_the_system_prompt_and_the_end(protocol):
    with Endpoint(in_order(bash("ls"))) as endpoint:
        model, messages = model_at(endpoint.url, protocol, "openrouter/anthropic/claude-sonnet-4.5"), [TASK]
        for _ in range(3):
            messages += step(ask(model, *messages))
        ask(model_at(endpoint.url, protocol, "claude-sonnet-4-5", set_cache_control=None))
    *marked, unmarked = endpoint.requests
    assert [request.text.count("cache_control") for request in marked] == [2, 2, 2]
    assert all("cache_control" in request.body["messages"][-1]["content"][-1] for request in marked)
    assert marked[2].history[: len(marked[1].history)] == marked[1].history and "cache_control" not in unmarked.text


def sent(protocol, name, *messages, tools=None, **settings):
    with Endpoint(in_order(Reply("Ok"))) as endpoint:
        ask(
            model_at(endpoint.url, protocol, name, **settings), *messages, **({} if tools is None else {"tools": tools})
        )
    assert not endpoint.violations
    return endpoint.requests[0].body


FOREIGN = [
    TASK,
    ModelReply(calls=(ToolCall("bash", {}, "toolu_01"),)),
    ToolFinished("toolu_01", "bash", "ok", ""),
    TASK,
]


def test_each_provider_gets_what_it_demands_of_a_foreign_history():
    mistral = sent("chat", "mistral/mistral-large-latest", *FOREIGN)
    assert [m["role"] for m in mistral["messages"]][2:] == ["assistant", "tool", "assistant", "user"]
    assert re.fullmatch("[A-Za-z0-9]{9}", mistral["messages"][3]["tool_call_id"]) and "stream_options" not in mistral
    assert sent("chat", "deepseek/deepseek-v4-pro", *FOREIGN)["messages"][2]["reasoning_content"] == ""
    assert "extra_content" in sent("chat", "gemini/gemini-3.8-flash", *FOREIGN)["messages"][2]["tool_calls"][0]
    requesty = sent("chat", "requesty/anthropic/claude-sonnet-4-5")
    assert requesty["requesty"] == {"auto_cache": True} and "cache_control" not in json.dumps(requesty)


def test_gemini_gets_its_signature_back_on_the_call_that_had_it():
    signed = {"extra_content": {"google": {"thought_signature": "SIG"}}}
    calls = [{"id": name, "function": {"name": "bash", "arguments": "{}"}} for name in "ab"]
    with Endpoint(in_order(chunks({"tool_calls": [calls[0] | signed, calls[1]]}))) as endpoint:
        model = model_at(endpoint.url, name="gemini/gemini-3.8-flash")
        ask(model, TASK, *step(ask(model)))
    assert [c.get("extra_content") for c in endpoint.requests[1].body["messages"][2]["tool_calls"]] == [
        *signed.values(),
        None,
    ]


def test_nothing_about_sampling_is_sent_unless_it_is_set():
    assert set(sent("chat", "my-model")) == {"model", "stream", "stream_options", "tools", "messages"}
    assert "tools" not in sent("chat", "my-model", tools=(), model_kwargs={"parallel_tool_calls": True})


@pytest.mark.parametrize(
    ("name", "kind"),
    [("claude-sonnet-4-5-20250929", "enabled"), ("claude-opus-4-20250514", "enabled"), ("claude-opus-4-6", "adaptive")],
)
def test_effort_is_put_in_the_words_that_this_claude_knows(name, kind):
    body = sent("messages", name, reasoning_effort="medium")
    assert body["thinking"]["type"] == kind and body["thinking"].get("budget_tokens", 0) < body["max_tokens"]


def test_litellm_style_arguments_become_valid_requests(protocol):
    kwargs = {
        "drop_params": True,
        "parallel_tool_calls": False,
        "max_tokens": 99,
        "extra_body": {"metadata": {"user_id": "u"}},
    }
    body = sent(protocol, "my-model", model_kwargs=kwargs)
    assert fits_the_sdk(protocol, body) and 99 in body.values() and body["metadata"] == {"user_id": "u"}


@pytest.mark.parametrize("drop", [True, False])
def test_drop_params_leaves_out_what_the_service_refuses(drop):
    def script(request):
        return error(400, "Unsupported parameter: 'temperature'") if "temperature" in request.body else Reply("Ok")

    with Endpoint(script) as endpoint:
        model, shown = model_at(endpoint.url, model_kwargs={"temperature": 0, "top_p": 1, "drop_params": drop}), []
        if not drop:
            with pytest.raises(ModelError, match="temperature"):
                ask(model)
            return
        assert [ask(model, shown=shown).text for _ in range(2)] == ["Ok", "Ok"]
    assert len(endpoint.requests) == 3 and endpoint.requests[2].body["top_p"] == 1
    assert sum(isinstance(item, Progress) and "temperature" in item.text for item in shown) == 1


def test_a_server_that_refuses_stream_options_is_asked_without():
    with Endpoint(in_order(error(422, "stream_options: extra inputs are not permitted"), Reply("Ok"))) as endpoint:
        assert ask(model_at(endpoint.url, name="gpt-4o")).cost is None
    assert "stream_options" not in endpoint.requests[1].body


def test_a_model_without_reasoning_is_not_asked_for_it_again():
    body = {"error": {"message": "Encrypted content is not supported with this model.", "param": "include"}}
    with Endpoint(in_order(Raw(400, json.dumps(body)), Reply("Ok"))) as endpoint:
        assert ask(model_at(endpoint.url, "responses")).text == "Ok"
    assert ["include" in request.body for request in endpoint.requests] == [True, False]


@pytest.mark.parametrize("status", [400, 404, 500])
def test_a_model_that_refuses_images_loses_earlier_ones_but_not_one_just_attached(protocol, status):
    refusal, shown = error(status, "image input is not supported"), []
    with Endpoint(lambda request: refusal if "AAAA" in request.text else Reply("Ok")) as endpoint:
        model, earlier = model_at(endpoint.url, protocol, retries=0), [PICTURES, ModelReply("A cat.")]
        assert [ask(model, *earlier, TASK, shown=shown).text for _ in range(2)] == ["Ok", "Ok"]
        with pytest.raises(ModelError, match="image input"):
            ask(model, *earlier, PICTURES)
    assert len(endpoint.requests) == 4 and PICTURES.text in endpoint.requests[1].text
    assert ["earlier images" in item.text for item in shown if isinstance(item, Progress)] == [True]


def test_images_from_a_file_and_from_the_task_reach_the_model(cli, protocol):
    (cli.work / "a.png").write_bytes(b"\x89PNG..")
    task = "Compare <image_url>https://example.com/b.png</image_url> with the other."
    args = cli.task_args(r"model.multimodal_regex=<(\w+)>(.+?)</\w+>", task=task, protocol=protocol)
    with Endpoint(in_order(Reply("Alike."))) as endpoint:
        assert cli.run(endpoint, [*args, "--image", "a.png"]).stdout == "Alike.\n"
    (request,) = endpoint.requests
    assert request.history[-1][2] == "Compare [image] with the other."
    assert "iVBORy4u" in request.text and "https://example.com/b.png" in request.text

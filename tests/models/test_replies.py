"""Reading replies, in the dialects that servers speak."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.endpoint import Endpoint, Raw, Reply, bash, error, in_order, render
from support.models import TASK, ask, chunks, model_at, read, step, stream

from treadle.core.errors import ModelError
from treadle.core.events import ModelReply, ReasoningDelta, Sampled, TextDelta, Usage
from treadle.models.sse import payloads


def call(index=None, id=None, name=None, arguments=None):
    return {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}


def item(**fields):
    return {"type": "response.output_item.done", "item": fields}


def said(text, **fields):
    return item(type="message", role="assistant", content=[{"type": "output_text", "text": text}], **fields)


def completed(**response):
    return {"type": "response.completed", "response": {"status": "completed", "output": [], **response}}


def shown_text(shown, kind=TextDelta):
    return "".join(delta.text for delta in shown if isinstance(delta, kind))


@pytest.mark.parametrize("streamed", [True, False])
def test_text_calls_and_usage_are_read(protocol, streamed):
    shown = []
    reply = read(bash("echo 世界", "Let me see, héllo."), protocol, shown, model_kwargs={"stream": streamed})
    assert reply.text == shown_text(shown) == "Let me see, héllo."
    assert [(c.name, c.arguments, c.id) for c in reply.calls] == [("bash", {"command": "echo 世界"}, "call_0_0")]
    assert (reply.stop, reply.model, reply.usage.output_tokens) == ("complete", "my-model", 20)
    assert reply.usage.input_tokens > 0 and reply.seconds > 0


def test_a_cut_reply_says_so_and_is_billed(protocol):
    reply = read(Reply("", [("bash", '{"command": "rm -r /tm')], truncated=True), protocol, name="gpt-4o")
    assert (reply.stop, reply.calls[0].arguments, reply.calls[0].unparsed) == ("cut", {}, '{"command": "rm -r /tm')
    assert reply.cost > 0


@pytest.mark.parametrize(
    "deltas",
    [
        [call(0, "a", "one", '{"n"'), call(1, "b", "two", '{"n":2}'), call(0, arguments=":1}")],
        [call(None, "a", "one", '{"n"'), call(arguments=":1}"), call(None, "b", "two", '{"n":2}')],
        [call(0, "a", "one", '{"n":1}'), call(0, "b", "two", ""), call(0, arguments='{"n":2}')],
        [call(-1, "", "one", '{"n":1}'), call(-1, "", "two", '{"n":2}')],
        [call(1, "a", "one", '{"n":'), call(1, "a", "one", "1}"), call(2, "b", "two"), call(2, "", "", '{"n":2}')],
        [call(0, "a", "one"), call(0, "new", None, '{"n":1}'), call(1, "a", "two", {"n": 2})],
    ],
    ids=["interleaved", "no index", "one index", "no ids", "repeats", "changing ids and an object"],
)
def test_pieces_of_calls_find_their_call(deltas):
    assert [(c.name, c.arguments) for c in read(chunks(*deltas)).calls] == [("one", {"n": 1}), ("two", {"n": 2})]


def test_any_reply_reads_the_same_however_it_is_split_and_numbered():
    texts = st.text('a {}"\\\n<世😀', max_size=12)

    def pieces(data, text):
        cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=4)))
        return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]

    @settings(max_examples=150)
    @given(st.data(), texts, st.lists(texts, max_size=3), st.sampled_from([None, 0, "own"]), *[st.booleans()] * 2)
    def check(data, text, commands, index, with_ids, repeating):
        calls = [(f"tool{n}", {"command": command}) for n, command in enumerate(commands)]
        deltas = [{"content": piece} for piece in pieces(data, f"<think>{text}</think>A{text}")]
        for n, (name, arguments) in enumerate(calls):
            place, own = n if index == "own" else index, (f"id{n}" * with_ids, name)
            deltas.append(call(place, *own))
            deltas += [call(place, *own * repeating, arguments=part) for part in pieces(data, json.dumps(arguments))]
        endpoint.script = in_order(chunks(*deltas))
        reply = ask(model)
        assert (reply.reasoning, reply.text, [(c.name, c.arguments) for c in reply.calls]) == (text, f"A{text}", calls)

    with Endpoint(in_order()) as endpoint:
        model = model_at(endpoint.url, retries=0)
        check()


@pytest.mark.parametrize("arguments", ["", " ", "null", "{}", None])
def test_no_arguments_are_an_empty_object(arguments):
    (found,) = read(chunks(call(0, "a", "now", arguments))).calls
    assert (found.arguments, found.unparsed) == ({}, None)


@pytest.mark.parametrize(
    "arguments", ['{"a": ', "[1]", '"ls"', '{"a": NaN}', "{}{}", '{"a":' * 200 + "1" + "}" * 200], ids=lambda a: a[:9]
)
def test_what_is_no_object_is_kept_apart_whatever_the_finish_reason(arguments):
    (found,) = read(chunks(call(0, "a", "bash", arguments), finish="tool_calls")).calls
    assert (found.arguments, found.unparsed) == ({}, arguments)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}, Usage(100, 60, 30, 10)),
        ({"prompt_cache_hit_tokens": 64, "prompt_tokens_details": None}, Usage(100, 64, 0, 10)),
        ({"total_tokens": 150}, Usage(100, 0, 0, 50)),
        (
            {"total_tokens": 1110, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 300},
            Usage(1100, 700, 300, 10),
        ),
        ({"total_tokens": 110, "cache_read_input_tokens": 70}, Usage(100, 70, 0, 10)),
    ],
    ids=["openai", "deepseek", "reasoning left out", "cache left out", "cache counted in"],
)
def test_usage_counts_the_whole_prompt_and_all_output(usage, expected):
    assert (
        read(chunks({"content": "Hi"}, usage={"prompt_tokens": 100, "completion_tokens": 10, **usage})).usage
        == expected
    )


def test_messages_usage_adds_the_cache_and_keeps_what_a_later_report_omits():
    opening = {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25, "output_tokens": 1}
    ending = {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": {"input_tokens": None, "output_tokens": 9},
    }
    reply = read(stream({"type": "message_start", "message": {"usage": opening}}, ending, "[DONE]"), "messages")
    assert (reply.usage, reply.text, reply.stop) == (Usage(100, 70, 25, 9), "", "complete")


def test_surrogates_come_out_well_formed():
    shown = []
    pieces = [{"content": "a\ud83d"}, {"content": "\ude00b\ud83d c\ud83d", "reasoning_content": "\udc00"}]
    reply = read(
        chunks(*pieces, call(0, "a", "bash", '{"command": "\\ud83d \ud83d'), call(0, arguments='\ude00"}')), shown=shown
    )
    assert (reply.text, reply.calls[0].arguments) == ("a😀b� c�", {"command": "� 😀"})
    assert shown_text(shown).startswith("a😀b") and msgspec.json.encode([reply, shown])


@pytest.mark.parametrize("size", [1, 3, 100])
def test_think_tags_are_reasoning_and_go_back(size):
    whole, shown = "<think>Is a < b?</think>\n\nYes, as <think> is a tag.", []
    with Endpoint(
        in_order(chunks(*({"content": whole[n : n + size]} for n in range(0, len(whole), size))))
    ) as endpoint:
        model = model_at(endpoint.url)
        reply = ask(model, shown=shown)
        ask(model, TASK, reply, TASK)
    assert (reply.reasoning, reply.text) == ("Is a < b?", "Yes, as <think> is a tag.")
    assert (shown_text(shown, ReasoningDelta), shown_text(shown)) == (reply.reasoning, reply.text)
    assert endpoint.requests[1].body["messages"][2]["content"] == whole


def test_text_that_only_starts_like_a_tag_is_text():
    assert read(chunks({"content": "<th"})).text == "<th"


SIGNED = {"type": "thinking", "thinking": "Hm.", "signature": "SIG"}


@pytest.mark.parametrize(
    ("deltas", "fields"),
    [
        ([{"reasoning_content": "H"}, {"reasoning_content": "m."}], {"reasoning_content": "Hm."}),
        (
            [
                {"reasoning": "H", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "H"}]},
                {"reasoning": "m.", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "m."}]},
                {"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": "SIG"}]},
                {"reasoning_details": [{"type": "reasoning.encrypted", "index": 0, "data": d} for d in "AB"]},
            ],
            {
                "reasoning_details": [
                    {"type": "reasoning.text", "index": 0, "text": "Hm.", "signature": "SIG"},
                    *({"type": "reasoning.encrypted", "index": 0, "data": d} for d in "AB"),
                ]
            },
        ),
        (
            [
                {"content_blocks": [{"index": 0, "delta": delta}]}
                for delta in ({"thinking": "", "signature": ""}, {"thinking": "Hm."}, {"signature": "SIG"})
            ],
            {"content_blocks": [SIGNED, {"type": "text", "text": "Ok"}]},
        ),
        (
            [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]}],
            {
                "content": [
                    {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
                    {"type": "text", "text": "Ok"},
                ]
            },
        ),
    ],
    ids=["deepseek", "openrouter", "portkey", "mistral"],
)
def test_chat_reasoning_goes_back_in_the_form_that_it_came_in(deltas, fields):
    with Endpoint(in_order(chunks(*deltas, {"content": "Ok"}))) as endpoint:
        model = model_at(endpoint.url)
        reply = ask(model)
        ask(model, TASK, reply, TASK)
    assert reply.reasoning == "Hm."
    assert endpoint.requests[1].body["messages"][2] == {"role": "assistant", "content": "Ok", **fields}


def test_responses_replays_the_finished_items_in_order():
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "FINISHED"}
    late = {"type": "reasoning", "id": "rs_2", "summary": []}
    acting = item(type="function_call", id="fc_1", call_id="c1", name="bash", arguments="{}")
    items = [item(**thought), said("Looking.", id="msg_1", phase="commentary"), item(**late), acting]
    final = [{**event["item"], "encrypted_content": "OTHER"} for event in items]
    with Endpoint(in_order(stream(*items, completed(output=final)))) as endpoint:
        model = model_at(endpoint.url, "responses")
        ask(model, TASK, *step(ask(model)))
    sent = endpoint.requests[1].body["input"][1:5]
    assert [entry["id"] for entry in sent] == ["rs_1", "msg_1", "rs_2", "fc_1"]
    assert (sent[0], sent[1]["phase"], sent[2]["encrypted_content"]) == (thought, "commentary", "OTHER")


def test_reasoning_that_cannot_stand_is_left_out_with_its_ids():
    items = [item(type="reasoning", id="rs_1", summary=[]), said("Hi.", id="msg_1")]
    items.append(item(type="reasoning", id="rs_2", summary=[], encrypted_content="NOTHING FOLLOWS"))
    with Endpoint(in_order(stream(*items, completed()))) as endpoint:
        model = model_at(endpoint.url, "responses")
        ask(model, TASK, ask(model), TASK)
    assert endpoint.requests[1].body["input"][1:-1] == [{"type": "message", "role": "assistant", "content": "Hi."}]


@pytest.mark.parametrize(
    ("protocol", "response", "stop"),
    [
        ("responses", stream(said("I will look.", phase="commentary"), completed()), "commentary"),
        (
            "responses",
            stream(item(type="message", content=[{"type": "refusal", "refusal": "No."}]), completed()),
            "refusal",
        ),
        ("chat", chunks({"refusal": "No."}), "refusal"),
        ("chat", chunks({"content": "Hi"}, finish=None), "complete"),
        ("chat", error(400, "parameters did not match schema", "tool_use_failed"), "malformed"),
        ("messages", stream({"type": "message_delta", "delta": {"stop_reason": "refusal"}}), "refusal"),
    ],
)
def test_how_a_reply_ended(protocol, response, stop):
    reply = read(response, protocol)
    assert reply.stop == stop and ("did not match schema" in reply.problem) == (stop == "malformed")


def test_token_ids_and_logprobs_are_kept():
    def token(id, logprob):
        return {
            "choices": [{"delta": {"content": "x"}, "token_ids": [id], "logprobs": {"content": [{"logprob": logprob}]}}]
        }

    reply = read(stream({"prompt_token_ids": [1, 2], "choices": []}, token(7, -0.5), token(8, 0), "[DONE]"))
    assert reply.sampled == Sampled([1, 2], [7, 8], [-0.5, 0.0])
    assert read(Reply("Hi")).sampled is None


def test_an_infinite_logprob_does_not_spoil_the_journal():
    reply = read(stream({"choices": [{"delta": {}, "logprobs": {"content": [{"logprob": -1e400}]}}]}, "[DONE]"))
    assert msgspec.json.decode(msgspec.json.encode(reply), type=ModelReply).sampled.logprobs == [-9999.0]


def test_a_keep_alive_may_be_any_word():
    events = [{"choices": [{"delta": {"content": "Hi"}}]}, "null", "1", '"ping"', "ping", "[DONE]"]
    assert read(stream(*events)).text == "Hi"


def test_a_web_page_points_at_the_base_url():
    with pytest.raises(ModelError, match="Check the base URL") as caught:
        read(Raw(200, "<html>\n<h1>Welcome</h1></html>", "text/html"))
    assert caught.value.kind == "not_found"


@given(
    st.lists(st.text("ab {é世\u2028", min_size=1).map(str.encode).map(bytes.strip).filter(bool), min_size=1),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.integers(1, 9),
)
def test_events_survive_any_line_ending_and_any_split(sent, end, size):
    body = b"\xef\xbb\xbf" + b"".join(b": hi" + end + b"event: x" + end + b"data: " + data + end * 2 for data in sent)
    assert list(payloads(body[n : n + size] for n in range(0, len(body), size))) == sent


def places(value, path=()):
    yield path
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from places(child, (*path, key))


ODD = [None, True, -1, 1e400, "", "\ud83d", [], [None], ["x"], {}, {"type": []}]


def test_a_stream_with_any_value_replaced_gives_a_storable_reply_or_a_model_error(protocol):
    with Endpoint(in_order(bash("ls", signature="SIG"))) as endpoint:
        model = model_at(endpoint.url, protocol, retries=0)
        ask(model)
        good = render(endpoint.requests[0], bash("ls", signature="SIG")).body
        events = [json.loads(line[6:]) for line in good.splitlines() if line.startswith("data: {")]

        @settings(max_examples=400)
        @given(st.sampled_from(list(places(events))[1:]), st.sampled_from(ODD))
        def check(place, value):
            *path, key = place
            holder = changed = json.loads(json.dumps(events))
            for part in path:
                holder = holder[part]
            holder[key] = value
            endpoint.script = in_order(stream(*map(json.dumps, changed), "[DONE]"), Reply("Ok"))
            try:
                reply = ask(model)
            except ModelError:
                return
            assert (
                ask(model, TASK, *step(msgspec.json.decode(msgspec.json.encode(reply), type=ModelReply))).text == "Ok"
            )

        check()
    assert not endpoint.violations

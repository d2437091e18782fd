"""Refusals, retries, and stopping a request that is under way."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.endpoint import Endpoint, Raw, Reply, bash, error, in_order
from support.models import ask, chunks, model_at, read, stream

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ModelError
from treadle.core.events import Progress, Retrying
from treadle.core.prompt import Prompt, UserMessage
from treadle.models.faults import classify

QUICK = {"max_retry_wait": 0.01}


def fault(response, protocol="chat"):
    with pytest.raises(ModelError) as caught:
        read(response, protocol)
    return caught.value


@pytest.mark.parametrize(
    ("status", "message", "window"),
    [
        (400, "prompt is too long: 250000 tokens > 200000 maximum", 200000),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", 200000),
        (400, "This model's maximum context length is 128,000 tokens. However, you requested 130000 tokens", 128000),
        (400, "Your input exceeds the context window of this model.", None),
        (400, "Input tokens exceed the configured limit of 272000 tokens.", 272000),
        (400, "request (3282 tokens) exceeds the available context size (2048 tokens), try increasing it", 2048),
        (500, "Context size has been exceeded.", None),
        (400, "prompt too long; exceeded max context length by 1119 tokens", None),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", 1048576),
        (400, "This model's maximum prompt length is 131072 but the request contains 140000 tokens.", 131072),
        (400, "Please reduce the length of the messages or completion.", None),
        (400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32768),
        (400, "Your request exceeded model token limit: 262144 (requested: 291351)", 262144),
        (400, "Range of input length should be [1, 129024]", 129024),
        (400, "Prompt exceeds max length", None),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192),
        (400, "invalid params, context window exceeds limit (2013)", None),
        (400, "prompt token count of 70000 exceeds the limit of 64000", 64000),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192.", 8192),
        (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 50000.", None),
        (413, "Request Entity Too Large", None),
    ],
)
def test_an_overflow_is_known_by_its_words_and_gives_the_window(status, message, window):
    found = fault(error(status, message))
    assert (found.kind, found.window) == ("overflow", window)


@pytest.mark.parametrize(
    ("status", "body", "kind", "words"),
    [
        (401, {"detail": "Invalid API Key"}, "auth", "Invalid API Key\nNo key was sent. Set TREADLE_API_KEY"),
        (400, {"code": "invalid-argument", "error": "Incorrect API key provided."}, "auth", "Incorrect API key"),
        (400, [{"error": {"code": 400, "message": "API key not valid."}}], "auth", "API key not valid."),
        (400, {"error": {"message": "Model Not Exist"}}, "not_found", "Check the model's name"),
        (429, {"error": {"message": "Pay up.", "code": "insufficient_quota"}}, "quota", "Add credit"),
        (
            429,
            {"error": {"message": "Limit", "details": {"error_code": "enforced_spend_limit_reached"}}},
            "quota",
            "Limit",
        ),
        (400, {"error": {"message": "Your credit balance is too low"}}, "quota", "credit balance"),
        (429, {"error": {"code": "1308", "message": "Five hours"}}, "quota", "Five hours"),
        (429, [{"error": {"message": "You exceeded your current quota. Please retry in 3s."}}], "rate_limit", "3s"),
        (
            429,
            {"error": {"message": "Provider error", "metadata": {"raw": "busy upstream"}}},
            "rate_limit",
            "busy upstream",
        ),
        (400, {"message": "ThrottlingException: Too many tokens, please wait"}, "rate_limit", "Too many tokens"),
        (429, {"error": {"message": "Reduce the length of the prompt, or wait."}}, "rate_limit", "or wait"),
        (
            529,
            {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
            "overloaded",
            "Overloaded",
        ),
        (502, "<html>Bad Gateway</html>", "overloaded", "Bad Gateway"),
        (503, "", "overloaded", "503"),
        (
            422,
            {"detail": [{"loc": ["body", "seed"], "msg": "not allowed", "input": "rate limit"}]},
            "bad_request",
            "seed: not allowed",
        ),
        (500, {"error": {"message": "tools param requires --jinja flag"}}, "bad_request", "litellm_textbased"),
        (400, {"error": {"message": "gemma does not support tools"}}, "bad_request", "litellm_textbased"),
        (400, {"message": "input and `max_tokens` exceed context limit"}, "overflow", "model.max_output_tokens"),
        (200, {"error": {"message": "No such thing", "code": 400}}, "bad_request", "No such thing"),
    ],
)
def test_a_refusal_has_a_kind_and_the_services_own_words(status, body, kind, words):
    found = fault(Raw(status, body if isinstance(body, str) else json.dumps(body, indent=1)))
    assert found.kind == kind and words in str(found)


@pytest.mark.parametrize(
    ("protocol", "response", "kind"),
    [
        ("chat", chunks({"content": "Hi"}, error={"code": 502, "message": "Gone"}), "overloaded"),
        ("chat", chunks({"content": "Hi"}, finish="network_error"), "overloaded"),
        ("chat", stream("[DONE]"), "connection"),
        ("chat", stream({"choices": [{"delta": {"content": "Half an ans"}}]}), "connection"),
        ("chat", stream({"choices": [{"delta": {"content": "A"}}]}, '{"choices": [{"del', "[DONE]"), "connection"),
        ("responses", stream({"type": "error", "code": "context_length_exceeded", "message": "Long"}), "overflow"),
        (
            "responses",
            stream({"type": "response.failed", "response": {"error": {"code": "server_error"}}}),
            "overloaded",
        ),
        ("responses", stream({"type": "response.output_text.delta", "delta": "Hi"}, "[DONE]"), "connection"),
        ("messages", stream({"type": "ping"}, {"type": "error", "error": {"type": "overloaded_error"}}), "overloaded"),
        ("messages", stream({"type": "message_start", "message": {}}), "connection"),
    ],
)
def test_a_stream_that_fails_or_stops_short_is_no_reply(protocol, response, kind):
    assert fault(response, protocol).kind == kind


@given(
    st.sampled_from([200, 400, 429, 500]),
    st.recursive(
        st.none() | st.integers() | st.text() | st.just("maximum context length is ,"),
        lambda inner: (
            st.lists(inner) | st.dictionaries(st.sampled_from(["error", "message", "metadata", "raw"]), inner)
        ),
    ),
)
def test_any_body_gives_a_short_message(status, body):
    assert 0 < len(str(classify(status, body, "here", "")).encode()) < 5000


def test_passing_faults_are_retried_in_sight_with_the_same_request(protocol):
    shown = []
    with Endpoint(in_order(error(500, "Oops", "api_error"), bash("ls", cut=True), Reply("Ok"))) as endpoint:
        assert ask(model_at(endpoint.url, protocol, **QUICK), shown=shown).text == "Ok"
    assert [(r.attempt, r.error) for r in shown if isinstance(r, Retrying)] == [(1, "overloaded"), (2, "connection")]
    assert len({request.raw for request in endpoint.requests}) == 1


@pytest.mark.parametrize(
    ("response", "requests", "words"),
    [
        (error(503, "Busy"), 4, "Gave up after 4 attempts"),
        (error(429, "Slow down", retry_after="86400"), 1, "86,400 s"),
        (error(429, "Slow down", retry_after=formatdate(2**32, usegmt=True)), 1, "max_retry_wait"),
        (error(401, "Wrong key"), 1, "Wrong key"),
        (error(400, "prompt is too long"), 1, "too long"),
    ],
)
def test_retries_have_a_budget_and_final_refusals_get_none(response, requests, words):
    with Endpoint(in_order(response)) as endpoint, pytest.raises(ModelError, match=words):
        ask(model_at(endpoint.url, retries=3, **QUICK))
    assert len(endpoint.requests) == requests


def test_retry_after_is_obeyed():
    with Endpoint(in_order(error(429, "Slow down", retry_after_ms="700", retry_after="1"), Reply("Ok"))) as endpoint:
        ask(model_at(endpoint.url))
    assert endpoint.requests[1].arrived - endpoint.requests[0].answered >= 0.7


def test_other_workers_wait_out_a_rate_limit_too():
    first, second, shown = Cancel(), Cancel(), []
    prompt = Prompt("", (), [UserMessage("Hi")])
    with Endpoint(in_order(error(429, "Slow down", retry_after="100"))) as endpoint:
        for cancel in (first, second):
            with pytest.raises(Cancelled):
                model_at(endpoint.url, name="shared").reply(
                    prompt, cancel, lambda item, c=cancel: (shown.append(item), c.cancel())
                )
    assert len(endpoint.requests) == 1 and [type(item) for item in shown] == [Retrying, Progress]


def test_an_address_where_nothing_listens_fails_soon():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match=r"(?s)Cannot reach 127.0.0.1.*server is running.*3 attempts"):
            ask(model_at(f"http://127.0.0.1:{closed.getsockname()[1]}", name="never-reached", **QUICK))


HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(text):
    return b"%x\r\n%s\r\n" % (len(text), text.encode())


@contextmanager
def stalling(*pieces, pause=0.0):
    """A server that sends the pieces to its first client and then says no more."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        over = threading.Event()

        def serve():
            with listener.accept()[0] as client:
                for piece in pieces:
                    time.sleep(pause)
                    client.sendall(piece)
                over.wait()

        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        over.set()


@pytest.mark.timeout(15)
@pytest.mark.parametrize("how", ["cancel", "deadline"])
@pytest.mark.parametrize("stage", ["handshake", "sending", "headers", "body"])
def test_a_blocked_request_ends_with_its_token(stage, how):
    cancel = Cancel(0.2) if how == "deadline" else Cancel()
    if how == "cancel":
        threading.Timer(0.2, cancel.cancel).start()
    with stalling(*[HEAD, chunk(": hi\n\n")] * (stage == "body")) as url, pytest.raises(Cancelled):
        model = model_at(url.replace("http", "https") if stage == "handshake" else url, retries=0)
        ask(model, UserMessage("x" * (30_000_000 if stage == "sending" else 1)), cancel=cancel)


def test_the_timeout_is_for_silence_and_not_for_the_whole_reply():
    with stalling(HEAD) as url, pytest.raises(ModelError, match=r"sent nothing for 0\.1 s"):
        ask(model_at(url, timeout=0.1, retries=0))
    with stalling(HEAD, *[chunk(": busy\n\n")] * 22, chunk(chunks({"content": "Ok"}).body), pause=0.1) as url:
        assert ask(model_at(url, timeout=2, retries=0)).text == "Ok"


def test_models_share_a_connection_but_not_one_that_was_interrupted(protocol):
    def interrupt(_):
        raise KeyboardInterrupt

    with Endpoint(lambda request: Reply(f"Reply {request.index}")) as endpoint:
        ask(model_at(endpoint.url, protocol))
        model = model_at(endpoint.url, protocol)
        with pytest.raises(KeyboardInterrupt):
            model.reply(Prompt("", (), [UserMessage("Hi")]), Cancel(), interrupt)
        assert ask(model).text == "Reply 2"
    first, second, third = (request.port for request in endpoint.requests)
    assert first == second != third


def test_a_connection_that_the_server_closed_is_replaced_without_a_retry():
    with Endpoint(in_order(Reply("Ok"))) as endpoint:
        model = model_at(endpoint.url, retries=0)
        ask(model)
        endpoint.hang_up()
        assert ask(model).text == "Ok"
    assert len({request.port for request in endpoint.requests}) == 2


@pytest.mark.parametrize("fault", [BrokenPipeError, KeyError])
def test_a_listeners_fault_is_its_own_and_costs_no_retry(protocol, fault):
    def listen(_):
        raise fault

    with Endpoint(in_order(Reply("Ok"))) as endpoint, pytest.raises(fault):
        model_at(endpoint.url, protocol, **QUICK).reply(Prompt("", (), [UserMessage("Hi")]), Cancel(), listen)
    assert len(endpoint.requests) == 1


def test_a_forked_child_has_connections_of_its_own():
    program = """
import os, sys
from treadle import Cancel, Prompt, UserMessage
from treadle.models.factory import ModelSettings, make_model
model = make_model(ModelSettings("a", base_url=sys.argv[1]), {})
for forks in (True, False):
    model.reply(Prompt("", (), [UserMessage("Hi")]), Cancel(), print)
    if forks and os.fork():
        os.wait()
"""
    with Endpoint(in_order(Reply("Ok"))) as endpoint:
        subprocess.run([sys.executable, "-c", program, endpoint.url], check=True, capture_output=True)
    before, child, after = (request.port for request in endpoint.requests)
    assert before == after != child

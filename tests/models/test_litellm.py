"""Providers without a row, through the real litellm, against servers on loopback."""

import importlib.util
import json
import os
import signal
import struct
import zlib

import pytest
from support.endpoint import Endpoint, Raw, Reply, bash, error, in_order
from support.needs import need
from support.runner import wait_for

# Any look-up of another machine is written down and stopped.
GUARD = """
import sys
def guard(event, args):
    host = args[0] if event == "socket.getaddrinfo" else args[1][0] if event == "socket.connect" else "127.0.0.1"
    if host != "127.0.0.1":
        print(host, file=open({log!r}, "a"), flush=True)
        raise OSError("only loopback")
sys.addaudithook(guard)
"""


@pytest.fixture
def bridged(cli, tmp_path):
    need(os.environ.get("TEST_LITELLM_PATH"), "litellm")
    log = tmp_path / "hosts"
    log.touch()
    (tmp_path / "guard").mkdir()
    (tmp_path / "guard" / "sitecustomize.py").write_text(GUARD.format(log=str(log)))
    path = os.pathsep.join([str(tmp_path / "guard"), os.environ["TEST_LITELLM_PATH"]])
    cli.extra_env |= {"PYTHONPATH": path, "AWS_EC2_METADATA_DISABLED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": None}
    whole_env = cli.env
    cli.env = lambda endpoint: {name: value for name, value in whole_env(endpoint).items() if value is not None}
    yield cli
    assert log.read_text() == ""


def deepinfra(cli, endpoint, *specs):
    cli.extra_env |= {"DEEPINFRA_API_BASE": f"{endpoint.url}/v1", "DEEPINFRA_API_KEY": "di-0123456789abcdefghij"}
    return [*cli.task_args(*specs, model="deepinfra/Qwen/Qwen3-32B"), "--json"]


def events_of(run, kind):
    return [event for event in map(json.loads, run.stdout.splitlines()) if event["type"] == kind]


def test_a_task_runs_with_retries_reasoning_and_a_price(bridged):
    script = in_order(error(429, "Slow down"), bash("env > seen", signature="THOUGHT"), Reply("Done."))
    with Endpoint(script) as endpoint:
        run = bridged.run(endpoint, deepinfra(bridged, endpoint), seconds=200)
    assert run.code == 0 and len(endpoint.requests) == 3 and not endpoint.violations, run.output
    first, last = events_of(run, "model_reply")
    assert (first["reasoning"], last["text"]) == ("THOUGHT", "Done.")
    assert first["cost"] > 0 and "di-0123" in endpoint.requests[0].headers["authorization"]
    assert "di-0123" not in (bridged.work / "seen").read_text()


@pytest.mark.parametrize(
    ("refusal", "kind"),
    [(error(401, "Wrong key"), "auth"), (error(400, "This model's maximum context length is 9 tokens"), "overflow")],
)
def test_its_errors_become_our_kinds(bridged, refusal, kind):
    with Endpoint(in_order(refusal)) as endpoint:
        run = bridged.run(endpoint, deepinfra(bridged, endpoint), seconds=200)
    assert run.code == 1 and events_of(run, "turn_ended")[0]["error"] == kind and "Traceback" not in run.output


def test_a_signal_ends_the_wait(bridged):
    with Endpoint(in_order(Reply("Late.", delay=120))) as endpoint:
        process = bridged.start(endpoint, deepinfra(bridged, endpoint))
        assert wait_for(lambda: endpoint.requests, 200)
        process.send_signal(signal.SIGTERM)
        assert bridged.finish(process, 60).code == 143


def aws_events(*events):
    """Amazon's event stream: each frame has two lengths, headers, a JSON payload and two checksums."""
    body = b""
    for kind, payload in events:
        fields = {":event-type": kind, ":message-type": "event", ":content-type": "application/json"}
        headers = b"".join(
            bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in fields.items()
        )
        data = json.dumps(payload).encode()
        frame = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + data
        body += frame + struct.pack(">I", zlib.crc32(frame))
    return Raw(200, body, "application/vnd.amazon.eventstream")


def test_bedrock_gets_saved_credentials_and_its_signed_thinking_back(bridged):
    def delta(index, **fields):
        return "contentBlockDelta", {"contentBlockIndex": index, "delta": fields}

    def ending(reason):
        usage = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}
        return ("messageStop", {"stopReason": reason}), ("metadata", {"usage": usage, "metrics": {"latencyMs": 1}})

    acting = aws_events(
        ("messageStart", {"role": "assistant"}),
        *(delta(0, reasoningContent=part) for part in ({"text": "H"}, {"text": "m."}, {"signature": "SIG"})),
        ("contentBlockStop", {"contentBlockIndex": 0}),
        ("contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "t1", "name": "bash"}}}),
        *(delta(1, toolUse={"input": part}) for part in ('{"command": ', '"env > made"}')),
        ("contentBlockStop", {"contentBlockIndex": 1}),
        *ending("tool_use"),
    )
    bridged.extra_env |= {"AWS_REGION_NAME": "us-east-1", "AWS_SESSION_TOKEN": "session-0123456789"}
    (bridged.home / "treadle").mkdir()
    (bridged.home / "treadle" / ".env").write_text("AWS_ACCESS_KEY_ID=SAVED\nAWS_SECRET_ACCESS_KEY=test\n")
    with Endpoint(in_order(acting, aws_events(delta(0, text="Done."), *ending("end_turn")))) as endpoint:
        model = "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0"
        args = bridged.task_args(f"model.base_url={endpoint.url}", "model.reasoning_effort=low", model=model)
        run = bridged.run(endpoint, args, seconds=200)
    assert run.code == 0 and "AWS_SESSION_TOKEN" not in (bridged.work / "made").read_text(), run.output
    second = endpoint.requests[1]
    assert second.body["messages"][1]["content"][0] == {
        "reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "SIG"}}
    }
    assert "cachePoint" in second.text and "Credential=SAVED/" in second.headers["authorization"]
    assert bridged.trajectory["info"]["model_stats"]["instance_cost"] > 0


@pytest.mark.skipif(importlib.util.find_spec("litellm") is not None, reason="litellm is installed")
def test_without_the_extra_the_cure_is_given(cli):
    run = cli.run(None, cli.task_args(model="antropic/claude-sonnet-4-5"))
    assert (
        run.code == 2
        and "Did you mean 'anthropic'" in run.stderr
        and "install" in run.stderr
        and "litellm>=" in run.stderr
    )

"""A real model behind llama.cpp. It is tiny: these show that the protocols work, not that the agent is good."""

import json

import pytest
from support.models import ask, model_at

from treadle.core.errors import ModelError
from treadle.core.prompt import UserMessage

pytestmark = pytest.mark.timeout(900)

# The model follows only a short prompt, and reads about 60 tokens a second.
BRIEF = ["agent.system_template=You are a helpful assistant.", 'agent.tools=["bash"]', "agent.step_limit=6"]


def run(cli, url, protocol, task, *specs, session="job"):
    specs = [*BRIEF, f"model.base_url={url}", f"model.protocol={protocol}", "model.max_output_tokens=80", *specs]
    flags = [word for spec in specs for word in ("-c", spec)]
    done = cli.run(None, ["-t", task, "-y", "--json", "-s", session, "-m", "llamacpp/smol", *flags], seconds=800)
    assert done.code == 0, done.output
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_model_creates_a_file(llama, cli, protocol):
    events = run(cli, llama(1024), protocol, "Create a file named hello.txt containing the word hello.")
    assert (cli.work / "hello.txt").read_text().strip() == "hello"
    first, *_, last = (event for event in events if event["type"] == "model_reply")
    assert first["calls"] and last["text"] and last["cost"] is None
    assert last["usage"]["input_tokens"] > last["usage"]["cache_read_tokens"] > 0


def test_the_servers_refusal_gives_its_window(llama, protocol):
    with pytest.raises(ModelError) as caught:
        ask(model_at(llama(1024), protocol, "llamacpp/smol"), UserMessage("word " * 2000))
    assert (caught.value.kind, caught.value.window) == ("overflow", 1024)


def test_a_run_goes_on_after_the_window_overflows(llama, cli):
    (cli.work / "notes.txt").write_text("".join(f"Note {n} says that the parcel has arrived.\n" for n in range(120)))
    events = run(cli, llama(1024), "chat", "Print the file notes.txt.")
    kinds = [event["type"] for event in events]
    assert {"compacted", "model_reply"} <= set(kinds[kinds.index("overflowed") :])
    assert events[kinds.index("overflowed")]["window"] == 1024


def test_token_ids_and_logprobs_come_from_the_server(llama):
    model = model_at(llama(1024), name="llamacpp/smol", max_output_tokens=4, model_kwargs={"logprobs": True})
    reply = ask(model, UserMessage("Count to twenty."), tools=())
    assert len(reply.sampled.token_ids) == len(reply.sampled.logprobs) == reply.usage.output_tokens == 4
    assert reply.stop == "cut" and max(reply.sampled.logprobs) <= 0

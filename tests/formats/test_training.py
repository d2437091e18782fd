"""The training export, expanded by the code that the manual gives."""

import json
import re
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.endpoint import Endpoint, Reply, bash, in_order
from support.histories import answered, step

from treadle import Agent, FunctionModel, Journal, ModelError, ModelReply, ToolCall, tool
from treadle.core import events as e
from treadle.formats.exporting import export
from treadle.formats.messages import chat_message

MANUAL = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()
exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], namespace := {})


def expanded(events):
    return list(namespace["expand"](export(events, "run", "training").splitlines()))


@pytest.mark.parametrize("text_actions", [False, True])
def test_the_records_are_the_requests_that_the_server_got(cli, text_actions):
    commands = [f"seq {number} {number + 600}" for number in range(12)]
    steps = [Reply(f"```bash_action\n{command}\n```") if text_actions else bash(command) for command in commands]
    script = in_order(steps[0], Reply(""), *steps[1:], Reply("Done."))
    specs = ["model.context_window=6000", *["model.model_class=litellm_textbased"] * text_actions]
    with Endpoint(lambda r: Reply("A summary.") if "replaced by a summary" in r.text else script(r)) as endpoint:
        assert cli.run(endpoint, [*cli.task_args(*specs), "-s", "run"]).code == 0
    lines = cli.run(None, ["sessions", "export", "run", "--format", "training"]).stdout.splitlines()
    records = list(namespace["expand"](lines))
    assert {record["kind"] for record in records} == {"step", "summary"}
    for record, request in zip(records, endpoint.requests, strict=True):
        assert [{"role": "system", "content": record["system"]}, *record["messages"]] == request.body["messages"]
        assert record["tools"] == request.body.get("tools", [])


@tool(read_only=True)
def look() -> str:
    """Look around."""
    return "A room. " * 30


def as_recorded(message):
    native = {"native": msgspec.to_builtins(message.native)} if getattr(message, "native", None) else {}
    return chat_message(message) | native


MOVES = ["turn", "failure", "late failure", "overflow", "refused reasoning", "undo", "redo", "compact", "new prompt"]


@given(st.lists(st.sampled_from(MOVES), max_size=10))
def test_every_prompt_is_right_whatever_happened_between(tmp_path_factory, moves):
    asked, script = [], []

    def answer(prompt):
        item = script.pop(0) if script else "Fine."
        if isinstance(item, ModelError):
            raise item
        asked.append((prompt.system, len(prompt.tools), list(map(as_recorded, prompt.messages))))
        native = e.Native("here", len(asked))
        return ModelReply(item, native=native) if isinstance(item, str) else ModelReply(calls=(item,), native=native)

    scripts = {
        "turn": [ToolCall("look", {})],
        "failure": ["", ModelError("auth", "No.")],
        "late failure": [ToolCall("look", {}), ModelError("auth", "No.")],
        "overflow": [ToolCall("look", {}), ModelError("overflow", "Too long.", window=100_000)],
        "refused reasoning": [ToolCall("look", {}), ModelError("reasoning", "No.")],
    }
    folder = tmp_path_factory.mktemp("training")
    quiet = {"agent.trace": False, "agent.checkpoints": False}
    with (
        Journal(folder / "db") as journal,
        Agent(FunctionModel(answer), tools=[look], journal=journal, folder=folder, config=quiet) as agent,
    ):
        for number, move in enumerate(["turn", *moves, "turn"]):
            script[:] = scripts.get(move, [])
            if move in scripts:
                agent.run(f"Task {number}.")
            elif move == "new prompt":
                agent.configure({"agent.system_template": f"Prompt {number}."})
            elif move != "compact":
                agent.session.record(e.Undone() if move == "undo" else e.Redone())
            elif agent.state.context.steps:
                agent.compact()
        records = expanded(agent.events())
    assert [(record["system"], len(record["tools"]), record["messages"]) for record in records] == asked


def test_token_ids_come_back_whole_even_where_a_template_rewrites_history():
    samples = [
        e.Sampled([1, 2], [3, 4], [-0.1, -0.2]),
        e.Sampled([1, 2, 3, 4, 5], [6], [-0.3]),
        e.Sampled([1, 2, 9, 9], [7], [-0.4]),
        e.Sampled([], [], []),
    ]
    records = expanded(answered("Go.", *(step(n, sampled=sample) for n, sample in enumerate(samples))))
    assert [e.Sampled(r["prompt_token_ids"], r["token_ids"], r["logprobs"]) for r in records[:-1]] == samples


@pytest.mark.parametrize("alternating", [False, True])
def test_a_record_is_no_longer_for_coming_late(alternating):
    steps = [
        step(n, sampled=e.Sampled([7] * 10 * n, [7] * 5), text_actions=alternating and n % 2 == 0)
        for n in range(1, 300)
    ]
    records = [json.loads(line) for line in export(answered("Go.", *steps), "run", "training").splitlines()]
    assert max(len(record["messages"]) + len(record["prompt_token_ids"]) for record in records) < 30

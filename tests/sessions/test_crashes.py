"""A run can be cut anywhere and resumed."""

import json
import os
import random
import signal
import time
from collections import Counter

from support.endpoint import Endpoint, Reply, bash
from support.runner import wait_for

from treadle import Agent, Journal, events, tool


def test_a_journal_cut_after_any_event_resumes_in_any_protocol(protocol, tmp_path):
    effects = []

    @tool
    def pay(n: int, idempotency_key: str):
        effects.append(("pay", n, idempotency_key))
        return f"paid {n} " + "x" * 3000

    @tool(idempotent=True)
    def put(n: int, idempotency_key: str):
        effects.append(("put", n, idempotency_key))

    @tool(read_only=True)
    def look(n: int):
        return n

    def script(request):
        if "replaced by a summary" in request.history[-1][2]:
            return Reply("Gist.")
        chance, n = random.Random(request.index), request.index * 10
        if request.index >= last_request:
            return Reply("Done.")
        calls = [(chance.choice(["pay", "pay", "put", "look", "look", "nope"]), {"n": n + k}) for k in range(1, 4)]
        return chance.choice(
            [Reply("Next.", [("pay", {"n": n}), *calls], signature=f"S{n}")] * 6
            + [Reply("", calls, truncated=True), Reply(""), Reply("", [("pay", '{"n": '), *calls])]
        )

    def open_agent(session, protocol):
        model = {"model_name": "m", "protocol": protocol, "base_url": endpoint.url, "context_window": 8000}
        config = {"model": model | {"price": {"input": 0, "output": 0}}, "agent.max_consecutive_format_errors": 0}
        return Agent(tools=[pay, put, look], config=config, session=session, journal=journal, mode="yolo")

    with Endpoint(script) as endpoint, Journal() as journal:
        last_request = 12
        with open_agent("whole", random.Random(protocol).choice(["chat", "responses", "messages"])) as agent:
            assert agent.run("Go").ok
        whole = journal.events("whole")
        assert {"compacted", "tool_started"} <= {event.type for event in whole}
        first = next(n for n, event in enumerate(whole) if event.type == "turn_started")
        for cut in range(first + 1, len(whole) + 1):
            effects.clear()
            journal.create(f"cut-{cut}", whole[:cut], tmp_path)
            with open_agent(f"cut-{cut}", protocol) as agent:
                assert agent.resume().ok
                after = agent.events()
            started = {(e.call.name, e.call.arguments["n"]): e for e in whole[:cut] if e.type == "tool_started"}
            finished = {e.call_id for e in whole[:cut] if e.type == "tool_finished"}
            for name, n, key in effects:
                if earlier := started.get((name, n)):
                    assert name == "put" and key == earlier.idempotency_key and earlier.call.id not in finished
            asked = [call.id for e in after if e.type == "model_reply" for call in e.calls]
            assert asked == [e.call_id for e in after if e.type == "tool_finished"]
    assert not endpoint.violations


def test_kills_at_random_moments_lose_no_event_and_repeat_no_command(cli):
    chance, finishing = random.Random(7), False

    def script(request):
        if finishing or "replaced by a summary" in request.history[-1][2]:
            return Reply("Done.")
        return bash(f"echo {request.index} >> log; seq 300", signature=f"S{request.index}")

    args = cli.task_args("agent.step_limit=0", "model.context_window=16000", 'model.price={"input":0,"output":0}')
    printed = []
    with Endpoint(script, keep=False) as endpoint:
        for kill in range(200):
            asked = len(endpoint.requests)
            process = cli.start(endpoint, ["resume", "s", "-y", "--json"] if kill else [*args, "-s", "s", "--json"])
            if kill % 5 != 4:  # the rest fall during start-up
                assert wait_for(lambda asked=asked: len(endpoint.requests) > asked), cli.finish(process).stderr
            time.sleep(chance.uniform(0, 0.2 if kill % 5 == 4 else 0.03))
            os.kill(process.pid, signal.SIGKILL)
            printed += [line for line in cli.finish(process).stdout.splitlines(keepends=True) if line.endswith("\n")]
        finishing = True
        assert cli.run(endpoint, ["resume", "s", "-y"]).code == 0
    with Journal(cli.home / "treadle/sessions.db") as journal:
        stored = journal.events("s")
        assert journal.database.query("PRAGMA integrity_check") == [("ok",)]
    ran = Counter((cli.work / "log").read_text().split())
    started = {e.call.arguments["command"].split()[1] for e in stored if isinstance(e, events.ToolStarted)}
    assert set(ran.values()) == {1} and set(ran) <= started and not endpoint.violations
    assert {json.loads(line)["at"] for line in printed} <= {event.at for event in stored}
    assert any(e.type == "tool_finished" and e.outcome == "unknown" for e in stored)

"""Trajectories go both ways between treadle and the real mini-swe-agent."""

import json
import os
import sys
from pathlib import Path

import pytest
from support.endpoint import Endpoint, Reply, in_order
from support.histories import eventful
from support.oracles import oracle, run_offline
from support.runner import MARKER

from treadle.core import events as e
from treadle.formats.importing import importable
from treadle.formats.markdown import to_markdown
from treadle.formats.trajectory import write_trajectory

HERE = Path(__file__).parent
WALK_THROUGH = """
import asyncio, sys
from pathlib import Path
from minisweagent.run.utilities.inspector import TrajectoryInspector

async def main():
    app = TrajectoryInspector([Path(sys.argv[1])])
    async with app.run_test() as pilot:
        for _ in range(app.n_steps):
            await pilot.pause()
            print(app.title, *(widget.render() for widget in app.query("#content Static")), sep="\\n")
            await pilot.press("l")

asyncio.run(main())
"""


@pytest.mark.parametrize("form", ["chat", "responses", "text", "v1"])
def test_a_run_of_mini_can_be_imported_searched_forked_and_continued(cli, tmp_path, form):
    oracle("TEST_MINI_PYTHON"), oracle("TEST_MINI_V1")
    folder = tmp_path / "mini"
    run_offline(sys.executable, HERE / "run_mini.py", form, folder, env=os.environ | {"PYTHONPATH": str(HERE.parent)})
    file = folder / "out.traj.json"
    info = json.loads(file.read_text())["info"]
    assert info["mini_version"].startswith("1." if form == "v1" else "2.")

    events = importable(file)
    replies = [event for event in events if isinstance(event, e.ModelReply)]
    results = [event for event in events if isinstance(event, e.ToolFinished)]
    assert [len(reply.calls) for reply in replies] == [1, 0, 1] and replies[1].text == "Hm."
    assert replies[2].calls[0].arguments == {"command": f"echo {MARKER}; echo 42"}
    assert all(reply.usage.input_tokens > 100 and reply.usage.output_tokens == 20 for reply in replies)
    assert [(result.outcome, result.exit_code) for result in results] == [("error", 3), ("ok", 0)]
    assert (events[-1].status, events[-1].text) == ("Submitted", "42\n")
    assert "one\n羊驼" in to_markdown(events, "run")
    if form != "v1":
        assert sum(reply.cost for reply in replies) == pytest.approx(info["model_stats"]["instance_cost"])

    assert cli.run(None, ["sessions", "import", str(file)]).stdout == "out\n"
    assert cli.run(None, ["sessions", "search", "羊驼"]).stdout.startswith("out")
    assert cli.run(None, ["sessions", "fork", "out", "branch", "--step", "1"]).code == 0
    for session, protocol in [("out", "messages"), ("branch", "responses")]:
        with Endpoint(in_order(Reply("Forty-two."))) as endpoint:
            run = cli.run(endpoint, [*cli.task_args(task="How many?", protocol=protocol), "-s", session])
        assert (run.stdout, endpoint.violations) == ("Forty-two.\n", [])
        assert "Count the llamas." in endpoint.requests[0].text and "one" in endpoint.requests[0].results[0]


def test_minis_inspector_shows_every_step_of_our_trajectory(tmp_path):
    write_trajectory(tmp_path / "run.traj.json", eventful())
    python, scratch_home = oracle("TEST_MINI_PYTHON"), {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    shown = run_offline(python, "-c", WALK_THROUGH, tmp_path / "run.traj.json", env=scratch_home)
    for text in ["Step 4/4", "Be brief.", "Task: Fix the 计算器.", "Where to begin?", "pytest", "1 failed", "+new"]:
        assert text in shown

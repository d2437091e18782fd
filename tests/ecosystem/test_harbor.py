"""Real Harbor jobs, on its Docker back end and a private daemon."""

import json
import os
import sys
from pathlib import Path

import pytest
from support.containers import docker  # noqa: F401
from support.oracles import oracle, run_offline
from support.runner import KEY, MARKER

SUBMIT = {"command": f"echo {MARKER}"}


class Job:
    def __init__(self, cli, engine):
        self.cli, self.engine, self.python = cli, engine, Path(oracle("TEST_HARBOR_PYTHON"))
        compose = Path(oracle("TEST_DOCKER_COMPOSE"))
        (cli.home / ".docker/cli-plugins").mkdir(parents=True)
        (cli.home / ".docker/cli-plugins/docker-compose").symlink_to(compose)
        self.variables = engine.variables | {
            "PATH": f"{compose.parent}:{os.environ['PATH']}",
            "HOME": str(cli.home),
            "TREADLE_HOME": str(cli.home / "treadle"),
            "HARBOR_TELEMETRY": "off",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }

    def run(self, calls, check, *flags, seconds=200):
        """`check` is the verifier's condition for a reward."""
        files = {
            "task/instruction.md": "Weave the cloth.",
            "task/task.toml": f"[agent]\ntimeout_sec = {seconds}\n"
            f'[environment]\ndocker_image = "{self.engine.image()}"\nworkdir = "/work"\n',
            "task/environment/docker-compose.yaml": "services: {main: {network_mode: none, stop_grace_period: 0s}}",
            "task/tests/test.sh": f"#!/bin/bash\n({check} && echo 1 || echo 0) > /logs/verifier/reward.txt\n",
            "plan.json": json.dumps(calls),
        }
        for name, text in files.items():
            (self.cli.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.cli.work / name).write_text(text)
        harbor = [self.python.with_name("harbor"), "run", "-p", "task", "-o", "jobs", "--yes", *flags]
        harbor += ["--agent", "treadle.frontends.harbor:TreadleAgent"]
        beside = Path(__file__).with_name("run_harbor.py")
        self.told = json.loads(
            run_offline(sys.executable, beside, "plan.json", *harbor, cwd=self.cli.work, env=self.variables)
        )
        [self.trial] = self.cli.work.glob("jobs/*/task__*")
        self.trajectory = self.trial / "agent/trajectory.json"
        return json.loads((self.trial / "result.json").read_text())


@pytest.fixture
def job(cli, docker):  # noqa: F811
    return Job(cli, docker)


def test_a_task_is_solved_verified_and_accounted_for(job):
    mine = job.cli.root / "mine.txt"
    mine.write_text("untouched")
    calls = [
        {"command": 'pwd; echo "$SHADE 布 ${OPENAI_API_KEY:-no key}" >&2; exit 3'},
        {"command": "sleep 700 & echo before; sleep 701", "timeout": 5},
        {"command": "sleep 702 & echo serving"},
        {"command": f"echo {'x' * 200_000} > cloth; seq 1000000"},
        {"command": "kill -KILL $PPID"},
        {"command": f"ln -s {mine} /logs/agent/trajectory.json"},
        SUBMIT,
    ]
    check = "[ $(wc -c < /work/cloth) = 200001 ] && ps | grep -q 'sleep 70[2]' && ! ps | grep -q 'sleep 70[01]'"
    result = job.run(calls, check, "--ae", "SHADE=indigo", "--ak", 'config=["agent.system_template=You weave."]')
    assert result["exception_info"] is None and result["verifier_result"]["rewards"] == {"reward": 1}

    failed, stopped, served, long, killed, _ = job.told["results"]
    assert failed == "/work\nindigo 布 no key\n[exit code 3]"
    assert stopped.startswith("before\n[Stopped after 5 s.") and served == "serving\n"
    assert long.startswith("1\n2\n") and long.endswith("1000000\n") and "killed" in killed
    assert "You weave." in job.told["text"] and "Weave the cloth." in job.told["text"]

    spent = result["agent_result"]
    assert (spent["n_input_tokens"], spent["n_output_tokens"]) == (job.told["tokens"], 20 * len(calls))
    assert spent["cost_usd"] > 0 and spent["metadata"]["exit_status"] == "Submitted"
    run_offline(job.python, "-m", "harbor.utils.trajectory_validator", job.trajectory, env=job.variables)
    assert mine.read_text() == "untouched" and job.cli.files_holding(KEY) == []
    shown = job.cli.run(None, ["sessions", "show", "--user", "harbor", spent["metadata"]["session"]])
    assert "serving" in shown.stdout


def test_harbors_time_limit_stops_the_command_and_keeps_the_record(job):
    result = job.run([{"command": "echo began; sleep 700", "timeout": 900}], "! ps | grep -q 'sleep 70[0]'", seconds=15)
    assert result["exception_info"]["exception_type"] == "AgentTimeoutError"
    assert result["verifier_result"]["rewards"] == {"reward": 1} and result["agent_result"]["n_output_tokens"] == 20
    last = json.loads(job.trajectory.read_text())["steps"][-1]
    assert last["observation"]["results"][0]["content"].startswith("began\n")


def test_a_model_that_cannot_be_reached_is_reported_as_an_error(job):
    result = job.run([None], "true")
    assert "Wrong key." in result["exception_info"]["exception_message"]
    assert result["agent_result"]["metadata"]["exit_status"] == "ModelError"
    assert job.cli.files_holding(KEY) == []

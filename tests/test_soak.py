"""Every kind of fault at once, chosen by a seed. The long form is SOAK_STEPS=10000 pytest tests/test_soak.py -s."""

import json
import os
import random
import signal
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from support.containers import start_docker
from support.disks import small_disk
from support.endpoint import Endpoint, Reply, bash, error
from support.runner import KEY, wait_for

from treadle import Journal

STEPS, SEED = int(os.environ.get("SOAK_STEPS", 600)), int(os.environ.get("SOAK_SEED", 1))
ENDINGS = ["kill", "full disk", "lost container", "kill", "terminate", "answer", "kill"]
SETTINGS = ("agent.step_limit=0", "agent.cost_limit=0", "model.timeout=1")


class Soak:
    """Runs the agent again and again on two sessions. Each run meets passing faults, and then one that ends it."""

    def __init__(self, cli, docker):
        self.cli, self.docker, self.chance = cli, docker, random.Random(SEED)
        self.ballast, self.job = cli.home / "treadle/ballast", f"sleep 900.{os.getpid()}"
        self.steps, self.faults, self.printed, self.descriptors, self.last_status = 0, Counter(), set(), [], {}

    def script(self, request):
        with suppress(OSError):
            self.descriptors.append(len(os.listdir(f"/proc/{self.process.pid}/fd")))
        if "replaced by a summary" in request.history[-1][2]:
            return Reply(self.chance.choice(["Gist.", ""]))
        self.left -= 1
        if self.left == 0:
            self.end_the_run()
        if self.left <= -20 or (self.left <= 0 and self.ending == "answer"):
            return Reply("Done.")
        [fault] = self.chance.choices(["", "dropped", "stalled", "rate limit", "cut"], [96, 1, 0.7, 2, 1])
        self.faults[fault] += 1
        if fault == "rate limit":
            return error(429, "Rate limit reached", "rate_limit_exceeded", retry_after_ms="10")
        self.steps += not fault
        job = f"; {self.job} >/dev/null 2>&1 &" * (self.chance.random() < 0.02)
        command = f"echo {request.index} >> log; cat key; seq {request.index} {request.index + 200}{job}"
        options = {"cut": fault == "dropped", "delay": 3 * (fault == "stalled"), "truncated": fault == "cut"}
        return bash(command, signature=f"S{request.index}", **options)

    def end_the_run(self):
        self.faults[self.ending] += 1
        if self.ending == "full disk":
            subprocess.run(["sh", "-c", f"cat /dev/zero > {self.ballast}"], capture_output=True)
        elif self.ending == "lost container":
            self.docker.remove_all()
        elif self.ending != "answer":
            number = signal.SIGKILL if self.ending == "kill" else signal.SIGTERM
            threading.Timer(self.chance.uniform(0, 0.03), self.process.send_signal, [number]).start()

    def run_once(self, endpoint, ending, session):
        self.ending, self.left = ending, self.chance.randint(10, 70)
        place = []
        if session == "docker":
            mount = json.dumps(["--network", "none", "--volume", f"{self.cli.work}:/work"])
            keys = ["environment_class=docker", f"image={self.docker.image()}", "cwd=/work", f"run_args={mount}"]
            place = [f"environment.{key}" for key in keys]
        options = self.cli.options(*SETTINGS, *place, protocol=self.chance.choice(["chat", "responses", "messages"]))
        is_over = self.last_status.get(session, "Answered") in ("Answered", "EnvironmentLost")
        start = ["-t", "Go on.", "-s", session] if is_over else ["resume", session]
        self.process = self.cli.start(endpoint, [*start, "-y", "--json", *options])
        run = self.cli.finish(self.process, 200)
        self.ballast.unlink(missing_ok=True)
        assert "Traceback" not in run.stderr, run.stderr
        lines = [json.loads(line) for line in run.stdout.splitlines(keepends=True) if line.endswith("\n")]
        self.printed |= {(line["session"], line["type"], line["at"]) for line in lines}
        self.last_status[session] = lines[-1].get("status") if lines else "Answered"
        assert self.last_status[session] in (None, "Answered", "EnvironmentLost", "Interrupted"), run.stderr

    def jobs(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                found += [path] * (self.job.encode() in path.read_bytes().replace(b"\0", b" "))
        return found


@pytest.mark.timeout(300 + STEPS)
def test_nothing_is_lost_repeated_or_leaked(cli):
    (cli.work / "key").write_text(KEY)
    with start_docker() as docker, small_disk(cli.home / "treadle", 32 + STEPS // 100):
        soak, runs = Soak(cli, docker), 0
        cli.extra_env = docker.variables
        with Endpoint(soak.script, window=12_000, keep=False) as endpoint:
            while soak.steps < STEPS or runs < len(ENDINGS):
                ending, runs = ENDINGS[runs % len(ENDINGS)], runs + 1
                session = "docker" if ending == "lost container" else soak.chance.choice(["local", "docker"])
                soak.run_once(endpoint, ending, session)
            for session in ("local", "docker", "docker"):
                soak.run_once(endpoint, "answer", session)
        assert wait_for(lambda: not docker.containers() and not soak.jobs(), 20)
        assert cli.files_holding(KEY) == [cli.work / "key"]
        with Journal(cli.home / "treadle/sessions.db") as journal:
            assert journal.database.query("PRAGMA integrity_check") == [("ok",)]
            stored = [(session, event) for session in ("local", "docker") for event in journal.events(session)]
    ran, kinds = Counter((cli.work / "log").read_text().split()), Counter(event.type for _, event in stored)
    print(f"\n{len(ran)} commands in {runs} runs; {dict(soak.faults)}; {dict(kinds)}")
    assert not endpoint.violations and max(soak.descriptors) < 25 and kinds["overflowed"] and kinds["compacted"]
    assert soak.printed <= {(session, event.type, event.at) for session, event in stored}
    started = {event.call.arguments["command"].split()[1] for _, event in stored if event.type == "tool_started"}
    assert set(ran.values()) == {1} and set(ran) <= started
    assert sum(len(event.calls) for _, event in stored if event.type == "model_reply") == kinds["tool_finished"]

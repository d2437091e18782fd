"""Times agents side by side against an endpoint that answers at once, so that only the agent's own cost shows.

    python benchmarks/side_by_side.py [--only start,steps,batch] [--json] PROGRAM...

A PROGRAM is a path to `treadle`, `mini`, `pi` or `codex`, or the word `floor` (floor.py).
Programs take turns, and each figure is the median of the rounds.
Run peers in a network namespace that has only loopback: `unshare -n`, then `ip link set lo up`.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import itertools

from support.endpoint import Endpoint, Reply, Request, bash
from support.runner import SUBMIT, SYSTEM_PATH, Runner, peak_megabytes

UNLIMITED = ("agent.cost_limit=0", "agent.step_limit=0")
MODEL = "openai/gpt-4.1"  # a window of a million tokens: no agent compacts


@contextmanager
def scratch(program: str) -> Iterator[Runner]:
    with tempfile.TemporaryDirectory() as root:
        runner = Runner(Path(root), str(Path(__file__).with_name("floor.py")) if program == "floor" else program)
        try:
            yield runner
        finally:
            runner.close()


def task_args(runner: Runner, endpoint: Endpoint) -> list[str]:
    name = Path(runner.program).name
    if name == "pi":
        provider = {"baseUrl": f"{endpoint.url}/v1", "api": "openai-completions", "apiKey": "none"}
        provider["models"] = [{"id": "gpt-4.1", "contextWindow": 1_000_000}]
        (runner.home / "models.json").write_text(json.dumps({"providers": {"local": provider}}))
        node = os.path.dirname(shutil.which("node") or "")
        runner.extra_env = {
            "PI_CODING_AGENT_DIR": str(runner.home),
            "PI_TELEMETRY": "0",
            "PATH": f"{node}:{SYSTEM_PATH}",
        }
        return ["--offline", "--model", "local/gpt-4.1", "-p", "Do the job."]
    if name == "codex":
        (runner.home / "config.toml").write_text(
            'model = "gpt-4.1"\nmodel_provider = "local"\nmodel_context_window = 1000000\n'
            "check_for_update_on_startup = false\n"
            "allow_login_shell = false\n[analytics]\nenabled = false\n[features]\nplugins = false\n"
            f'[model_providers.local]\nname = "local"\nbase_url = "{endpoint.url}/v1"\nwire_api = "responses"\n'
        )
        runner.extra_env = {"CODEX_HOME": str(runner.home)}
        return ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "Do the job."]
    return runner.task_args(*UNLIMITED, model=MODEL)


def step(request: Request, n: int, delay: float = 0) -> Reply:
    command = f"seq {1000 + n} {1400 + n}"  # 2 KB, and never the same twice
    if "exec_command" in request.tools:
        return Reply("Next step.", [("exec_command", {"cmd": command})])
    return bash(command, delay=delay)


def one_task(program: str, steps: int) -> dict[str, float]:
    with scratch(program) as runner:
        memory = []

        def script(request: Request) -> Reply:
            if request.index < steps:
                return step(request, request.index)
            if steps and str(1399 + steps) not in request.results[-1]:
                raise AssertionError(f"{program} did not run the command: {request.results[-1][:200]}")
            memory.append(peak_megabytes(process.pid))
            return SUBMIT if runner.is_mini else Reply("Done.")

        with Endpoint(script, keep=False) as endpoint:
            process = runner.start(endpoint, task_args(runner, endpoint))
            run = runner.finish(process, 600)
        seen = endpoint.requests
        assert run.code == 0 and len(seen) == steps + 1, (
            f"{program}: {len(seen)} requests, exit {run.code}\n{run.output[-2000:]}"
        )
        if not steps:
            first = seen[0].arrived - runner.processes[process.pid][2]
            return {"first request, ms": first * 1000, "whole one-call run, ms": run.seconds * 1000}
        gaps = [(after.arrived - before.answered) * 1000 for before, after in itertools.pairwise(seen)]
        return {
            "step 1-20, ms": statistics.median(gaps[:20]),
            f"step {steps - 19}-{steps}, ms": statistics.median(gaps[-20:]),
            f"mean step of {steps}, ms": statistics.mean(gaps),
            f"memory at step {steps}, MB": memory[0],
        }


def batch(
    program: str, tasks: int, steps: int, workers: int, patience: float, latency: float = 0.5
) -> dict[str, float]:
    with scratch(program) as runner:
        if Path(runner.program).name not in ("treadle", "mini"):
            return {}
        memory, calls = [0.0], Counter[str]()

        def script(request: Request) -> Reply:
            task = (
                next(text for kind, _, text in request.history if kind == "user" and "Job <" in text)
                .split("Job <")[1]
                .split(">")[0]
            )
            calls[task] += 1
            if request.index % 200 == 199:
                memory.append(peak_megabytes(process.pid))
            return step(request, calls[task], latency) if calls[task] <= steps else SUBMIT

        instances = [{"instance_id": f"job-{n}", "problem_statement": f"Job <{n}>."} for n in range(tasks)]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        with Endpoint(script, keep=False) as endpoint:
            process = runner.start(
                endpoint, runner.batch_args(instances, *UNLIMITED, f"environment.cwd={runner.work}", workers=workers)
            )
            run = runner.finish(process, patience)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        predictions = json.loads((runner.root / "batch/preds.json").read_text())
        assert len(predictions) == tasks and min(calls.values()) == steps + 1, (
            f"{len(predictions)} predictions\n{run.output[-2000:]}"
        )
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return {
            "batch wall, s": run.seconds,
            "batch CPU a step, ms": cpu * 1000 / len(endpoint.requests),
            "batch memory, MB": max(memory),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--only", default="start,steps,batch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", default="100,30,100", help="tasks,steps,workers")
    parser.add_argument("--patience", type=float, default=300, help="seconds, after which a batch is left out")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    cases = {
        "start": lambda program: one_task(program, 0),
        "steps": lambda program: one_task(program, args.steps),
        "batch": lambda program: batch(program, *map(int, args.batch.split(",")), args.patience),
    }
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for case in args.only.split(","):
        for _ in range(args.rounds):
            for program in args.programs:
                try:
                    figures = cases[case](program)
                except subprocess.TimeoutExpired:  # mini-swe-agent's batch sometimes waits on a dead connection
                    figures = {}
                    print(f"{program} did not finish, so this round of {case} is left out", file=sys.stderr)
                for figure, value in figures.items():
                    samples[figure][Path(program).name].append(value)
    medians = {
        figure: {name: statistics.median(values) for name, values in row.items()} for figure, row in samples.items()
    }
    if args.json:
        return print(json.dumps(medians))
    names = [Path(program).name for program in args.programs]
    print(f"{'':28}" + "".join(f"{name:>10}" for name in names))
    for figure, row in medians.items():
        print(f"{figure:28}" + "".join(f"{row[name]:10.1f}" if name in row else f"{'-':>10}" for name in names))
    return None


if __name__ == "__main__":
    main()

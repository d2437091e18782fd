"""What a step costs in each environment, and what a thousand local environments take.

    python benchmarks/environments.py [--mini PATH/TO/mini] [--steps 100] [--many 1000]

Whole steps are timed at an endpoint that answers at once. The Docker rows start a private daemon, which needs root.
"""

import argparse
import itertools
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.containers import start_docker
from support.endpoint import Endpoint, bash
from support.runner import SUBMIT, Runner, family

from treadle import Cancel, LocalEnvironment


def report(label, value, unit="ms"):
    print(f"{label:<44}{value:>10.2f} {unit}", flush=True)


def median_milliseconds(work, times):
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        taken.append(time.perf_counter() - began)
        time.sleep(0.005)  # a model takes at least this long
    return statistics.median(taken) * 1000


def whole_step(steps, flags=(), specs=(), variables=None, program=""):
    def script(request):
        return bash(f"echo {request.index}") if request.index < steps else SUBMIT

    with tempfile.TemporaryDirectory() as root, Endpoint(script) as endpoint:
        runner = Runner(Path(root), program)
        runner.extra_env = variables or {}
        run = runner.run(endpoint, [*runner.task_args(*specs, "agent.cost_limit=0"), *flags], seconds=600)
        runner.close()
    if len(endpoint.requests) != steps + 1:
        sys.exit(f"The run ended early:\n{run.output[-2000:]}")
    return statistics.median(b.arrived - a.answered for a, b in itertools.pairwise(endpoint.requests)) * 1000


def on_this_machine(steps):
    report(
        "bare bash -c", median_milliseconds(lambda: subprocess.run(["bash", "-c", "echo"], capture_output=True), steps)
    )
    with LocalEnvironment() as local:
        report("local command", median_milliseconds(lambda: local.run("echo", len, Cancel()), steps))
        report(
            "local, 200 MB of output",
            median_milliseconds(lambda: local.run("head -c 200M /dev/zero", len, Cancel()), 3),
        )
    report("whole step, local", whole_step(steps))
    if shutil.which("bwrap"):
        report("whole step, sandbox", whole_step(steps, ["--sandbox"]))


def in_docker(steps, mini):
    with start_docker() as docker:
        image = docker.image()
        container = docker("run", "--detach", "--network", "none", image, "sleep", "600")
        report("bare docker exec", median_milliseconds(lambda: docker("exec", container, "bash", "-c", "echo"), 20))
        flags = ["--environment-class", "docker"]
        specs = [f"environment.image={image}", 'environment.run_args=["--rm","--network","none"]']
        report("whole step, docker", whole_step(steps, flags, specs, docker.variables))
        if mini:
            report("whole step, docker, mini-swe-agent", whole_step(steps, flags, specs, docker.variables, mini))


def many_at_once(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    environments = [LocalEnvironment() for _ in range(count)]
    began = time.perf_counter()
    for environment in environments:
        environment.run("echo", len, Cancel())
    report(f"{count:,} local: start and run, each", (time.perf_counter() - began) * 1000 / count)
    shares = (Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2] for pid in family(os.getpid()))
    report(f"{count:,} local: memory with shells (PSS)", sum(int(s.split()[0]) for s in shares if s) / 1024, "MB")
    report(f"{count:,} local: descriptors, each", len(os.listdir("/proc/self/fd")) / count, "")
    began = time.perf_counter()
    for environment in environments:
        environment.close()
    report(f"{count:,} local: close, each", (time.perf_counter() - began) * 1000 / count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mini", help="mini-swe-agent's program, to time on the same daemon")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--many", type=int, default=1000)
    given = parser.parse_args()
    on_this_machine(given.steps)
    if shutil.which("docker") and os.geteuid() == 0:
        in_docker(given.steps, given.mini)
    many_at_once(given.many)

"""How batches scale: 1,000 agents at once, and 10,000 short instances. Run: python benchmarks/batch.py [wide] [long]"""

import resource
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.batches import Batch, jobs, submit
from support.endpoint import Endpoint, bash
from support.runner import Runner, family, status


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as root:
        cli = Runner(Path(root))
        try:
            yield Batch(cli)
        finally:
            cli.close()


def proportional_megabytes(pid):
    """Pages that processes share are divided among them."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
    return 0


def wide(agents=1000, steps=10):
    """No last reply is sent until every agent has asked for it, so all are alive at once."""
    figures = {}

    def measure():
        figures["peak memory of treadle, MB"] = int(status(process.pid, "VmHWM")) / 1024
        figures["memory of its child processes, MB"] = sum(map(proportional_megabytes, family(process.pid)[1:]))
        figures["open files"] = len(list(Path(f"/proc/{process.pid}/fd").iterdir()))

    everyone = threading.Barrier(agents, measure, timeout=900)

    def script(request):
        if (done := len(request.results)) < steps:
            return bash(f"seq {1000 + done} {1400 + done}", delay=0.5)
        everyone.wait()
        return submit()

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with scratch() as batch, Endpoint(script, keep=False) as endpoint:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))  # what a login shell usually has
        process = batch.start(endpoint, jobs(agents), "model.timeout=900", workers=agents)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        run = batch.cli.finish(process, 1200)
        assert run.code == 0 and len(batch.patches) == agents, run.output[-2000:]
        assert len(endpoint.requests) == agents * (steps + 1)
    report(f"{agents:,} agents at once, {steps} steps each", {"wall time, s": run.seconds, **figures})


def long(instances=10_000, workers=8):
    tenth, memory, ticks = instances // 10, {}, {}

    def script(request):
        if request.index in (0, tenth, instances - 1 - tenth, instances - 1):
            memory[request.index] = int(status(process.pid, "VmRSS")) / 1024
            ticks[request.index] = sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]))
        return submit("seq 200")

    with scratch() as batch, Endpoint(script, keep=False) as endpoint:
        process = batch.start(endpoint, jobs(instances), workers=workers)
        run = batch.cli.finish(process, 1800)
        assert run.code == 0 and len(batch.patches) == instances, run.output[-2000:]
        again = batch.run(endpoint, jobs(instances))
        summed = batch.cli.run(None, ["report", str(batch.folder)])
    figures = {"wall time, s": run.seconds}
    for name, first in (("first", 0), ("last", instances - 1 - tenth)):
        seconds = endpoint.requests[first + tenth].arrived - endpoint.requests[first].arrived
        figures[f"{name} tenth, instances a second"] = tenth / seconds
        figures[f"{name} tenth, treadle's CPU an instance, ms"] = (ticks[first + tenth] - ticks[first]) * 10 / tenth
        figures[f"{name} tenth, memory at its end, MB"] = memory[first + tenth]
    figures |= {"the same command again, s": again.seconds, "its report, s": summed.seconds}
    report(f"{instances:,} instances of one step, {workers} workers", figures)


def report(title, figures):
    print(title)
    for name, value in figures.items():
        print(f"  {name:48}{value:10,.1f}")


if __name__ == "__main__":
    for case in sys.argv[1:] or ["wide", "long"]:
        {"wide": wide, "long": long}[case]()

"""Times sessions at scale: a crowded store, a long resume, a long run, the prompt cache, and the Python API.

python benchmarks/sessions.py [SESSIONS]
"""

import json
import random
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.endpoint import Endpoint, Reply, bash, in_order
from support.runner import Runner, peak_megabytes

from treadle import Agent, FunctionModel, Journal, ToolCall, events, tool

UNLIMITED = ("agent.cost_limit=0", "agent.step_limit=0")
CHANCE = random.Random(1)
WORDS = ["the", "error", "退款"] * 2000 + [f"w{CHANCE.getrandbits(24):x}" for _ in range(50_000)]


def history(steps, words):
    yield events.TurnStarted(" ".join(CHANCE.choices(WORDS, k=12)))
    for n in range(steps):
        call = ToolCall("bash", {"command": f"grep -rn {CHANCE.choice(WORDS)} src"}, f"call_{n}")
        yield events.ModelReply("Next step.", (call,), cost=0.0)
        yield events.ToolStarted(call, "key")
        yield events.ToolFinished(call.id, "bash", "ok", " ".join(CHANCE.choices(WORDS, k=words)), 0)


def first_request(runner, args):
    with Endpoint(in_order(Reply("Done.")), keep=False) as endpoint:
        process = runner.start(endpoint, args)
        assert runner.finish(process).code == 0
    return (endpoint.requests[0].arrived - runner.processes[process.pid][2]) * 1000


def side_by_side(title, empty, full, rounds=11):
    pairs = [(empty(), full()) for _ in range(rounds)]
    before, after = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"{title:44} {before:6.0f} ms empty {after:6.0f} ms full  {after - before:+6.0f}")


def crowded_store(root, sessions):
    empty, full = Runner(root / "empty"), Runner(root / "full")
    with Journal(full.home / "treadle/sessions.db") as journal:
        for n in range(sessions):
            journal.create(f"s{n}", list(history(33, 40)), full.work)
        journal.create("long", list(history(5000, 70)), full.work)
        journal.search("index")
        print(f"{sessions:,} sessions, {journal.database.query('SELECT count(*) FROM events')[0][0]:,} events")
    start = ["-t", "Hi", *empty.options()]
    side_by_side("first request", lambda: first_request(empty, start), lambda: first_request(full, start))
    for words in (
        ["list"],
        ["list", "--json"],
        *(["search", "--", q] for q in ("the", "退款", WORDS[-1], "absent", "->")),
    ):
        timers = [lambda r=runner, w=words: r.run(None, ["sessions", *w]).seconds * 1000 for runner in (empty, full)]
        side_by_side(f"sessions {' '.join(words)}", *timers, rounds=5)

    def resume():
        name = full.run(None, ["sessions", "fork", "long"]).stdout.strip()
        return first_request(full, ["resume", name, *full.options(*UNLIMITED, "model.context_window=10000000")])

    side_by_side("resume 5,000 steps, none compacted", lambda: first_request(empty, start), resume, rounds=5)
    print(f"{'sessions delete':44} {full.run(None, ['sessions', 'delete', 's7'], seconds=300).seconds * 1000:6.0f} ms")


def long_run(root):
    runner, memory, working = Runner(root / "long"), {}, []

    def script(request):
        if "replaced by a summary" in request.history[-1][2]:
            return Reply("Earlier steps listed numbers.")
        working.append(request)
        if (n := len(working)) in (200, 2000):
            memory[n] = peak_megabytes(process.pid)
        return bash(f"seq {1000 + n} {1400 + n}") if n <= 2000 else Reply("Done.")

    with Endpoint(script, keep=False) as endpoint:
        process = runner.start(endpoint, ["-t", "Go", "-y", *runner.options(*UNLIMITED, "model.context_window=64000")])
        assert runner.finish(process, 600).code == 0
    gaps = [(after.arrived - before.answered) * 1000 for before, after in pairwise(working)]
    for n, megabytes in memory.items():
        print(f"{f'step {n:,}, with compaction':44} {statistics.median(gaps[n - 100 : n]):6.1f} ms {megabytes:6.1f} MB")


def cache_share(root, protocol):
    """Messages reads a prefix only where a mark wrote one, at most 20 blocks back. The others cache by themselves."""
    runner, written, previous, sizes = Runner(root / protocol), set(), [], {"read": 0, "possible": 0}

    def script(request):
        body = request.body
        blocks = [*body["tools"], *([body["instructions"]] if "instructions" in body else body.get("system", []))]
        for item in body.get("input") or body["messages"]:
            blocks += item["content"] if protocol == "messages" else [item]
        marks = [n for n, block in enumerate(blocks, 1) if isinstance(block, dict) and block.pop("cache_control", None)]
        marks += [len(blocks)] * (protocol != "messages" or "cache_control" in body)
        texts = [json.dumps(block) for block in blocks]
        hit = max(
            (n for mark in marks for n in range(max(mark - 20, 0), mark + 1) if hash(tuple(texts[:n])) in written),
            default=0,
        )
        written.update(hash(tuple(texts[:mark])) for mark in marks)
        sizes["read"] += sum(map(len, texts[:hit]))
        sizes["possible"] += sum(map(len, previous))
        previous[:] = texts
        n = request.index
        return bash(f"seq {1000 + n} {1400 + n}", signature=f"S{n}") if n < 200 else Reply("Done.")

    with Endpoint(script) as endpoint:
        runner.run(
            endpoint, runner.task_args(*UNLIMITED, "model.context_window=1000000", protocol=protocol), seconds=300
        )
    print(f"{f'cache reads of those possible, {protocol}':44} {sizes['read'] / sizes['possible']:6.1%}")


def python_api(root):
    for count, steps in ((1, 200), (1, 2000), (100, 200), (1000, 200)):
        tools = [tool(name=f"t{n}", read_only=True)(lambda n: n) for n in range(count)]
        numbers = iter(range(steps))
        model = FunctionModel(lambda _, ns=numbers: next((ToolCall("t0", {"n": n}) for n in ns), "Done."))
        began = time.perf_counter()
        with Agent(model, tools=tools, config=[*UNLIMITED, "agent.trace=false"], journal=root / "api.db") as agent:
            assert agent.run("Go").ok
        title = f"Python API, {count:,} tools, {steps:,} steps"
        print(f"{title:44} {(time.perf_counter() - began) / steps * 1000:6.2f} ms a step")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        crowded_store(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 10_000)
        long_run(Path(folder))
        for protocol in ("chat", "responses", "messages"):
            cache_share(Path(folder), protocol)
        python_api(Path(folder))

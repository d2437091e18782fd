"""Exports, imports and the inspector on long sessions, as whole commands. Run: python benchmarks/formats.py"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import get_args

import pexpect

from treadle import Journal
from treadle.core import events as e
from treadle.formats.exporting import Format

TREADLE = str(Path(sys.executable).with_name("treadle"))
SIZES = (2000, 4000)


def session(steps):
    """One turn that is never compacted, so that its prompts are as long as they can be."""
    events = [e.PromptSet("Be brief.", ()), e.TurnStarted("Read everything.")]
    for number in range(steps):
        call = e.ToolCall("bash", {"command": f"sed -n 1,25p module_{number}.py"}, f"call_{number}")
        events += [
            e.ModelReply(f"Next is `module_{number}`.", (call,), usage=e.Usage(number * 300, 0, 0, 40), cost=0.01),
            e.ToolStarted(call, str(number)),
            e.ToolFinished(call.id, "bash", "ok", f"value_{number} = compute(left, right) + 1\n" * 25, 0),
        ]
    return [*events, e.TurnEnded("Submitted", "")]


def run(*args):
    subprocess.run([TREADLE, *args], check=True, stdout=subprocess.DEVNULL)


def first_screen(target):
    began = time.perf_counter()
    with pexpect.spawn(TREADLE, ["inspect", target], dimensions=(40, 120)) as child:
        child.expect("step 0/")
        return time.perf_counter() - began


def seconds(*args):
    began = time.perf_counter()
    run(*args)
    return time.perf_counter() - began


def measure(folder, steps):
    name = f"run-{steps}"
    with Journal() as journal:
        journal.create(name, session(steps), folder)
    print(f"{steps:,} steps, the best of 3")
    for form in get_args(Format):
        best = min(seconds("sessions", "export", name, "--format", form, "-o", folder / form) for _ in range(3))
        print(f"  export {form}: {best:.2f} s, {(folder / form).stat().st_size / 1e6:.1f} MB")
    for form in ("jsonl", "traj"):
        best = min(seconds("sessions", "import", folder / form, "--name", f"{name}-{form}-{n}") for n in range(3))
        print(f"  import {form}: {best:.2f} s")
    for kind, target in (("session", name), ("trajectory", str(folder / "traj"))):
        print(f"  inspect a {kind}: {min(first_screen(target) for _ in range(3)):.2f} s")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TREADLE_HOME"] = scratch
        for steps in SIZES:
            measure(Path(scratch), steps)


if __name__ == "__main__":
    main()

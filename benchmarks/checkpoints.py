"""Checkpoints of a repository of 20,000 files, beside `git status`. Run: python benchmarks/checkpoints.py"""

import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from treadle.workspace.checkpoints import Checkpoints

FILES = 20_000


def git(root, *arguments):
    settings = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *arguments], cwd=root, check=True, capture_output=True)


def make_repository(root):
    chance = random.Random(0)
    text = Path(random.__file__).read_text()
    for number in range(FILES):
        path = root / f"package{number // 400}" / f"module{number // 20}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# {number}\n{text[: chance.randrange(8000)]}")
    time.sleep(1)  # git reads again any file that is as young as its index
    for arguments in (["init"], ["add", "."], ["commit", "-m", "base"]):
        git(root, *arguments)


def milliseconds(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def main():
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "work")
        make_repository(root)
        checkpoints = Checkpoints.find(root, Path(scratch, "store"))
        print(f"first checkpoint of {FILES:,} files: {milliseconds(checkpoints.take):.0f} ms")
        first = checkpoints.take().tree
        times = {"git status": [], "checkpoint, nothing changed": [], "checkpoint, 5 files changed": []}
        for turn in range(15):
            for number in range(5):
                (root / "package0" / "module0" / f"file{number}.py").write_text(f"turn = {turn}\n")
            times["checkpoint, 5 files changed"].append(milliseconds(checkpoints.take))
            times["git status"].append(milliseconds(lambda: git(root, "status")))
            checkpoints.take()
            times["checkpoint, nothing changed"].append(milliseconds(checkpoints.take))
        status = statistics.median(times["git status"])
        for name, samples in times.items():
            median = statistics.median(samples)
            print(f"{name}: {median:.0f} ms ({median / status:.2f} times git status)")
        last = checkpoints.take().tree
        print(f"list of changes: {milliseconds(lambda: checkpoints.changes(first, last)):.0f} ms")
        print(f"undo: {milliseconds(lambda: checkpoints.restore([(last, first)])):.0f} ms")


if __name__ == "__main__":
    main()

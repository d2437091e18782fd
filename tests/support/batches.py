"""Runs `treadle batch` on rows of a test's own, and reads what it wrote."""

import json
import re
import subprocess

from support.endpoint import bash
from support.runner import MARKER, commit_all


def jobs(count, **fields):
    return [{"instance_id": f"job-{n}", "problem_statement": f"Job <{n}>.", **fields} for n in range(count)]


def job_of(request):
    return int(re.search(r"Job <(\d+)>", request.text)[1])


def submit(command="true"):
    return bash(f"echo {MARKER} && {command}")


def steps(*replies):
    """Each instance gets these replies in turn, and then the last for ever. Text stands for a command."""

    def script(request):
        reply = replies[min(len(request.results), len(replies) - 1)]
        return bash(reply) if isinstance(reply, str) else reply

    return script


def repository(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    commit_all(folder)
    return folder


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def patched_clone(origin, target, patch):
    subprocess.run(["git", "clone", "-q", origin, target], check=True)
    subprocess.run(["git", "apply"], cwd=target, input=patch, check=True)
    return target


class Batch:
    def __init__(self, cli):
        self.cli, self.folder = cli, cli.root / "batch"

    def args(self, rows, *specs, workers=1, flags=(), environment="local"):
        subset = self.cli.root / "rows.jsonl"
        subset.write_text("".join(json.dumps(row) + "\n" for row in rows))
        here = [f"environment.cwd={self.cli.work}"] if environment in ("local", "bubblewrap") else []
        return [
            *("batch", "--subset", str(subset), "-o", str(self.folder), "-w", str(workers)),
            *("--environment-class", environment, *["-y"] * (environment == "local")),
            *self.cli.options(*here, *specs),
            *flags,
        ]

    def run(self, endpoint, rows, *specs, **options):
        return self.cli.run(endpoint, self.args(rows, *specs, **options), seconds=200)

    def start(self, endpoint, rows, *specs, **options):
        return self.cli.start(endpoint, self.args(rows, *specs, **options))

    @property
    def patches(self):
        predictions = json.loads((self.folder / "preds.json").read_text())
        return {name: prediction["model_patch"] for name, prediction in predictions.items()}

    def result(self, name="job-0"):
        return json.loads((self.folder / name / "result.json").read_text())

    def diff(self, name="job-0"):
        return (self.folder / name / f"{name}.diff").read_bytes()

"""Runs the real mini-swe-agent against the scripted endpoint. Usage: run_mini.py FORM FOLDER"""

import os
import sys
from pathlib import Path

from support.endpoint import Endpoint, Reply, bash, in_order
from support.runner import MARKER, Runner

form, folder = sys.argv[1:]
runner = Runner(Path(folder), str(Path(os.environ["TEST_MINI_PYTHON"]).with_name("mini")))
args = runner.task_args(task="Count the llamas.", protocol="responses" if form == "responses" else "chat")
if form == "text":
    args += ["-c", "mini_textbased.yaml", "--model-class", "litellm_textbased"]
if form == "v1":
    runner.extra_env["PYTHONPATH"] = os.environ["TEST_MINI_V1"]


def act(command):
    label = {"text": "mswea_bash_command", "v1": "bash"}.get(form)
    return Reply(f"Next step.\n\n```{label}\n{command}\n```") if label else bash(command)


script = in_order(
    act(r"printf 'one\n\347\276\212\351\251\274\n'; exit 3"), Reply("Hm."), act(f"echo {MARKER}; echo 42")
)
with Endpoint(script) as endpoint:
    run = runner.run(endpoint, args, seconds=200)
print(run.output)
sys.exit(run.code)

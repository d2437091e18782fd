"""With no terminal nothing prompts, though standard input stays open, and the exit code tells what happened."""

import subprocess

import pytest
from support.endpoint import Endpoint, bash, in_order
from support.runner import KEY, SUBMIT

MODEL = ["-m", "openai/gpt-4o"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["-t", "No model is set up."], 2),
        (["config", "setup"], 2),
        (["config", "edit"], 2),
        (["resume", "missing"], 2),
        (["undo", "missing"], 2),
        (["-t", "Needs approval.", *MODEL], 4),
        (["-t", "Hits a limit.", "-y", "-c", "agent.step_limit=1", *MODEL], 3),
        (["-t", "Submits.", "-y", "-c", "agent.confirm_exit=true", *MODEL], 0),
    ],
)
def test_nothing_waits_for_an_answer(cli, arguments, code):
    cli.extra_env["OPENAI_API_KEY"] = KEY
    with (
        Endpoint(in_order(bash("true"), SUBMIT)) as endpoint,
        subprocess.Popen([cli.program, *arguments], stdin=subprocess.PIPE, env=cli.env(endpoint), cwd=cli.work) as run,
    ):
        assert run.wait(60) == code

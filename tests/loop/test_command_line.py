"""The command line with no terminal."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.endpoint import Endpoint, Reply, bash, in_order
from support.runner import wait_for

import treadle

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_version_and_help(cli):
    assert cli.run(None, ["--version"]).stdout == f"treadle {treadle.__version__}\n"
    commands = [line.split()[0] for line in cli.run(None, ["--help"]).stdout.split("Commands:\n")[1].splitlines()]
    assert len(commands) > 10 and all(f"treadle {name}" in cli.run(None, [name, "-h"]).stdout for name in commands)


@pytest.mark.parametrize(
    ("args", "told"),
    [
        (["Hello there"], "TREADLE_MODEL"),
        (["sesions"], "treadle sessions"),
        (["sesions", "list"], "treadle sessions"),
        (["-m", "openai/x"], "no task"),
        (["resume", "nobody"], "no session named"),
        (["--continue", "-t", "Hi"], "No session"),
        (["-m", "openai/x", "-t", "Hi", "-s", "a\nb"], "cannot name"),
        (["-m", "openai/x", "-t", "Hi", "-o", "/proc/no/out.json"], "Cannot write /proc"),
        (["-m", "openai/x", "-t", "Hi", "--image", "/proc/version"], "not a PNG"),
        (["-m", "openai/x", "-t", "Hi", "-c", 'agent.whitelist_actions=["("]'], "whitelist_actions"),
        (["-m", "openai/x", "-t", "Hi", "--agent-class", "os:getcwd"], "subclass"),
    ],
)
def test_bad_use_is_explained_and_stores_nothing(cli, args, told):
    run = cli.run(None, args)
    assert (run.code, run.stdout) == (2, "") and told in run.stderr and "Traceback" not in run.stderr
    assert cli.run(None, ["sessions", "list", "--json"]).stdout == ""


@pytest.mark.parametrize("args", [[], ["-t", "-"]])
def test_the_task_can_be_piped_in(cli, args):
    with Endpoint(in_order(Reply("Fine."))) as endpoint:
        assert cli.run(endpoint, [*args, *cli.options()], stdin="\ufeff你好?").stdout == "Fine.\n"
    assert endpoint.requests[0].history[-1][2] == "你好?"


def test_json_is_one_event_a_line_and_progress_cannot_drive_a_terminal(cli):
    with Endpoint(in_order(bash("echo \x1b[2J", text="\x1b]0;title\x07"), Reply("Done."))) as endpoint:
        run = cli.run(endpoint, [*cli.task_args(), "--json"])
    kinds = [json.loads(line)["type"] for line in run.stdout.splitlines()]
    assert kinds[-5:] == ["model_reply", "tool_started", "tool_finished", "model_reply", "turn_ended"]
    assert "\x1b" not in run.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_a_signal_while_the_model_is_silent_ends_the_run_with_its_trajectory(cli, number):
    with Endpoint(in_order(Reply("Late.", delay=60))) as endpoint:
        process = cli.start(endpoint, [*cli.task_args(), "-s", "a b", "--user", "u"])
        assert wait_for(lambda: endpoint.requests)
        os.kill(process.pid, number)
        run = cli.finish(process, 20)
    assert (run.code, cli.exit_status) == (128 + number, "Interrupted")
    assert "treadle resume 'a b' --user u" in run.stderr


def test_an_agent_class_of_ones_own(cli):
    (cli.root / "mine.py").write_text(
        "import treadle\nclass Polite(treadle.Agent):\n"
        "    def run(self, task, **options):\n        return super().run('Please: ' + task, **options)\n"
    )
    cli.extra_env = {"PYTHONPATH": str(cli.root)}
    with Endpoint(in_order(Reply("Done."))) as endpoint:
        cli.run(endpoint, [*cli.task_args(), "--agent-class", "mine.Polite"])
    assert "Please: Do the job." in endpoint.requests[0].text


def test_a_plain_run_loads_nothing_heavy_before_its_first_request(cli):
    cli.extra_env = {"PYTHONPROFILEIMPORTTIME": "1"}
    with Endpoint(in_order(Reply("Done."))) as endpoint:
        run = cli.run(endpoint, cli.task_args())
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in run.stderr.splitlines()}
    heavy = {"jinja2", "yaml", "rich", "prompt_toolkit", "pydantic", "asyncio", "keyring", "litellm", "tree_sitter"}
    assert "msgspec" in loaded and not loaded & heavy


def test_the_hello_world_example(cli):
    with Endpoint(in_order(bash("touch hello"), Reply("Made it."))) as endpoint:
        command = [sys.executable, EXAMPLES / "hello_world.py", "openai/gpt-4o", "Make a file."]
        printed = subprocess.check_output(command, input="y\n", text=True, cwd=cli.work, env=cli.env(endpoint))
    assert printed.endswith("Answered: Made it.\n") and (cli.work / "hello").exists()


def test_the_orders_example_is_killed_after_ordering_and_ends_with_one_order(tmp_path):
    command = [sys.executable, EXAMPLES / "orders.py", tmp_path / "shop.db"]
    assert subprocess.run([*command, "--crash"]).returncode == -signal.SIGKILL
    with treadle.Journal(tmp_path / "shop.db.journal") as journal:
        assert journal.events("order")[-1].type == "tool_started" and (tmp_path / "shop.db").exists()
    assert subprocess.check_output(command, text=True) == "Order 1 is placed. Orders in the shop: 1\n"


def test_a_pipe_beside_a_task_is_not_ignored_in_silence(cli):
    with Endpoint(in_order(Reply("Fine."))) as endpoint:
        command = [cli.program, "Review this.", *cli.options()]
        done = subprocess.run(command, input="a diff", env=cli.env(endpoint), capture_output=True, text=True)
    assert done.stdout == "Fine.\n" and "piped input is not read" in done.stderr


def test_run_as_a_module_it_imports_nothing_from_the_working_folder(cli):
    (cli.work / "click.py").write_text("raise SystemExit(9)")
    printed = subprocess.check_output([sys.executable, "-m", "treadle", "--version"], cwd=cli.work, text=True)
    assert printed == f"treadle {treadle.__version__}\n"

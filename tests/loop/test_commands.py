"""Commands that misbehave."""

import os
import signal

import pytest
from support.endpoint import Endpoint, Reply, bash, in_order
from support.runner import MARKER, SUBMIT, alive, peak_megabytes, wait_for


def observe(cli, command, *specs):
    """What the model is shown for the command, and how long the step took."""
    with Endpoint(in_order(bash(command), SUBMIT)) as endpoint:
        run = cli.run(endpoint, cli.task_args(*specs), stdin="the user's own input\n")
    assert run.code == 0, run.output[-2000:]
    first, second = endpoint.requests
    return second.results[0], second.arrived - first.answered


def pid_in(path):
    assert wait_for(lambda: path.exists() and path.read_text().strip())
    return int(path.read_text())


def test_it_is_bash(cli):
    assert "is-42" in observe(cli, "[[ a == a ]] && cat <(echo is-$((6*7)))")[0]


def test_a_command_reads_no_input(cli):
    shown, seconds = observe(cli, "cat; echo end-$((6*7))")
    assert "end-42" in shown and "own input" not in shown and seconds < 3


def test_a_background_job_does_not_hold_the_step(cli):
    shown, seconds = observe(cli, "sleep 8 & echo started-$((6*7))")
    assert "started-42" in shown and seconds < 3


def test_a_background_job_that_prints_lives_until_the_run_ends(cli):
    server = "(for i in $(seq 200); do echo tick; touch beat; sleep 0.1; done) & echo $! > pid"
    with Endpoint(
        in_order(bash(server), bash("sleep 1; rm beat; sleep 1; test -e beat && echo up-$((6*7))"), SUBMIT)
    ) as endpoint:
        cli.run(endpoint, cli.task_args())
    assert "up-42" in endpoint.requests[2].results[1]
    assert wait_for(lambda: not alive(pid_in(cli.work / "pid")), 3)


def test_a_timeout_keeps_the_output_and_ends_the_children(cli):
    shown, seconds = observe(cli, "echo so-far-$((6*7)); sleep 30 & echo $! > pid; wait", "environment.timeout=1")
    assert "so-far-42" in shown and seconds < 5 and not alive(pid_in(cli.work / "pid"))


def test_the_model_may_ask_for_more_time(cli):
    with Endpoint(
        in_order(Reply("", [("bash", {"command": "sleep 2; echo end-$((6*7))", "timeout": 10})]), SUBMIT)
    ) as endpoint:
        cli.run(endpoint, cli.task_args("environment.timeout=1"))
    assert "end-42" in endpoint.requests[1].results[0]


def test_bytes_that_are_not_text(cli):
    assert "end-42" in observe(cli, r"printf '\377\376\0\033[2J'; echo end-$((6*7))")[0]


def test_a_very_long_command(cli):
    observe(cli, f"cat > big <<'EOF'\n{'0123456789' * 30_000}\nEOF")
    assert (cli.work / "big").stat().st_size == 300_001


def test_huge_output_costs_no_memory(cli):
    memory = []

    def script(request):
        memory.append(peak_megabytes(process.pid))
        flood = "echo head-$((6*7)); yes 0123456789 | head -c 200000000; echo; echo tail-$((6*7))"
        return [bash("sleep 1"), bash(flood), SUBMIT][request.index]

    with Endpoint(script) as endpoint:
        process = cli.start(endpoint, cli.task_args())
        cli.finish(process)
    shown = endpoint.requests[2].results[1]
    assert "head-42" in shown and "tail-42" in shown and len(shown) < 40_000
    assert memory[2] - memory[1] < 50 and cli.trajectory_path.stat().st_size < 5_000_000


def test_noise_from_a_startup_file_does_not_hide_the_marker(cli):
    (cli.root / "rc").write_text("echo 'rc: conda: not found'\n")
    with Endpoint(in_order(bash(f"exec bash -c 'echo {MARKER}; echo the patch'"))) as endpoint:
        cli.run(endpoint, cli.task_args(f"environment.env.BASH_ENV={cli.root}/rc", "agent.step_limit=2"))
    assert (cli.exit_status, cli.trajectory["info"]["submission"]) == ("Submitted", "the patch\n")


def test_a_file_that_holds_the_marker_does_not_submit(cli):
    (cli.work / "notes").write_text(f"{MARKER}\nis how a run ends\n")
    assert "is how a run ends" in observe(cli, "cat notes")[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name)
def test_a_signal_leaves_no_command_running(cli, number):
    with Endpoint(in_order(bash("sleep 25 & echo $! > pid; wait"))) as endpoint:
        process = cli.start(endpoint, cli.task_args())
        child = pid_in(cli.work / "pid")
        os.kill(process.pid, number)
        run = cli.finish(process, 15)
    assert wait_for(lambda: not alive(child), 3) and "Traceback" not in run.output
    assert run.code in (128 + number, -number)

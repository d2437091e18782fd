"""Sessions: they outlive the process, and a crash repeats nothing."""

import json
import os
import signal

from support.endpoint import Endpoint, Reply, bash, in_order
from support.runner import SUBMIT, wait_for


def say(cli, endpoint, text, *flags, protocol="chat"):
    run = cli.run(endpoint, [*cli.task_args(task=text, protocol=protocol), *flags])
    assert run.code == 0, run.output
    return endpoint.requests[-1]


def test_sessions_and_users_are_apart(cli):
    with Endpoint(in_order(Reply("Noted."))) as endpoint:
        say(cli, endpoint, "The code name is 青松42.", "-s", "one")
        assert "青松42" in say(cli, endpoint, "Which code name?", "-s", "one").text
        assert "青松42" in say(cli, endpoint, "Again?", "--continue").text
        assert "青松42" not in say(cli, endpoint, "Which code name?", "-s", "two").text
        assert "青松42" not in say(cli, endpoint, "Which code name?", "-s", "one", "--user", "other").text


def test_a_session_moves_between_providers(cli):
    def script(request):
        return (
            bash(f"echo from-{request.protocol}-$((6*7))", signature=f"SIG-{request.protocol}")
            if request.index % 2 == 0
            else Reply("Done.")
        )

    with Endpoint(script) as endpoint:
        for protocol in ("responses", "messages", "chat"):
            last = say(cli, endpoint, "Go on.", "-s", "s", protocol=protocol)
    assert not endpoint.violations
    assert all(f"from-{protocol}-42" in last.text for protocol in ("responses", "messages", "chat"))
    assert "SIG-responses" not in endpoint.requests[2].text and "SIG-messages" not in last.text


def test_a_kill_during_a_command_does_not_repeat_it(cli, protocol):
    with Endpoint(in_order(bash("echo seen-$((6*7))"), bash("echo order >> orders; sleep 20"), SUBMIT)) as endpoint:
        process = cli.start(endpoint, [*cli.task_args(protocol=protocol), "-s", "s"])
        assert wait_for((cli.work / "orders").exists)
        os.kill(process.pid, signal.SIGKILL)
        process.wait()
        run = cli.run(endpoint, ["resume", "s", "-y"], seconds=10)
    assert run.code == 0 and not endpoint.violations, run.output
    first, interrupted = endpoint.requests[2].results
    assert "seen-42" in first and "unknown" in interrupted.lower()
    assert (cli.work / "orders").read_text() == "order\n"


def test_two_processes_never_drive_one_session(cli):
    with Endpoint(in_order(bash("touch began; sleep 4"), Reply("Done."))) as endpoint:
        process = cli.start(endpoint, [*cli.task_args(), "-s", "s"])
        assert wait_for((cli.work / "began").exists)
        second = cli.run(endpoint, ["resume", "s", "-y"])
        assert cli.finish(process).code == 0
    assert second.code == 1 and len(endpoint.requests) == 2 and "Traceback" not in second.output


def test_eight_first_starts_at_once(cli):
    with Endpoint(in_order(Reply("Done."))) as endpoint:
        processes = [cli.start(endpoint, ["-t", "Hello", "-s", f"s{n}", *cli.options()]) for n in range(8)]
        assert [cli.finish(process).code for process in processes] == [0] * 8
    listed = cli.run(None, ["sessions", "list", "--json"])
    assert {json.loads(line)["name"] for line in listed.stdout.splitlines()} == {f"s{n}" for n in range(8)}


def test_a_fork_leaves_its_parent_alone(cli):
    with Endpoint(in_order(Reply("Noted."))) as endpoint:
        say(cli, endpoint, "before-the-fork", "-s", "a")
        assert cli.run(None, ["sessions", "fork", "a", "b"]).code == 0
        assert "before-the-fork" in say(cli, endpoint, "only-in-b", "-s", "b").text
        assert "only-in-b" not in say(cli, endpoint, "Hello", "-s", "a").text

"""One unattended task: the loop, its limits, and replies that go wrong."""

import json

import pytest
from support.endpoint import Endpoint, Reply, bash, error, in_order
from support.runner import KEY, MARKER, SUBMIT


def test_edits_a_file_and_submits(cli, protocol):
    script = in_order(bash("echo héllo 世界 > a.txt; cat a.txt"), bash(f"echo {MARKER}; cat a.txt"))
    with Endpoint(script) as endpoint:
        run = cli.run(endpoint, cli.task_args(protocol=protocol))
    assert run.code == 0, run.output
    assert [request.protocol for request in endpoint.requests] == [protocol] * 2
    assert (cli.work / "a.txt").read_text() == "héllo 世界\n"
    info = cli.trajectory["info"]
    assert (info["exit_status"], info["submission"], info["model_stats"]["api_calls"]) == (
        "Submitted",
        "héllo 世界\n",
        2,
    )
    assert info["model_stats"]["instance_cost"] > 0


def test_a_question_is_answered_in_one_call(cli):
    with Endpoint(in_order(Reply("A closure keeps its scope."))) as endpoint:
        run = cli.run(endpoint, cli.task_args(task="What is a closure?"))
    assert (run.code, len(endpoint.requests)) == (0, 1)
    assert run.stdout.strip() == "A closure keeps its scope."


def test_task_text_is_not_a_template(cli):
    task = "Why does {{ 7 * 6 }} fail in {% raw %} and [/bold]?"
    with Endpoint(in_order(SUBMIT)) as endpoint:
        run = cli.run(endpoint, cli.task_args(task=task))
    assert run.code == 0 and task in endpoint.requests[0].text


def test_reasoning_comes_back_untouched(cli, protocol):
    with Endpoint(in_order(bash("true", signature="OPAQUE+/=1"), SUBMIT)) as endpoint:
        cli.run(endpoint, cli.task_args(protocol=protocol))
    assert "OPAQUE+/=1" in endpoint.requests[1].text


def test_several_calls_run_in_order(cli, protocol):
    calls = [("bash", {"command": "sleep 0.2; echo first > f"}), ("bash", {"command": "cat f"})]
    with Endpoint(in_order(Reply("", calls), SUBMIT)) as endpoint:
        cli.run(endpoint, cli.task_args(protocol=protocol))
    assert not endpoint.violations and "first" in endpoint.requests[1].results[1]


@pytest.mark.parametrize(
    "call", [("bash", '{"command": "touch ran'), ("shell", {"command": "touch ran"}), ("bash", {"command": 7})]
)
def test_a_bad_call_is_answered_as_that_call(cli, call):
    with Endpoint(in_order(Reply("Trying this.", [call]), SUBMIT)) as endpoint:
        run = cli.run(endpoint, cli.task_args())
    assert run.code == 0 and not endpoint.violations and not (cli.work / "ran").exists()
    second = endpoint.requests[1]
    assert "Trying this." in second.text and len(second.results) == 1
    assert all(isinstance(json.loads(text), dict) for kind, _, text in second.history if kind == "call")


def test_a_truncated_reply_runs_nothing(cli):
    with Endpoint(in_order(bash("touch ran", truncated=True), SUBMIT)) as endpoint:
        run = cli.run(endpoint, cli.task_args())
    assert run.code == 0 and not endpoint.violations and not (cli.work / "ran").exists()


def test_a_dropped_connection_is_retried_and_runs_nothing(cli):
    with Endpoint(in_order(bash("touch ran", cut=True), SUBMIT)) as endpoint:
        run = cli.run(endpoint, cli.task_args())
    assert run.code == 0 and not (cli.work / "ran").exists()


def test_a_lone_surrogate_does_not_end_the_run(cli):
    with Endpoint(in_order(bash("true", text="half \ud83d pair"), SUBMIT)) as endpoint:
        run = cli.run(endpoint, cli.task_args())
    assert run.code == 0 and cli.exit_status == "Submitted"
    assert len(endpoint.requests[1].results) == 1 and b"\\ud83d " not in endpoint.requests[1].raw


def test_retry_after_is_obeyed(cli):
    with Endpoint(
        in_order(error(429, "Rate limit reached", "rate_limit_exceeded", retry_after="2"), SUBMIT)
    ) as endpoint:
        run = cli.run(endpoint, cli.task_args())
    first, second = endpoint.requests
    assert run.code == 0 and 2 <= second.arrived - first.answered < 3.5


@pytest.mark.parametrize(
    "refusal",
    [
        error(401, "Incorrect API key provided", "invalid_api_key"),
        error(429, "You exceeded your current quota", "insufficient_quota"),
    ],
    ids=["key", "quota"],
)
def test_a_final_refusal_stops_at_once_and_says_why(cli, refusal):
    with Endpoint(in_order(refusal)) as endpoint:
        run = cli.run(endpoint, cli.task_args(), seconds=25)
    assert (run.code, len(endpoint.requests)) == (1, 1)
    assert "Traceback" not in run.output and json.loads(refusal.body)["error"]["message"] in " ".join(
        run.stderr.split()
    )


def test_a_model_without_a_price_runs(cli):
    with Endpoint(in_order(bash("true"), SUBMIT)) as endpoint:
        run = cli.run(endpoint, cli.task_args(model="openai/my-own-finetune"))
    assert run.code == 0 and cli.exit_status == "Submitted"


@pytest.mark.parametrize(("spec", "calls"), [("agent.step_limit=3", 3), ("agent.cost_limit=0.00001", 1)])
def test_limits_stop_the_run_with_exit_code_3(cli, spec, calls):
    with Endpoint(lambda request: bash(f"echo {request.index}")) as endpoint:
        run = cli.run(endpoint, cli.task_args(spec))
    assert (len(endpoint.requests), cli.exit_status, run.code) == (calls, "LimitsExceeded", 3)


def test_the_time_limit_cuts_a_running_command(cli):
    with Endpoint(in_order(bash("sleep 25"))) as endpoint:
        run = cli.run(endpoint, cli.task_args("agent.wall_time_limit_seconds=2"))
    assert cli.exit_status == "TimeExceeded" and run.seconds < 20


def test_a_mistyped_key_is_refused_before_any_call(cli):
    with Endpoint(in_order(SUBMIT)) as endpoint:
        run = cli.run(endpoint, cli.task_args("agent.cost_limt=1"))
    assert (run.code, len(endpoint.requests)) == (2, 0) and "cost_limit" in run.stderr


def test_no_terminal_and_no_yolo_runs_nothing(cli):
    with Endpoint(in_order(bash("touch ran"), SUBMIT)) as endpoint:
        run = cli.run(endpoint, ["-t", "Do it.", *cli.options()], stdin="\n\n\n")
    assert run.code == 4 and not (cli.work / "ran").exists()


@pytest.mark.parametrize("command", ["ls; touch ran", "ls $(touch ran)", "ls > ran", "ls\ntouch ran"])
def test_an_allowed_prefix_allows_nothing_else(cli, command):
    with Endpoint(in_order(bash("ls"), bash(command), SUBMIT)) as endpoint:
        cli.run(endpoint, ["-t", "Do it.", *cli.options('agent.whitelist_actions=["ls"]')])
    assert len(endpoint.requests) == 2 and not (cli.work / "ran").exists()


def test_the_key_reaches_no_command_no_prompt_and_no_file(cli):
    with Endpoint(in_order(bash("env"), bash("cat /proc/$PPID/environ | tr '\\0' '\\n'"), SUBMIT)) as endpoint:
        run = cli.run(endpoint, cli.task_args(f"model.model_kwargs.api_key={KEY}"))
    assert run.code == 0 and KEY in endpoint.requests[0].headers["authorization"]
    assert KEY not in endpoint.requests[-1].text and not cli.files_holding(KEY)

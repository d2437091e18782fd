import json
import os
import resource
import shutil
import signal
import subprocess
import threading
from collections import Counter

import pytest
import yaml
from support.batches import job_of, jobs, repository, steps, submit
from support.endpoint import Endpoint, Reply, bash, error
from support.runner import alive, wait_for
from support.terminal import ENTER, Terminal


def own_patch(request):
    return submit(f"echo patch-{job_of(request)}")


def counting(last):
    """Each step leaves its number in the instance's own file."""

    def script(request):
        done = len(request.results)
        return bash(f"echo {done} >> job-{job_of(request)}") if done < last else own_patch(request)

    return script


def test_the_output_has_the_layout_that_minis_users_read(batch):
    with Endpoint(own_patch) as endpoint:
        run = batch.run(endpoint, jobs(6), workers=3)
    assert (run.code, run.stdout) == (0, "") and "[6/6]" in run.stderr and "\x1b" not in run.stderr
    assert json.loads((batch.folder / "preds.json").read_text()) == {
        f"job-{n}": {"instance_id": f"job-{n}", "model_name_or_path": "openai/gpt-4o", "model_patch": f"patch-{n}\n"}
        for n in range(6)
    }
    trajectory = json.loads((batch.folder / "job-4/job-4.traj.json").read_text())
    assert (trajectory["instance_id"], trajectory["info"]["submission"]) == ("job-4", "patch-4\n")
    [statuses] = batch.folder.glob("exit_statuses_*.yaml")
    assert sorted(yaml.safe_load(statuses.read_text())["instances_by_exit_status"]["Submitted"]) == sorted(
        batch.patches
    )
    assert "job-4: Submitted" in (batch.folder / "minisweagent.log").read_text()


def test_a_local_batch_needs_consent(cli, batch):
    run = cli.run(None, [word for word in batch.args(jobs(1)) if word != "-y"])
    assert run.code == 2 and "-y" in run.stderr


def test_each_instance_gets_its_own_folder_and_start_up(cli, batch):
    rows = [row | {"word": f"it's $HOME; {n}"} for n, row in enumerate(jobs(3))]
    specs = "environment.cwd=new/{{instance_id}}", "run.env_startup_command=echo {{quote(word)}} > word"
    with Endpoint(lambda _: submit("cat word")) as endpoint:
        batch.run(endpoint, rows, *specs, workers=3)
    assert batch.patches == {row["instance_id"]: row["word"] + "\n" for row in rows}


@pytest.mark.parametrize("cwd", [".", "{{instance_id}}"])
def test_no_instance_works_among_the_batchs_own_files(cli, batch, cwd):
    batch.folder = cli.work
    run = batch.run(None, jobs(1), f"environment.cwd={cwd}")
    assert run.code == 2 and "batch's own files" in run.stderr and not list(cli.work.iterdir())


def test_a_later_attempt_in_the_folder_of_an_earlier_one_is_warned_of(batch):
    specs = "environment.cwd={{instance_id}}", "run.env_startup_command=true"
    with Endpoint(own_patch) as endpoint:
        runs = [batch.run(endpoint, jobs(2), *specs, flags=["--attempts", attempts]) for attempts in "12"]
    assert ["share the folder" in run.stderr for run in runs] == [False, True]


@pytest.mark.parametrize("spec", ["environment.cwd={{instance_id}}", "run.env_startup_command=ls {{instance_id}}"])
def test_a_failure_of_the_environment_costs_nothing_and_is_retried(cli, batch, spec):
    (cli.work / "job-0").mkdir()
    with Endpoint(own_patch) as endpoint:
        first = batch.run(endpoint, jobs(2), spec)
        assert (first.code, list(batch.patches), batch.result("job-1")["status"]) == (1, ["job-0"], "EnvironmentLost")
        (cli.work / "job-1").mkdir()
        kept = batch.run(endpoint, jobs(2), spec, flags=["--keep", "EnvironmentLost"])
        assert "0 to run" in kept.stderr
        assert batch.run(endpoint, jobs(2), spec).code == 0
    assert [job_of(request) for request in endpoint.requests] == [0, 1]


def test_what_the_service_failed_goes_on_from_the_same_step(cli, batch):
    down = True

    def script(request):
        return error(500, "down") if down and job_of(request) and len(request.results) == 2 else counting(3)(request)

    with Endpoint(script) as endpoint:
        assert batch.run(endpoint, jobs(2), "model.retries=0").code == 1
        down = False
        assert batch.run(endpoint, jobs(2)).code == 0
    assert Counter(map(job_of, endpoint.requests)) == {0: 4, 1: 5}
    assert (cli.work / "job-1").read_text().split() == ["0", "1", "2"]


def test_what_the_model_failed_is_not_retried_unless_asked(batch):
    with Endpoint(lambda request: Reply("Done.") if job_of(request) else own_patch(request)) as endpoint:
        for _ in range(2):
            assert batch.run(endpoint, jobs(2)).code == 0
        assert batch.result("job-1")["status"] == "RepeatedFormatError" and len(endpoint.requests) == 4
        cost = batch.result("job-1")["cost"]
        batch.run(endpoint, jobs(2), flags=["--redo", "RepeatedFormatError"])
        assert len(endpoint.requests) == 7 and batch.result("job-1")["discarded_cost"] == pytest.approx(cost)
        batch.run(endpoint, jobs(2), flags=["--redo-existing"])
        assert len(endpoint.requests) == 11


def test_a_killed_batch_pays_for_no_step_twice_and_keeps_its_baseline(cli, batch):
    for n in range(3):
        repository(cli.work / f"job-{n}", {"a.txt": "a\n"})
    hold = threading.Event()

    def script(request):
        if len(request.results) == 2:
            hold.wait(60)
        return counting(4)(request)

    specs = "environment.cwd={{instance_id}}", "run.env_startup_command=echo once >> a.txt"
    with Endpoint(script) as endpoint:
        process = batch.start(endpoint, jobs(3), *specs, workers=3)
        assert wait_for(lambda: len(endpoint.requests) == 9)
        assert "Another batch" in batch.run(endpoint, jobs(3), *specs).stderr
        process.kill()
        process.wait()
        hold.set()
        assert batch.run(endpoint, jobs(3), *specs, workers=3).code == 0
    assert len(endpoint.requests) == 3 * 5 + 3 and not endpoint.violations  # those in flight are asked again
    assert batch.diff("job-1").endswith(b"+0\n+1\n+2\n+3\n") and b"once" not in batch.diff("job-1")
    assert (cli.work / "job-1/a.txt").read_text() == "a\nonce\n"


def test_a_kill_during_the_check_neither_asks_again_nor_spoils_the_diff(cli, batch):
    repository(cli.work, {"a.txt": "a\n"})
    specs = "agent.step_limit=1", "run.check_command=[ -e checking ] || { touch checking; sleep 100; }"
    with Endpoint(steps("echo b > a.txt")) as endpoint:
        process = batch.start(endpoint, jobs(1), *specs)
        assert wait_for((cli.work / "checking").exists)
        process.kill()
        process.wait()
        batch.run(endpoint, jobs(1), *specs)
    assert batch.result()["passed"] and len(endpoint.requests) == 1 and "checking" not in batch.patches["job-0"]


def test_damaged_files_are_written_again_from_the_journal(batch):
    with Endpoint(own_patch) as endpoint:
        batch.run(endpoint, jobs(3))
        for name in ("preds.json", "job-0/result.json", "job-0/job-0.traj.json"):
            (batch.folder / name).write_text('{"cut')
        shutil.rmtree(batch.folder / "job-2")
        assert batch.run(endpoint, jobs(3)).code == 0
    assert [job_of(request) for request in endpoint.requests] == [0, 1, 2, 2] and len(batch.patches) == 3
    assert json.loads((batch.folder / "job-0/job-0.traj.json").read_text())["info"]["exit_status"] == "Submitted"


def test_predictions_that_were_there_before_are_kept_and_skipped(batch):
    batch.folder.mkdir()
    (batch.folder / "preds.json").write_text(json.dumps({"job-0": {"instance_id": "job-0", "model_patch": "theirs"}}))
    with Endpoint(own_patch) as endpoint:
        for _ in range(2):
            batch.run(endpoint, jobs(2))
    assert batch.patches == {"job-0": "theirs", "job-1": "patch-1\n"} and len(endpoint.requests) == 1


@pytest.mark.parametrize(
    ("flags", "named"), [(["-m", "openai/gpt-4.1"], "model.model_name"), (["-c", "agent.step_limit=9"], "was 250")]
)
def test_other_settings_are_refused_unless_the_user_says_so(batch, flags, named):
    with Endpoint(own_patch) as endpoint:
        batch.run(endpoint, jobs(1))
        refused = batch.run(endpoint, jobs(2), flags=flags)
        assert refused.code == 2 and named in refused.stderr and len(endpoint.requests) == 1
        assert batch.run(endpoint, jobs(2), flags=[*flags, "--allow-changes"]).code == 0
        assert batch.run(endpoint, jobs(2), flags=["--redo-existing"]).code == 0
    assert [job_of(request) for request in endpoint.requests] == [0, 1, 0, 1]


@pytest.mark.parametrize("column", ["problem_statement", "check_command"])
def test_a_changed_row_is_refused_until_the_user_has_once_said_so(batch, column):
    changed = jobs(1, **{column: "false"})
    with Endpoint(own_patch) as endpoint:
        batch.run(endpoint, jobs(1))
        run = batch.run(endpoint, changed)
        assert run.code == 2 and "of job-0 have changed" in run.stderr
        assert [batch.run(endpoint, changed, flags=flags).code for flags in (["--allow-changes"], [])] == [0, 0]
    assert len(endpoint.requests) == 1


def test_an_unfinished_instance_whose_task_has_changed_starts_afresh(batch):
    with Endpoint(counting(1)) as endpoint:
        assert batch.run(endpoint, jobs(1), flags=["--total-call-limit", "1"]).code == 3
        assert batch.run(endpoint, jobs(1, problem_statement="Job <7>.")).code == 0
    assert batch.patches == {"job-0": "patch-7\n"}


def test_a_redo_that_is_cut_short_leaves_no_result_of_the_old_model(batch):
    other = ["-m", "openai/gpt-4.1"]
    with Endpoint(own_patch) as endpoint:
        batch.run(endpoint, jobs(3))
        cut = batch.run(endpoint, jobs(3), flags=[*other, "--redo-existing", "--total-call-limit", "4"])
        assert "without --redo-existing" in cut.stderr and list(batch.patches) == ["job-0"]
        batch.run(endpoint, jobs(3), flags=other)
    assert {batch.result(name)["model"] for name in batch.patches} == {"openai/gpt-4.1"}
    assert len(endpoint.requests) == 6


@pytest.mark.parametrize(
    "refusal", [error(401, "Incorrect API key provided", "invalid_api_key"), error(404, "No model", "model_not_found")]
)
def test_a_bad_key_or_model_stops_the_batch_early_and_may_be_corrected(batch, refusal):
    with Endpoint(lambda _: refusal) as endpoint:
        run = batch.run(endpoint, jobs(30), workers=2, flags=["-m", "openai/gpt-4oo"])
    assert run.code == 1 and len(endpoint.requests) <= 2 and batch.patches == {}
    with Endpoint(own_patch) as endpoint:
        assert batch.run(endpoint, jobs(3)).code == 0


def test_a_long_run_of_failures_stops_the_batch(batch):
    run = batch.run(None, jobs(100), "environment.cwd=missing")
    assert run.code == 1 and len(list(batch.folder.glob("job-*"))) == 25


def test_the_call_limit_is_exact_and_raising_it_wastes_nothing(batch):
    with Endpoint(counting(4)) as endpoint:
        for _ in range(2):
            run = batch.run(endpoint, jobs(6), workers=4, flags=["--total-call-limit", "11"])
            assert run.code == 3 and "--total-call-limit" in run.stderr and len(endpoint.requests) == 11
        assert batch.run(endpoint, jobs(6), workers=4, flags=["--total-call-limit", "30"]).code == 0
    assert len(endpoint.requests) == 30 and len(batch.patches) == 6


def test_the_cost_limit_counts_every_run_in_the_folder(batch):
    a_dollar_a_call = 'model.price={"input": 0, "output": 50000}'
    with Endpoint(counting(1)) as endpoint:
        for limit, calls in (("3", 3), ("3", 3), ("5", 5)):
            run = batch.run(endpoint, jobs(5), a_dollar_a_call, flags=["--total-cost-limit", limit])
            assert run.code == 3 and len(endpoint.requests) == calls
    assert list(batch.patches) == ["job-0", "job-1"]


def test_workers_back_off_together(cli, batch):
    """One is refused while the other runs a command, and the other then waits too."""
    refused = []

    def script(request):
        if job_of(request) == 1:
            return steps("touch ready; until [ -e go ]; do sleep 0.05; done", submit())(request)
        if refused:
            return submit()
        wait_for((cli.work / "ready").exists)
        refused.append(request)
        return error(429, "Slow down.", "rate_limit_exceeded", retry_after="2")

    with Endpoint(script) as endpoint:
        process = batch.start(endpoint, jobs(2), workers=2)
        assert wait_for(lambda: refused and "Trying again" in (batch.folder / "minisweagent.log").read_text())
        (cli.work / "go").touch()
        assert cli.finish(process).code == 0
    assert all(request.arrived - refused[0].answered >= 1.9 for request in endpoint.requests[2:])


def test_the_first_interrupt_lets_running_instances_finish(cli, batch):
    with Endpoint(steps("touch $$.began; until [ -e go ]; do sleep 0.05; done", submit())) as endpoint:
        process = batch.start(endpoint, jobs(5), workers=2)
        assert wait_for(lambda: len(list(cli.work.glob("*.began"))) == 2)
        os.killpg(process.pid, signal.SIGINT)
        assert wait_for(lambda: "Ctrl-C again" in (batch.folder / "minisweagent.log").read_text())
        (cli.work / "go").touch()
        run = cli.finish(process)
    assert run.code == 130 and sorted(batch.patches) == ["job-0", "job-1"] and "3 unfinished" in run.stderr


@pytest.mark.parametrize("signals", [[signal.SIGINT] * 2, [signal.SIGTERM]])
def test_a_second_interrupt_or_a_termination_stops_and_saves(cli, batch, signals):
    repository(cli.work, {"pid": ""})
    with Endpoint(steps("echo $$ > pid; sleep 100", submit())) as endpoint:
        process = batch.start(endpoint, jobs(2))
        assert wait_for((cli.work / "pid").read_text)
        for number in signals:
            os.killpg(process.pid, number)
            assert wait_for(lambda: (batch.folder / "minisweagent.log").read_text().count("\n") > 1)
        assert cli.finish(process).code == 128 + signals[0]
        pid = (cli.work / "pid").read_text()
        assert not alive(int(pid)) and f"+{pid}".encode() in batch.diff() and batch.patches == {}
        assert batch.run(endpoint, jobs(1)).code == 0 and len(endpoint.requests) == 2


def test_attempts_have_their_own_folders_and_checks(cli, batch):
    rows = [jobs(1)[0], jobs(2, check_command="echo never; false")[1]]
    specs = "environment.cwd={{instance_id}}/{{attempt}}", "run.env_startup_command=true"
    specs += ("run.check_command=test -e made && test {{attempt}} = 2",)
    with Endpoint(lambda _: submit("touch made; basename $PWD")) as endpoint:
        for attempts in ("2", "3"):
            assert batch.run(endpoint, rows, *specs, workers=4, flags=["--attempts", attempts]).code == 0
    assert len(endpoint.requests) == 6 and batch.patches == {"job-0": "1\n", "job-1": "1\n"}
    assert json.loads((batch.folder / "attempt-3/preds.json").read_text())["job-0"]["model_patch"] == "3\n"
    assert [batch.result(name)["passed"] for name in ("job-0", "attempt-2/job-0", "attempt-2/job-1")] == [
        False,
        True,
        False,
    ]
    assert (batch.folder / "job-1/check.log").read_text() == "never\n"


def test_a_check_that_hangs_fails(batch):
    with Endpoint(own_patch) as endpoint:
        batch.run(endpoint, jobs(1, check_command="sleep 100"), "run.timeout=0.5")
    assert batch.result()["passed"] is False and batch.patches == {"job-0": "patch-0\n"}


def test_a_fault_in_the_users_own_class_costs_one_instance(cli, batch):
    (cli.root / "own.py").write_text(
        "from treadle import Agent\n"
        "class Picky(Agent):\n"
        "    def run(self, task, **options):\n"
        "        return 1 / 0 if '<0>' in task else super().run(task, **options)\n"
    )
    cli.extra_env["PYTHONPATH"] = str(cli.root)
    with Endpoint(own_patch) as endpoint:
        run = batch.run(endpoint, jobs(2), flags=["--agent-class", "own.Picky"])
    assert run.code == 1 and list(batch.patches) == ["job-1"]
    assert batch.result()["status"] == "Uncaught ZeroDivisionError"


@pytest.mark.parametrize(("hard", "code"), [(256, 2), (2048, 0)])
def test_the_limit_on_open_files_is_raised_or_named(cli, batch, hard, code):
    everyone = threading.Barrier(40)

    def script(request):
        if request.results:
            everyone.wait(60)
        return counting(1)(request)

    with Endpoint(script) as endpoint:
        done = subprocess.run(
            [cli.program, *batch.args(jobs(40), workers=40)],
            env=cli.env(endpoint),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard)),
            capture_output=True,
            text=True,
        )
    assert done.returncode == code and ("or use -w 16" in done.stderr) == bool(code)


def test_one_instance_runs_unattended_where_there_is_no_terminal(cli, batch):
    repository(cli.work, {"a.txt": "a\n"})
    with Endpoint(steps("echo b > a.txt", submit("git diff"))) as endpoint:
        run = batch.run(endpoint, jobs(3), "run.check_command=grep b a.txt", flags=["-i", "job-1"])
        assert run.code == 0 and run.stdout == batch.patches["job-1"] and batch.result("job-1")["passed"]
        assert run.stderr.startswith("1 to run")
        assert batch.run(endpoint, jobs(3), flags=["-i", "2", "-o", "../one.traj.json"]).code == 0
    assert "Job <2>" in (cli.root / "one.traj.json").read_text()


def test_one_instance_at_a_terminal_asks_before_each_command(cli, batch):
    repository(cli.work, {"a.txt": "a\n"})
    arguments = [word for word in batch.args(jobs(2), flags=["-i", "job-1", "--exit-immediately"]) if word != "-y"]
    with Endpoint(lambda _: submit("echo b > a.txt && git diff")) as endpoint:
        terminal = Terminal(cli, endpoint, arguments)
        try:
            terminal.sees("echo b > a.txt")
            terminal.until(lambda: "\x1b[?2004h" in terminal.raw)
            assert (cli.work / "a.txt").read_text() == "a\n"
            terminal.until(lambda: terminal.press(ENTER) or (cli.work / "a.txt").read_text() == "b\n")
            assert terminal.exit_code() == 0
        finally:
            terminal.close()
    assert batch.patches["job-1"].endswith("+b\n") and batch.diff("job-1").endswith(b"+b\n")


def test_a_terminal_shows_live_progress(cli, batch):
    hold = threading.Event()
    with Endpoint(lambda request: (job_of(request) and hold.wait(60), own_patch(request))[1]) as endpoint:
        terminal = Terminal(cli, endpoint, batch.args(jobs(2)))
        try:
            for text in ("1/2 done, 1 running", "a minute", "left", "1 Submitted", "$0.00", "job-1: starting"):
                terminal.sees(text)
            hold.set()
            assert terminal.exit_code() == 0 and "running" not in terminal.text and not terminal.screen.cursor.hidden
        finally:
            hold.set()
            terminal.close()


def test_an_unknown_cost_stays_unknown_in_a_later_run(batch):
    with Endpoint(steps(submit())) as endpoint:
        runs = [batch.run(endpoint, jobs(1), flags=["-m", "openai/unheard-of"]) for _ in range(2)]
    assert all("and an unknown amount" in run.stderr for run in runs) and "Nothing to run" in runs[1].stderr


def test_a_price_that_is_set_later_ends_the_warning(batch):
    flags, price = ["-m", "openai/unheard-of"], ["model.price.input=1", "model.price.output=2"]
    with Endpoint(steps(submit())) as endpoint:
        unpriced = batch.run(endpoint, jobs(1), flags=flags)
        priced = batch.run(endpoint, jobs(2), *price, flags=[*flags, "--allow-changes"])
    assert "price is unknown" in unpriced.stderr and "price is unknown" not in priced.stderr
    assert len(batch.patches) == 2

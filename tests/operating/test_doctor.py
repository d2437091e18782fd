import json
import re
import shutil

import pytest
from support.endpoint import Endpoint, Reply, error, in_order
from support.needs import need
from support.runner import KEY

MODEL = ["-m", "openai/gpt-4o"]


@pytest.fixture
def programs(cli):
    """A PATH of the test's own, so that no real container engine is asked."""
    folder = cli.root / "bin"
    folder.mkdir()
    for name in ("bash", "sh", "git", "cat", "env", "sleep", "setsid"):
        (folder / name).symlink_to(shutil.which(name))
    cli.extra_env["PATH"] = str(folder)
    return folder


def failing(path, message):
    path.write_text(f"#!/bin/sh\necho '{message}' >&2\nexit 1\n")
    path.chmod(0o755)


def examine(cli, *flags):
    run = cli.run(None, ["doctor", *flags])
    assert "Traceback" not in run.output
    rows = re.findall(r"^(ok|note|fault) +(\w+) +(.*(?:\n {20}.*)*)", run.stdout, re.MULTILINE)
    return run.code, {check: (status, detail) for status, check, detail in rows}


def test_a_sound_install_passes_without_what_it_does_not_use(cli, programs):
    code, found = examine(cli, *MODEL)
    assert code == 0
    assert {found[name][0] for name in ("install", "store", "settings", "keys", "model", "shell", "git")} == {"ok"}
    assert found["sandbox"][0] == found["docker"][0] == "note"


def test_the_sandbox_is_really_tried(cli, programs):
    need(shutil.which("bwrap"), "bubblewrap")
    failing(programs / "bwrap", "bwrap: setting up uid map: Permission denied")
    code, found = examine(cli, *MODEL, "--sandbox")
    assert code == 1 and found["sandbox"][0] == "fault" and "AppArmor" in found["sandbox"][1]
    (programs / "bwrap").unlink()
    (programs / "bwrap").symlink_to(shutil.which("bwrap"))
    assert examine(cli, *MODEL, "--sandbox")[1]["sandbox"][0] == "ok"


def test_every_fault_is_listed_with_its_cure(cli, home, programs):
    (home / "sessions.db").write_text("not a database " * 100)
    (home / ".env").write_text("A=b\n")
    (home / ".env").chmod(0o644)
    (programs / "bash").unlink()
    code, found = examine(cli)
    cures = {"store": "backup", "keys": "chmod 600", "model": "config setup", "shell": "Install"}
    assert code == 1
    assert all(found[check][0] == "fault" and cure in found[check][1] for check, cure in cures.items()), found


def test_broken_settings_do_not_end_the_examination(cli, home, programs):
    (home / "config.yaml").write_text("agent:\n  step_limt: 1\n")
    code, found = examine(cli)
    assert code == 1 and "agent.step_limit" in found["settings"][1] and found["git"][0] == "ok"


def test_a_stopped_engine_is_a_fault_for_those_who_chose_it(cli, programs):
    failing(programs / "docker", "Cannot connect to the Docker daemon.")
    assert examine(cli, *MODEL)[0] == 0
    code, found = examine(cli, *MODEL, "--environment-class", "docker")
    assert code == 1 and "Start Docker" in found["docker"][1]


def attentive(request):
    """It calls the tool when told to, and otherwise repeats every number that it was given."""
    kind, _, text = request.history[-1]
    if kind == "user" and text.startswith("Call the find_locker"):
        return Reply(calls=[("find_locker", {"ticket": "1"})])
    return Reply("I know of: " + " ".join(re.findall(r"\b\d{6}\b", str(request.history))))


def live(cli, script, *flags):
    cli.extra_env |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    with Endpoint(script) as endpoint:
        run = cli.run(endpoint, ["doctor", "--live", *(flags or MODEL)])
    report = json.loads(run.stdout)
    assert report["requests"] == len(endpoint.requests) <= 12
    assert run.code == (0 if report["ok"] else 1) and KEY not in run.output and not endpoint.violations
    return report, [check["status"] for check in report["checks"]]


def test_a_sound_model_passes_and_leaves_no_session(cli, home, protocol):
    (home / "config.yaml").write_text("agent: {finish: submit}\nmcp: {gone: {command: /no/such/server}}\n")
    report, statuses = live(cli, attentive, *cli.options(protocol=protocol))
    assert statuses == ["ok"] * 4 and report["requests"] == 7 and report["cost"] > 0
    assert [path.name for path in home.glob("*.db")] == []


@pytest.mark.parametrize("status", [401, 429, 500])
def test_a_refusal_is_not_retried(cli, status):
    report, statuses = live(cli, in_order(error(status, f"No luck with {KEY}")))
    assert statuses == ["fault", "skipped", "skipped", "skipped"] and report["requests"] == 1
    assert "No luck" in report["checks"][0]["detail"]


def test_each_check_can_fail(cli):
    def never_calls(request):
        reply = attentive(request)
        return Reply("I cannot.") if reply.calls else reply

    def leaks(request):
        return Reply(said[-1].text) if len(said) == 4 else said.append(attentive(request)) or said[-1]

    def no_summary(request):
        return error(400, "Too much.") if "replaced by a summary" in request.text else attentive(request)

    said = []
    for passed, script in enumerate([in_order(Reply("OK")), never_calls, leaks, no_summary]):
        assert live(cli, script)[1] == ["ok"] * passed + ["fault"] + ["skipped"] * (3 - passed)


def test_requests_that_drop_a_refused_field_count_towards_the_limit(cli):
    fields = {f"knob{letter}": 1 for letter in "abcdefghijklmnop"}

    def refuses_one(request):
        return error(400, f"Unknown field {next(name for name in fields if name in request.body)}")

    report, _ = live(cli, refuses_one, *MODEL, "-c", f"model.model_kwargs={json.dumps(fields | {'drop_params': True})}")
    assert report["requests"] == 12 and not report["ok"]

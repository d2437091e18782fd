import json
from pathlib import Path

import pytest
from support.endpoint import Endpoint, Reply, in_order

SECRET = "sk-typed-0123456789abcdefghij"


def config(cli, *words, stdin=None):
    return cli.run(None, ["config", *words], stdin)


def shown(cli, *words):
    rows = map(json.loads, config(cli, "show", "--json", *words).stdout.splitlines())
    return {row["key"]: (row["value"], row["source"]) for row in rows}


def key_sent(cli):
    with Endpoint(in_order(Reply("Hi."))) as endpoint:
        assert cli.run(endpoint, ["-m", "openai/gpt-4o", "-t", "Hello"]).code == 0
    return endpoint.requests[0].headers.get("authorization")


def test_show_gives_each_value_with_its_layer(cli, home):
    assert config(cli, "set", "agent.step_limit", "7").code == 0
    assert config(cli, "set", "agent.max_repeats=4").code == 0
    cli.extra_env["TREADLE_PROTOCOL"] = "chat"
    with Endpoint(in_order(Reply("Hi."))) as endpoint:
        cli.run(endpoint, ["-m", "openai/gpt-4o", "-s", "one", "-c", "agent.max_repeats=9", "-t", "Hello"])
    values = shown(cli, "-s", "one", "-l", "0", "-c", "context.keep=0.1")
    assert values["agent.step_limit"] == (7, str(home / "config.yaml"))
    assert values["model.protocol"] == ("chat", "environment")
    assert values["agent.max_repeats"] == (9, "session")
    assert values["context.keep"] == (0.1, "-c context.keep")
    assert values["agent.cost_limit"] == (0, "flags")
    assert values["agent.mode"] == ("confirm", "default")


def test_show_hides_keys_wherever_they_stand(cli):
    cli.extra_env["GROQ_API_KEY"] = "hidden-1"
    specs = [
        "model.api_key=hidden-2",
        "model.base_url=https://me:hidden-3@models.example/v1?key=hidden-4",
        'model.model_kwargs=[{"api_key": "hidden-5", "model_kwargs": {"extra_headers": {"x-pass": "hidden-6"}}}]',
        'mcp.shop={"command": "shop", "env": {"DSN": "hidden-7"}}',
    ]
    for form in ([], ["--json"], ["model"]):
        run = config(cli, "show", *form, *(word for spec in specs for word in ("-c", spec)))
        assert run.code == 0 and "model.api_key" in run.stdout
        assert "hidden-" not in run.output


def test_without_a_keyring_a_key_goes_to_a_private_file(cli, home):
    run = config(cli, "set", "OPENAI_API_KEY", stdin=f"{SECRET}\r\n")
    assert run.code == 0 and SECRET not in run.output
    assert (home / ".env").stat().st_mode & 0o777 == 0o600
    assert shown(cli)["OPENAI_API_KEY"] == ("[redacted]", str(home / ".env"))
    assert key_sent(cli) == f"Bearer {SECRET}"
    assert "Removed" in config(cli, "unset", "OPENAI_API_KEY").stdout
    assert key_sent(cli) is None


def test_with_a_keyring_a_key_touches_no_file_of_ours(cli, home):
    ring = cli.root / "ring.json"
    cli.extra_env |= {
        "PYTHONPATH": str(Path(__file__).parent),
        "PYTHON_KEYRING_BACKEND": "file_keyring.FileKeyring",
        "KEYRING_FILE": str(ring),
    }
    (home / ".env").write_text("# mine\nOPENAI_API_KEY=an-older-key\n")
    assert "keyring" in config(cli, "set", "OPENAI_API_KEY", SECRET).stdout
    assert key_sent(cli) == f"Bearer {SECRET}"
    assert cli.files_holding(SECRET) == [ring]
    assert (home / ".env").read_text() == "# mine\n"
    assert shown(cli)["OPENAI_API_KEY"] == ("[redacted]", "the system keyring")
    config(cli, "unset", "OPENAI_API_KEY")
    assert cli.files_holding(SECRET) == []


def test_no_key_is_written_to_the_settings_file(cli, home):
    assert config(cli, "set", "model.api_key", SECRET).code == 0
    assert key_sent(cli) == f"Bearer {SECRET}"
    for name, value in [
        ("model.model_kwargs.api_key", "another-0123456789"),
        ("model.fallback", '{"model_name": "openai/gpt-4o", "api_key": "another-0123456789"}'),
        ("model.model_kwargs.user", SECRET),
    ]:
        run = config(cli, "set", name, value)
        assert run.code == 2 and "another" not in run.output and SECRET not in run.output
    assert not (home / "config.yaml").exists()


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["set", "agent.step_limt", "3"], "agent.step_limit"),
        (["set", "agent.step_limit", "-3"], "agent.step_limit"),
        (["set", "agent.mode", "bold"], "yolo"),
        (["set", "TREADLE_PROTOCOL", "smoke"], "responses"),
        (["set", "MSWEA_MODEL_NAME", "openai/gpt-4o"], "TREADLE_MODEL"),
        (["set", "OPENAI_API_KEY"], "no terminal"),
        (["unset", "agent.step_limt"], "agent.step_limit"),
        (["setup"], "no terminal"),
        (["edit"], "no terminal"),
        (["show", "agnet.mode"], "agent.mode"),
    ],
)
def test_a_refusal_names_the_cure_and_changes_nothing(cli, home, words, advice):
    (home / "config.yaml").write_text("agent:\n  step_limit: 5  # mine\n")
    run = config(cli, *words)
    assert run.code == 2 and advice in run.stderr and "Traceback" not in run.stderr
    assert (home / "config.yaml").read_text() == "agent:\n  step_limit: 5  # mine\n"
    assert not (home / ".env").exists()


def test_edit_checks_what_the_editor_saved_and_keeps_it(cli, home):
    editor = cli.root / "my editor"
    editor.write_text('#!/bin/sh\nprintf "$TYPED" >> "$1"\n')
    editor.chmod(0o755)
    cli.extra_env |= {"EDITOR": f"'{editor}'", "TYPED": r"agent:\n  step_limit: 9\n"}
    assert config(cli, "edit").code == 0
    assert shown(cli)["agent.step_limit"][0] == 9
    cli.extra_env["TYPED"] = r"  cost_limt: 1\n"
    run = config(cli, "edit")
    assert run.code == 2 and "agent.cost_limit" in run.stderr
    assert "cost_limt" in (home / "config.yaml").read_text()
    assert config(cli, "unset", "agent.cost_limt").code == 0
    assert shown(cli)["agent.step_limit"][0] == 9


@pytest.mark.parametrize("words", [["set", "agent.step_limit", "3"], ["set", "OPENAI_API_KEY", SECRET], ["edit"]])
def test_a_home_that_cannot_be_written_is_named(cli, words):
    (cli.home / "treadle").write_text("a file")
    cli.extra_env["EDITOR"] = "true"
    run = config(cli, *words)
    assert run.code == 2 and "TREADLE_HOME" in run.stderr

import io
import sys

import pexpect
import yaml
from support.endpoint import Endpoint, Reply, in_order

from treadle.core.providers import PROVIDERS

SECRET = "sk-typed-0123456789abcdefghij"
FIRST_RUN = [sys.executable, "-c", "from treadle.frontends.setup import first_run; print('chosen:', first_run())"]


def converse(cli, command, *exchanges):
    """All that the terminal showed."""
    child = pexpect.spawn(command[0], command[1:], env=cli.env(None), cwd=cli.work, encoding="utf-8", timeout=60)
    child.logfile_read = screen = io.StringIO()
    for question, answer in exchanges:
        child.expect(question)
        if "not shown" in question:
            child.waitnoecho()
        child.sendintr() if answer is None else child.sendline(answer)
    child.expect(pexpect.EOF)
    child.close()
    return screen.getvalue()


def saved_model(home):
    return yaml.safe_load((home / "config.yaml").read_text())["model"]["model_name"]


def test_a_key_in_the_environment_needs_one_keystroke(cli, home):
    cli.extra_env["GROQ_API_KEY"] = SECRET
    assert "chosen: True" in converse(cli, FIRST_RUN, ("GROQ_API_KEY is set", ""))
    assert saved_model(home) == PROVIDERS["groq"].suggested
    assert cli.files_holding(SECRET) == []


def test_a_key_is_typed_unseen(cli, home):
    answers = [("Provider", "antropic"), ("mean 'anthropic'", "Anthropic"), ("Model", ""), ("not shown", SECRET)]
    screen = converse(cli, FIRST_RUN, *answers)
    assert "chosen: True" in screen and SECRET not in screen
    assert saved_model(home) == PROVIDERS["anthropic"].suggested
    assert cli.files_holding(SECRET) == [home / ".env"]


def test_without_a_key_enter_chooses_the_demo(cli, home):
    assert "chosen: False" in converse(cli, FIRST_RUN, ("Provider", ""))
    assert list(home.iterdir()) == []


def test_leaving_half_way_saves_nothing(cli, home):
    screen = converse(cli, [cli.program, "config", "setup"], ("Provider", "xai"), ("Model", ""), ("not shown", None))
    assert "Traceback" not in screen
    assert list(home.iterdir()) == []


def test_ones_own_server_works_after_setup(cli):
    with Endpoint(in_order(Reply("Hi."))) as endpoint:
        wrong = [("Address", "my box"), ("Model", "org/tiny"), ("not shown", "")]
        right = [("must look like(.|\n)*Address", endpoint.url), *wrong[1:]]
        converse(cli, [cli.program, "config", "setup"], ("Provider", "vllm"), *wrong, *right)
        assert cli.run(None, ["-t", "Hello"]).stdout == "Hi.\n"
    assert endpoint.requests[0].body["model"] == "org/tiny"

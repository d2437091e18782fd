import signal

import pytest
from support.endpoint import Reply, bash, error
from support.runner import SUBMIT, alive, wait_for
from support.terminal import CTRL_C, CTRL_D, ESCAPE

DONE = Reply("All done.")
HANGS = bash("echo $$ > pid; echo up-$((6*7)); sleep 600")
STALLING_MODEL = """
from treadle.core.events import TextDelta
from treadle.models.base import Model

class Stalling(Model):
    name = "stalling"

    def reply(self, prompt, cancel, show):
        show(TextDelta("Half a **thought**"))
        cancel.sleep(600)
"""


@pytest.mark.parametrize("key", [CTRL_C, ESCAPE])
def test_ctrl_c_stops_a_command_and_takes_a_comment(talk, cli, key):
    terminal = talk(HANGS, DONE, flags=["go", "-y"])
    terminal.sees("up-42")
    terminal.press(key)
    terminal.enter("try another way", "› Add a comment")
    terminal.sees("All done.")
    assert not alive(int((cli.work / "pid").read_text()))
    assert "interrupted" in terminal.requests[1].results[0]
    assert terminal.requests[1].history[-1][2] == "try another way"


def test_a_reply_shows_as_it_streams_and_ctrl_c_stops_it(talk, cli):
    (cli.root / "stalling.py").write_text(STALLING_MODEL)
    cli.extra_env["PYTHONPATH"] = str(cli.root)
    terminal = talk(flags=["go"], model=["--model-class", "stalling.Stalling"])
    terminal.sees("Half a thought")
    terminal.press(CTRL_C)
    terminal.ready("› Add a comment")
    assert terminal.lines.count("Half a thought") == 1


def test_ctrl_c_stops_a_flood_of_output(talk):
    terminal = talk(bash("yes flood"), flags=["go", "-y"])
    terminal.sees("│ flood")
    terminal.press(CTRL_C)
    terminal.ready("› Add a comment")
    assert terminal.text.count("│ flood") <= 6


def test_ctrl_c_stops_a_request_and_enter_goes_on(talk):
    terminal = talk(Reply("Too late.", delay=200), DONE, flags=["go"])
    terminal.until(lambda: terminal.requests)
    terminal.press(CTRL_C)
    terminal.enter("", "› Add a comment")
    terminal.sees("All done.")
    assert terminal.requests[1].history == terminal.requests[0].history


@pytest.mark.parametrize("keys", [[CTRL_C * 2], [CTRL_C, CTRL_C], [CTRL_D]])
def test_twice_or_ctrl_d_leaves_and_the_turn_can_be_resumed(talk, keys):
    terminal = talk(HANGS, flags=["go", "-y", "-s", "job"])
    for key, cue in zip(keys, ["up-42", "Add a comment"], strict=False):
        terminal.sees(cue)
        terminal.press(key)
    assert terminal.exit_code() == 130
    assert terminal.text.endswith("treadle resume job")
    assert terminal.is_restored
    talk(DONE, flags=["resume", "job"]).sees("All done.")


def test_an_unfinished_turn_is_offered_when_its_session_opens(talk):
    first = talk(error(401, "Bad key."), flags=["count the sheep", "-s", "job", "--exit-immediately"])
    assert first.exit_code() == 1
    second = talk(DONE, flags=["-s", "job"])
    second.enter("", "› Enter resumes")
    second.sees("All done.")
    assert "› count the sheep" in second.lines


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(("flags", "cue"), [([], "/help"), (["go"], "Run this?"), (["go", "-y"], "up-42")])
def test_a_signal_ends_it_cleanly(talk, number, flags, cue):
    terminal = talk(HANGS, flags=flags)
    terminal.sees(cue)
    terminal.child.kill(number)
    assert terminal.exit_code() == 143
    assert terminal.is_restored
    assert "Traceback" not in terminal.raw


def test_closing_the_window_ends_the_program_and_its_command(talk, cli):
    terminal = talk(HANGS, flags=["go", "-y"])
    terminal.sees("up-42")
    terminal.child.ptyproc.fileobj.close()
    assert wait_for(lambda: not alive(terminal.child.pid) and not alive(int((cli.work / "pid").read_text())))
    assert "Interrupted" in cli.run(None, ["sessions", "list", "--json"]).stdout


@pytest.mark.parametrize(("limit", "offer"), [("step_limit=1", "2 steps"), ("cost_limit=0.00001", "$")])
def test_at_a_limit_it_offers_to_go_on(talk, limit, offer):
    terminal = talk(bash("true"), DONE, flags=["go", "-y", "-c", f"agent.{limit}"])
    terminal.sees(f"limit to {offer}")
    terminal.enter("", "?")
    terminal.sees("All done.")


def test_a_time_limit_can_be_raised(talk):
    terminal = talk(Reply("Too late.", delay=200), flags=["go", "-c", "agent.wall_time_limit_seconds=0.5"])
    terminal.sees("limit to 1 seconds")
    terminal.enter("y", "?")
    terminal.sees("limit to 2 seconds")


def test_the_offer_can_be_declined(talk):
    terminal = talk(bash("true"), DONE, flags=["go", "-y", "-c", "agent.step_limit=1"])
    terminal.enter("n", "?")
    terminal.ready("› Enter resumes")
    assert len(terminal.requests) == 1


@pytest.mark.parametrize(("reply", "code"), [(DONE, 0), (bash("true"), 3), (SUBMIT, 0)])
def test_exit_immediately_asks_nothing(talk, reply, code):
    terminal = talk(reply, flags=["go", "-y", "-c", "agent.step_limit=1", "--exit-immediately"])
    assert terminal.exit_code() == code


def test_after_a_submission_the_user_can_add_a_task_or_leave(talk):
    terminal = talk(SUBMIT, flags=["go", "-y"])
    terminal.enter("one more thing", "› Add a task")
    terminal.sees("Submitted.", 2)
    terminal.enter("", "› Add a task")
    assert terminal.exit_code() == 0
    assert "one more thing" in terminal.requests[1].text


def test_without_confirm_exit_a_submission_leaves(talk):
    assert talk(SUBMIT, flags=["go", "-y", "-c", "agent.confirm_exit=false"]).exit_code() == 0


def test_a_fault_is_shown_and_the_conversation_goes_on(talk, cli):
    (cli.work / "fake.png").write_text("text")
    terminal = talk(error(401, "Bad key."), DONE)
    terminal.enter("see @fake.png")
    terminal.sees("✗")
    terminal.enter("hello")
    terminal.sees("Bad key.")
    terminal.enter("again")
    terminal.sees("All done.")


def test_a_batch_instance_that_submitted_has_nothing_to_go_on_with(talk, cli):
    arguments = cli.batch_args([{"instance_id": "one", "problem_statement": "Submit."}], f"environment.cwd={cli.work}")
    terminal = talk(SUBMIT, flags=[*arguments, "-i", "one", "--exit-immediately"], model=())
    assert terminal.exit_code() == 0, terminal.text
    assert "Submitted" in terminal.text and "To go on" not in terminal.text

import time

import pytest
from support.endpoint import Reply, bash
from support.terminal import CTRL_C, CTRL_D, CTRL_U, ENTER, pasted

DONE = Reply("All done.")


@pytest.mark.parametrize("answer", ["", "y", "YES"])
def test_enter_or_y_runs_the_call(talk, cli, answer):
    terminal = talk(bash("touch made"), DONE, flags=["go"])
    terminal.ready("?")
    assert not (cli.work / "made").exists()
    terminal.enter(answer, "?")
    terminal.sees("All done.")
    assert (cli.work / "made").exists()
    assert terminal.text.count("$ touch made") == 1


@pytest.mark.parametrize(("answer", "told"), [("n", "rejected"), ("you should use mv", "you should use mv")])
def test_n_or_a_comment_rejects_it(talk, cli, answer, told):
    terminal = talk(bash("touch made"), DONE, flags=["go"])
    terminal.enter(answer, "?")
    terminal.sees("All done.")
    assert told in terminal.requests[1].results[0]
    assert not (cli.work / "made").exists()


def test_each_call_of_a_reply_is_asked_about(talk, cli):
    calls = [("bash", {"command": f"touch {name}"}) for name in "ab"]
    terminal = talk(Reply("Two.", calls), DONE, flags=["go"])
    terminal.enter("n", "?")
    terminal.enter("y", "?")
    terminal.sees("All done.")
    assert [path.name for path in cli.work.iterdir()] == ["b"]


def test_e_edits_the_command(talk, cli):
    terminal = talk(bash("touch made"), DONE, flags=["go"])
    terminal.enter("e", "?")
    terminal.ready("$ touch made")
    for letter in "-by-me":
        before = terminal.cursor_line
        terminal.press(letter)
        terminal.ready(before + letter)
    terminal.press(ENTER)
    terminal.sees("All done.")
    assert [path.name for path in cli.work.iterdir()] == ["made-by-me"]
    assert "$ touch made-by-me" in terminal.text
    assert "touch made-by-me" in terminal.requests[1].results[0]


def test_a_tools_arguments_are_edited_as_json(talk, cli):
    (cli.root / "shop.py").write_text('def order(units: int) -> str:\n    """Order."""\n    return f"sent {units}"\n')
    cli.extra_env["PYTHONPATH"] = str(cli.root)
    terminal = talk(Reply("", [("order", {"units": 5})]), DONE, flags=["go", "-c", 'agent.tools=["shop.order"]'])
    terminal.sees('• order {"units":5}')
    terminal.enter("e", "?")
    terminal.enter("\x7f", "$ {")
    terminal.sees("not a JSON object")
    terminal.enter("0}", "$ {")
    terminal.sees("│ sent 50")


def test_a_allows_such_commands_but_no_chain_that_holds_another(talk, cli):
    terminal = talk(bash("touch a"), bash("touch b && touch c"), bash("touch d; mkdir e"), DONE, flags=["go"])
    terminal.sees("always allow touch …")
    terminal.enter("a", "?")
    terminal.sees("always allow touch …, mkdir …")
    assert sorted(path.name for path in cli.work.iterdir()) == ["a", "b", "c"]


def test_a_is_not_offered_for_a_command_that_no_rule_can_cover(talk, cli):
    terminal = talk(bash("echo $(touch made)"), DONE, flags=["go"])
    terminal.enter("a", "?")
    terminal.sees("too intricate")
    assert "always allow" not in terminal.text
    assert not (cli.work / "made").exists()


@pytest.mark.parametrize("keys", ["y\r", "\r\r\r", pasted("y\ry\r"), "y\r" * 1500])
def test_keys_typed_ahead_never_answer(talk, cli, keys):
    terminal = talk(bash("touch made", delay=0.5), DONE)
    terminal.ready()
    terminal.press("go" + ENTER + keys)
    terminal.enter("not this one", "?")
    terminal.sees("All done.")
    terminal.until(lambda: not terminal.screen.cursor.hidden)
    assert not (cli.work / "made").exists()
    assert len(terminal.requests) == 2
    assert "not this one" in terminal.requests[1].results[0]


def test_words_typed_before_a_question_wait_at_the_next_prompt(talk):
    terminal = talk(bash("true", delay=0.5), DONE)
    terminal.ready()
    terminal.press(f"go{ENTER}and then this{ENTER}")
    terminal.enter("y", "?")
    terminal.ready("› and then this")
    assert len(terminal.requests) == 2


def test_what_is_shown_is_what_will_run(talk):
    command = "echo [red]a[/b] \x1b[2K\rb \u202ec\u00a0d\U000e0041\n" + "\n".join(f"echo {n}" for n in range(40))
    terminal = talk(bash(command), DONE, flags=["go"])
    terminal.sees("Run these 41 lines?")
    assert r"$ echo [red]a[/b] \x1b[2K\rb \u202ec\xa0d\U000e0041" in terminal.lines
    assert all(f"  echo {n}" in terminal.lines for n in range(40))


def test_a_long_line_is_shown_whole_in_a_narrow_window(talk):
    command = "echo " + "宽 x   " * 30 + "; touch end"
    terminal = talk(bash(command), DONE, flags=["go"], columns=30)
    terminal.ready("?")
    rows = [line[2:] for line in terminal.lines if line.startswith(("$ ", "↪ "))]
    assert "".join(rows).replace(" ", "") == command.replace(" ", "")


def test_the_mode_can_be_switched_at_a_question(talk, cli):
    terminal = talk(bash("touch a"), bash("touch b"), DONE, flags=["go"])
    terminal.enter("/nonsense", "?")
    terminal.enter("/undo", "?")
    terminal.sees("middle of a turn")
    terminal.enter("/y", "?")
    terminal.sees("All done.")
    assert (cli.work / "b").exists()
    assert "nonsense" not in terminal.requests[-1].text


def test_human_mode_at_a_question_hands_over_and_the_turn_can_go_on(talk, cli):
    terminal = talk(bash("touch theirs"), DONE, flags=["go"])
    terminal.enter("/u", "?")
    terminal.enter("echo mine-$((6*7))", "$ Type")
    terminal.enter("/c", "$ Type")
    terminal.enter("I did it myself")
    terminal.sees("All done.")
    assert "mine-42" in terminal.requests[-1].text
    assert not (cli.work / "theirs").exists()


def test_ctrl_c_at_a_question_stops_the_turn_and_enter_asks_again(talk, cli):
    terminal = talk(bash("touch made"), DONE, flags=["go"])
    terminal.ready("?")
    terminal.press(CTRL_C)
    terminal.enter("")
    terminal.enter(f"x{CTRL_U}", "?")
    terminal.sees("All done.")
    assert (cli.work / "made").exists()


def test_ctrl_d_at_a_question_leaves_with_the_resume_command(talk, cli):
    terminal = talk(bash("touch made"), flags=["go", "-s", "job"])
    terminal.ready("?")
    terminal.press(CTRL_D)
    assert terminal.exit_code() == 130
    assert "treadle resume job" in terminal.text
    assert not (cli.work / "made").exists()


def test_the_next_question_leaves_a_double_tap_time_to_pass(talk):
    terminal = talk(Reply("Both.", [("bash", {"command": f"echo {name}"}) for name in "ab"]), flags=["go"])
    terminal.ready("?")
    answered = time.monotonic()
    terminal.press("n\r")
    terminal.sees("$ echo b")
    assert time.monotonic() - answered > 0.3  # a lower bound, which a slow machine cannot break

import pytest
from support.endpoint import Reply
from support.runner import KEY
from support.terminal import ALT_ENTER, CTRL_C, CTRL_D, CTRL_G, CTRL_R, CTRL_U, ENTER, TAB, UP, pasted


def sent(terminal, number=0):
    terminal.until(lambda: len(terminal.requests) > number)
    return terminal.requests[number].history[-1][2]


@pytest.mark.parametrize(
    "keys", [f"one{ALT_ENTER}two", f"one\\{ENTER}two", pasted("one\r\ntwo"), "one\x1b[27;2;13~two"]
)
def test_a_message_may_have_several_lines(talk, keys):
    terminal = talk()
    terminal.enter(keys)
    assert sent(terminal) == "one\ntwo"


def test_slash_m_makes_enter_a_new_line_for_one_message(talk):
    terminal = talk()
    terminal.enter("/m")
    terminal.sees("Alt-Enter sends")
    terminal.press(f"one{ENTER}two{ALT_ENTER}")
    assert sent(terminal) == "one\ntwo"
    terminal.sees("Fine.")
    terminal.enter("three")
    assert sent(terminal, 1) == "three"


def test_a_long_paste_is_sent_whole_and_shown_folded(talk):
    text = "\n".join(f"line {n} 宽" for n in range(200))
    terminal = talk()
    terminal.enter(pasted(text))
    assert sent(terminal) == text
    terminal.sees("characters in all")


def test_a_message_typed_during_a_turn_is_sent_after_it(talk):
    terminal = talk(Reply("First.", delay=0.5), Reply("Second."))
    terminal.ready()
    terminal.press(f"one{ENTER}twx\x7fo {pasted('a' + ENTER + 'b')}{ENTER}thr")
    assert sent(terminal, 1) == "two a\nb"
    terminal.sees("Second.")
    terminal.ready("› thr")


def test_history_outlives_the_program_and_can_be_searched(talk):
    first = talk()
    for text in ("paint the fence", "mow the lawn", "/quit"):
        first.enter(text)
    first.exit_code()
    second = talk()
    second.ready()
    second.press(UP)
    second.ready("› /quit")
    second.press(f"{CTRL_U}{CTRL_R}FENCE")
    second.sees("paint the fence")
    second.press(ENTER + ENTER)
    assert sent(second) == "paint the fence"


def test_history_is_private_holds_no_key_and_is_apart_for_each_user_and_the_demo(talk, cli):
    for flags, model in [([], ["-m", "openai/gpt-4o"]), (["--user", "bo"], ["-m", "openai/gpt-4o"]), (["--demo"], [])]:
        terminal = talk(flags=flags, model=model)
        terminal.enter(f"my key is {KEY}")
        terminal.enter("/quit")
        terminal.exit_code()
    files = list((cli.home / "treadle" / "history").iterdir())
    assert [(file.stat().st_mode & 0o777, file.read_text().count("my key is")) for file in files] == [(0o600, 1)] * 3
    assert not cli.files_holding(KEY)


def test_the_message_can_be_written_in_an_editor(talk, cli):
    editor = cli.root / "editor"
    editor.write_text('#!/bin/sh\nprintf " and the rest\\n" >> "$1"\n')
    editor.chmod(0o755)
    cli.extra_env["EDITOR"] = str(editor)
    terminal = talk()
    terminal.ready()
    terminal.press(f"the start{CTRL_G}")
    terminal.sees("the start and the rest")
    terminal.press(ENTER)
    assert sent(terminal) == "the start and the rest"


def test_commands_are_completed(talk):
    terminal = talk()
    terminal.ready()
    terminal.press("/cos")
    terminal.sees("Tokens, cost and context")
    terminal.press(TAB)
    terminal.ready("› /cost")


def test_a_path_is_completed_and_its_file_is_attached(talk, cli):
    (cli.work / "my notes").mkdir()
    (cli.work / "my notes" / "计划.txt").write_bytes("\ufeffbuy 牛奶\r\n".encode())
    terminal = talk()
    terminal.ready()
    terminal.press("read @my")
    terminal.sees("my notes/")
    terminal.press(TAB + ENTER + "计")
    terminal.sees("计划.txt")
    terminal.press(TAB + ENTER + "please" + ENTER)
    assert sent(terminal).startswith('read @"my notes/计划.txt" please\n')
    assert "\nbuy 牛奶" in sent(terminal)


def test_an_image_is_attached_and_other_bulk_is_only_named(talk, cli):
    (cli.work / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (cli.work / "big.log").write_text("bulk " * 50_000)
    (cli.work / "a.bin").write_bytes(b"\0bulk")
    (cli.work / "old.txt").write_bytes("bulk café".encode("cp1252"))
    (cli.work / "example.com").write_text("bulk")
    terminal = talk()
    terminal.enter("see @shot.png, @big.log, @a.bin, @old.txt, @nobody and me@example.com")
    assert "bulk" not in sent(terminal)
    assert "data:image/png;base64" in terminal.requests[0].text
    terminal.sees("only the name of", 3)


def test_ctrl_c_clears_the_line_and_twice_leaves(talk):
    terminal = talk()
    terminal.ready()
    terminal.press(f"never mind{CTRL_C}{CTRL_C}")
    terminal.sees("Ctrl-C again leaves")
    terminal.press(CTRL_C)
    assert terminal.exit_code() == 130
    assert not terminal.requests
    assert terminal.is_restored


def test_ctrl_d_leaves_with_the_command_to_go_on(talk):
    terminal = talk(flags=["hello", "-s", "chat"])
    terminal.sees("Fine.")
    terminal.ready()
    terminal.press(CTRL_D)
    assert terminal.exit_code() == 0
    assert terminal.text.endswith("To go on: treadle -s chat")
    assert terminal.is_restored

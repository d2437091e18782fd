import re
import subprocess
import sys

import pytest
from support.endpoint import Reply, bash, error
from support.terminal import streamed

DONE = Reply("All done.")


def cell(terminal, text):
    """The first character of the text, as it stands on the screen."""
    y = next(y for y in range(terminal.screen.lines) if text in terminal.screen.row(y))
    return terminal.screen.buffer[y][terminal.screen.row(y).index(text)]


def test_a_reply_is_markdown_and_reasoning_is_dimmed(talk):
    text = "# Title\n\nSome **heavy** `code`.\n\n- item\n\n```python\nreturn 1\n```"
    terminal = talk(Reply(text, signature="Let me ponder."), flags=["go"])
    terminal.sees("return 1")
    terminal.ready()
    assert "Let me ponder.\n\nTitle\n\nSome heavy code.\n\n• item\n\n  return 1" in terminal.text
    assert cell(terminal, "heavy").bold and cell(terminal, "return").fg == "magenta"
    assert "\x1b[2;3mLet me ponder." in terminal.raw


def test_output_is_live_and_then_folds_and_unfolds(talk, cli):
    terminal = talk(bash("seq 1001 1100; until [ -e go ]; do sleep 0.05; done"), DONE, flags=["go", "-y"])
    terminal.sees("│ 1100")
    assert cell(terminal, "until").fg == "magenta"
    assert "Running" in terminal.text
    (cli.work / "go").touch()
    terminal.sees("All done.")
    assert "│ 1002\n  │ … 94 more lines (/output)\n  │ 1097" in terminal.text
    assert "Running" not in terminal.text
    terminal.enter("/output")
    terminal.sees("│ 1050")


def test_the_status_line_shows_model_mode_context_cost_and_time(talk):
    terminal = talk(flags=["go"])
    terminal.sees("Fine.")
    terminal.until(
        lambda: re.search(r"›\n  openai/gpt-4o · confirm · \d+% context · \$0\.00\d+ · \d+s$", terminal.text)
    )


def test_text_from_a_model_or_a_command_cannot_drive_the_terminal(talk):
    hostile = "[/bold] Vec<T> \x1b]0;title\x07 \x1b[?1049h &#x202e; [here](http://a.example/b)"
    terminal = talk(bash(r"printf '\033[2J\033[31mred\033[0m\n10%%\r99%%\n'", hostile), DONE, flags=["go", "-y"])
    terminal.sees("All done.")
    assert r"[/bold] Vec<T> \x1b]0;title\x07 \x1b[?1049h \u202e here (http://a.example/b)" in terminal.lines
    assert "  │ \\x1b[2Jred\n  │ 99%" in terminal.text


def test_a_retry_is_announced(talk):
    terminal = talk(error(429, "Slow down.", retry_after="0"), DONE, flags=["go"])
    terminal.sees("All done.")
    assert "Trying again" in terminal.text


@pytest.mark.parametrize("columns", [20, 41])
def test_wide_characters_in_a_narrow_window(talk, columns):
    text = "宽字符的回答，没有空格。" * 80
    terminal = talk(streamed(text), columns=columns, rows=10)
    terminal.enter("你好")
    terminal.ready()
    terminal.until(lambda: text in terminal.text.replace("\n", ""))
    assert terminal.text.count("宽") == 80
    assert "Ctrl-C" not in terminal.text


def test_after_a_resize_text_fits_the_new_width(talk, cli):
    terminal = talk(
        bash("echo up-$((6*7)); until [ -e go ]; do sleep 0.05; done"), Reply("word " * 30), flags=["go", "-y"]
    )
    terminal.sees("up-42")
    terminal.resize(42, 30)
    (cli.work / "go").touch()
    terminal.sees("word", 30)
    terminal.ready()
    assert terminal.lines.count("word " * 7 + "word") == 3
    assert terminal.text.count("up-42") == 1


def test_no_color(talk, cli):
    cli.extra_env["NO_COLOR"] = "1"
    terminal = talk(bash("echo 'a'; false", "Some `code`."), DONE, flags=["go"])
    terminal.enter("y", "?")
    terminal.sees("All done.")
    terminal.ready()
    codes = {int(code) for codes in re.findall(r"\x1b\[([\d;]+)m", terminal.raw) for code in codes.split(";")}
    assert max(codes) < 30


def test_the_first_prompt_needs_no_renderer():
    probe = "import sys, treadle.frontends.terminal; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert not {"rich", "markdown_it", "pygments.lexers"} & set(loaded)


def test_a_dumb_terminal_gets_plain_text_or_the_cure(talk, cli):
    cli.extra_env["TERM"] = "dumb"
    with_task, without = talk(bash("true"), Reply("Fine."), flags=["-y", "go"]), talk()
    assert with_task.exit_code() == 0 and "Fine." in with_task.text
    assert without.exit_code() == 2 and "TERM=xterm" in without.text
    assert "\x1b" not in with_task.raw + without.raw


def test_an_ascii_locale_garbles_no_file_and_stops_nothing(talk, cli):
    cli.extra_env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (cli.work / "AGENTS.md").write_text("Sign as 张伟.", "utf-8")
    (cli.work / "mine.yaml").write_text("agent:\n  system_template: Grüße\n", "utf-8")
    terminal = talk(Reply("Café 🎉 it is."), flags=["go", "-c", "mine.yaml", "--exit-immediately"])
    assert terminal.exit_code() == 0 and "it is." in terminal.text
    assert "张伟" in terminal.requests[0].text and "Grüße" in terminal.requests[0].text

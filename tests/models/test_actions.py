"""Commands in text, for models without tool calls."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.endpoint import Endpoint, Reply, bash, in_order
from support.models import BASH, TASK, ask, model_at, step

from treadle.core.events import ModelReply, ToolCall, ToolSpec
from treadle.models.actions import DEFAULT_ACTION, TextActions
from treadle.models.factory import action_regex, format_hint
from treadle.models.settings import ModelSettings

TEXT = {"model_class": "litellm_textbased"}
README = "cat > README.md <<'EOF'\n```sh\nmake\n```\nEOF"


def parse(text, pattern=DEFAULT_ACTION, **fields):
    return TextActions(pattern).read(ModelReply(text=text, **fields))


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("Look.\n```bash_action\nls -la\n```", "ls -la"),
        ("```mswea_bash_command \r\nls\r\n```\r\nThen maybe:\r\n```\r\nrm x\r\n```", "ls"),
        (f"```bash_action\n{README}\n```\nNext:\n```\nrm x\n```", README),
        ("````bash_action\necho '\n```\n'\n````", "echo '\n```\n'"),
        ("```bash_action\necho $((1<<n)) <<< x\n```", "echo $((1<<n)) <<< x"),
    ],
)
def test_an_action_becomes_a_call(text, command):
    assert parse(text).calls == (ToolCall("bash", {"command": command}),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("```bash_action\nls\n```\n```bash_action\npwd\n```", "several actions"),
        ("```bash_action\nrm -r /tm", "not closed"),
        ("```bash_action\n \n```", "empty"),
        (f"```bash_action\n{README}", "not closed"),
    ],
)
def test_a_botched_action_runs_nothing_and_says_why(text, words):
    reply = parse(text)
    assert (reply.stop, reply.calls) == ("malformed", ()) and words in reply.problem


HEREDOCS = [
    f"cat <<{opening} > a.md\n{body}\n{word}"
    for opening, word in [("EOF", "EOF"), ("-\t\\EOF", "\tEOF"), ("END-OF.MD", "END-OF.MD"), (" '- -'", "- -")]
    for body in ("```\nx\n```", "```bash_action\nrm x\n```", "  EOF\n```")
]


@given(st.lists(st.sampled_from(["ls", "echo $((1<<n))", "cat <<<n", "echo `date`", *HEREDOCS]), min_size=1))
def test_a_script_is_never_cut_at_a_fence_in_a_here_document(lines):
    command = "\n".join(lines)
    assert parse(f"```bash_action\n{command}\n```\nn\nDone.").calls == (ToolCall("bash", {"command": command}),)


@given(st.lists(st.sampled_from(["\n```", "`", "\n", "bash_action", "<<EOF", "EOF", "'", " "])).map("".join))
def test_any_command_that_is_written_as_an_action_reads_back(middle):
    calls = (ToolCall("bash", {"command": f"a{middle}z"}),)
    assert parse(TextActions(DEFAULT_ACTION).as_text(ModelReply(calls=calls)).text).calls == calls


def test_an_example_in_an_answer_and_a_cut_reply_run_nothing():
    answer, cut = parse("Use:\n```bash\nrm x\n```"), parse("```bash_action\nls\n```", stop="cut")
    assert (answer.stop, answer.calls, cut.stop, cut.calls) == ("complete", (), "cut", ())


def test_other_tools_are_called_by_name():
    assert parse('```bash_action\n@recall {"query": "x"}\n```').calls == (ToolCall("recall", {"query": "x"}),)
    assert parse("```bash_action\n@recall {query}\n```").calls == (ToolCall("recall", {}, unparsed="{query}"),)
    assert "@recall: Search." in format_hint(ModelSettings(**TEXT), [BASH, ToolSpec("recall", "Search.", {})])


@pytest.mark.parametrize("pattern", [None, r"<run>(.*?)</run>", r"```sh\s*\n(.*?)\n```", r"(?s)\[\[(.+?)\]\]"])
def test_the_hint_shows_an_action_that_the_pattern_reads(pattern):
    settings = ModelSettings(action_regex=pattern, **TEXT)
    assert len(parse(format_hint(settings, [BASH]), action_regex(settings)).calls) == 1


def test_a_clever_pattern_is_quoted_and_native_calls_need_no_hint():
    assert "(?:RUN|DO): ([^\\n]+)" in format_hint(ModelSettings(action_regex=r"(?:RUN|DO): ([^\n]+)"), [BASH])
    assert (format_hint(ModelSettings(), [BASH]), action_regex(ModelSettings())) == ("", None)


@given(st.lists(st.sampled_from(["```", "bash_action", "\n", "<<EOF", "EOF", "`", "ls", " ", "@a", "{"])).map("".join))
def test_any_text_gives_at_most_one_call(text):
    reply = parse(text)
    assert len(reply.calls) <= 1 and reply.text == text and bool(reply.problem) == (reply.stop == "malformed")


@pytest.mark.timeout(20)
@pytest.mark.parametrize("piece", ["`", "<<EOF\nx\nEOF\n", "x\n", "```bash_action\n", "<<a\n", "<<'a"])
def test_a_model_that_repeats_itself_does_not_hang_the_parser(piece):
    assert not parse("```bash_action\n" + piece * 30_000 + "x").calls


def test_history_moves_between_text_and_calls(protocol):
    with Endpoint(in_order(bash(README), Reply("Now.\n```bash_action\npwd\n```"), Reply("Done."))) as endpoint:
        native, text = model_at(endpoint.url, protocol), model_at(endpoint.url, protocol, **TEXT)
        messages = [TASK, *step(ask(native), output="first")]
        messages += [*step(ask(text, *messages), output="second"), TASK]
        ask(text, *messages)
        ask(native, *messages)
    as_text, as_calls = endpoint.requests[2:]
    rows = [(kind, words) for kind, _, words in as_text.history if kind != "system"]
    assert [kind for kind, _ in rows] == ["user", "assistant", "user", "assistant", "user"] and not as_text.tools
    assert [m["command"] for _, words in rows for m in re.finditer(DEFAULT_ACTION, words, re.S)] == [README, "pwd"]
    assert rows[-1][1] == f"second\n\n{TASK.text}"
    assert as_calls.results == ["first", "second"] and not endpoint.violations

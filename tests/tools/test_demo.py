import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.endpoint import Endpoint, Reply, in_order

from treadle.core import wording
from treadle.core.cancel import Cancel
from treadle.core.prompt import Prompt, UserMessage
from treadle.models.demo import DemoModel


@pytest.fixture
def ask(cli):
    def ask(text, *flags, session="one", code=0):
        run = cli.run(None, ["--demo", "-s", session, "-t", text, *flags])
        assert run.code == code, run.output
        return run.stdout

    return ask


def test_the_demo_calculates_searches_and_reads(ask):
    assert "(17+25)*3 = 126" in ask("计算 (17+25)*3")
    assert "by zero" in ask("calc 1/0")
    assert "] mcp.md" in ask("搜索MCP")
    assert ask("文档 session").startswith("sessions.md, page 1")
    assert "No passage" in ask("doc zzzzzz")


def test_recap_shows_only_this_session_s_questions(ask):
    ask("calc 2*3*4")
    assert "No questions yet" in ask("回顾", session="two")
    assert "1. `calc 2*3*4`" in ask("recap")


def test_recap_reaches_past_a_compaction(ask):
    ask("calc 6*7")
    events = "".join(ask(f"doc {page}", "--json", "-c", "model.context_window=3000") for page in ("mcp", "workspace"))
    assert '"compacted"' in events and "calc 6*7" in ask("recap")


def test_a_compaction_does_not_make_it_run_a_command_again(ask, cli):
    events = ask("run echo x >> ran; seq 5000", "-y", "--json", "-c", "model.context_window=3000")
    assert '"compacted"' in events and (cli.work / "ran").read_text() == "x\n"


def test_what_the_user_ran_is_no_question():
    messages = [UserMessage(text) for text in (f"{wording.USER_RAN}\n$ ls", "recap", wording.FRESH_ENVIRONMENT)]
    assert "No questions yet" in DemoModel().reply(Prompt("", (), messages), Cancel(), lambda _: None).text


def test_a_command_needs_approval(ask, cli):
    ask("run touch made", code=4)
    assert not (cli.work / "made").exists()
    assert "hello" in ask("run touch made; echo hello", "-y", session="two") and (cli.work / "made").exists()


@given(st.sampled_from(["", "calc ", "run", "文档", "recap "]), st.text())
def test_any_input_gets_a_free_reply_that_was_streamed(verb, rest):
    shown = []
    reply = DemoModel().reply(Prompt("", (), [UserMessage(verb + rest)]), Cancel(), shown.append)
    assert reply.text == "".join(delta.text for delta in shown) != "" and reply.cost == 0


@pytest.mark.parametrize("text", ["hello", "running late", "docker?", "calc"])
def test_anything_else_gets_the_list_and_the_label(text):
    reply = DemoModel().reply(Prompt("", (), [UserMessage(text)]), Cancel(), lambda _: None)
    assert "rule-based stand-in" in reply.text and "回顾" in reply.text


def test_the_assistant_has_its_tools_and_no_shell(cli):
    (cli.work / "refunds.md").write_text("退款在七个工作日内到账。")
    (cli.root / "private.md").write_text("not-for-the-model")
    calls = [
        ("calculator", {"expression": "0.1 + 0.2"}),
        ("search_docs", {"query": "退款"}),
        ("read_doc", {"name": "../private.md"}),
    ]
    cli.extra_env["PATH"] = str(cli.root / "nothing")
    with Endpoint(in_order(Reply("", calls), Reply("Done."))) as endpoint:
        run = cli.run(endpoint, ["-t", "Help.", "--docs", ".", *cli.options("assistant")])
    assert run.code == 0 and "bash" not in endpoint.requests[0].tools, run.output
    total, found, refused = endpoint.requests[1].results
    assert total == "0.3" and "七个工作日" in found and "no document named" in refused

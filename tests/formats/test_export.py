import json
import shutil
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from support.histories import HOSTILE, answered, eventful, hostile, step
from support.needs import need
from support.oracles import oracle, run_offline

from treadle import Journal
from treadle.core import events as e
from treadle.core.text import visible
from treadle.formats.atif import to_atif
from treadle.formats.exporting import export
from treadle.formats.trajectory import write_trajectory


@pytest.fixture
def stored(cli):
    with Journal() as journal:
        journal.create("run", eventful(), cli.work.resolve())


@pytest.mark.parametrize(
    ("file", "start"),
    [("a.HTML", "<!doctype"), ("a.md", "# run"), ("a.traj.json", '{\n  "info"'), ("a.txt", '{"type":"prompt_set"')],
)
def test_the_format_follows_the_name_of_the_file(cli, stored, file, start):
    assert cli.run(None, ["sessions", "export", "-o", file]).code == 0
    assert (cli.work / file).read_text().startswith(start)


def test_a_file_that_cannot_be_written_is_named(cli, stored):
    (cli.work / "plain").write_text("")
    run = cli.run(None, ["sessions", "export", "run", "-o", "plain/a.md"])
    assert run.code == 2 and "Cannot write plain/a.md" in run.stderr and "Traceback" not in run.stderr


def test_a_trajectory_counts_summaries_and_leaves_out_undone_turns(tmp_path):
    write_trajectory(tmp_path / "t", eventful(), {"a": "\udc80"}, {"info": {"attempt": 2}, "instance_id": "x"})
    written = json.loads((tmp_path / "t").read_text())
    info = written["info"]
    assert (info["exit_status"], info["submission"]) == ("Submitted", "diff --git a/x b/x\r\n+new\n")
    assert (info["model_stats"]["api_calls"], info["model_stats"]["instance_cost"]) == (4, 1.0)
    assert (info["attempt"], info["config"], written["instance_id"]) == (2, {"a": "\ufffd"}, "x")
    assert "A turn to undo" not in str(written)


@pytest.mark.parametrize("last", [[e.TurnStarted("More.")], [e.TurnStarted("More."), e.TurnEnded("Stuck", "Why.")]])
def test_an_earlier_answer_is_not_passed_off_as_the_submission(last):
    assert json.loads(export([*answered("First."), *last], "run", "traj"))["info"]["submission"] == ""


def test_harbor_accepts_the_atif_of_a_session_cut_off_anywhere(tmp_path):
    events = eventful()
    for length in range(len(events) + 1):
        (tmp_path / f"{length}.json").write_bytes(export(events[:length], "run", "atif"))
    (tmp_path / "hostile.json").write_bytes(export(hostile(), "run", "atif"))
    validate = """
import sys
from harbor.utils.trajectory_validator import TrajectoryValidator
for file in sys.argv[1:]:
    validator = TrajectoryValidator()
    print(validator.validate(file) or validator.get_errors())
"""
    verdicts = run_offline(oracle("TEST_HARBOR_PYTHON"), "-c", validate, *tmp_path.glob("*.json"))
    assert verdicts.splitlines() == ["True"] * (len(events) + 2)


def test_atif_holds_compactions_tokens_and_totals():
    atif = to_atif(eventful(), "run")
    [compaction] = [step for step in atif["steps"] if "context_management" in step.get("extra", {})]
    assert compaction["observation"]["results"] == [{"content": "Fix it. So far, so good."}]
    assert atif["steps"][2]["metrics"]["completion_token_ids"] == [4, 5]
    assert (atif["final_metrics"]["total_prompt_tokens"], atif["final_metrics"]["total_cost_usd"]) == (4000, 1.0)


def test_an_unknown_cost_is_not_reported_as_none_spent():
    assert "total_cost_usd" not in to_atif(answered("Go.", step(1, cost=None)), "run")["final_metrics"]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_in_a_browser_everything_stays_text(tmp_path):
    need(shutil.which("chromium"), "Chromium")
    (tmp_path / "page.html").write_bytes(export(hostile(), "<b>run</b>", "html"))
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    page = Page(run_offline(*browser, (tmp_path / "page.html").as_uri()))
    assert page.tags.count("section") == 9 and not {"script", "b", "link", "iframe"} & set(page.tags)
    assert all(value.startswith(("#", "data:")) for name, value in page.attributes if name in ("href", "src"))
    assert not [name for name, _ in page.attributes if name.startswith("on")]
    assert page.text.count(visible(HOSTILE)) >= 8 and page.text == visible(page.text)


def test_in_markdown_everything_stays_text():
    page = Page(MarkdownIt().render(export(hostile(), "<b>run</b>", "markdown").decode()))
    assert set(page.tags) <= {"h1", "h2", "h3", "p", "em", "pre", "code", "blockquote"}
    assert page.tags.count("h2") + page.tags.count("h3") == 9 and page.text == visible(page.text)


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_a_reader_sees_the_whole_conversation(form):
    text = export(eventful(), "run", form).decode()
    said = ["Fix the 计算器.", "Where to begin?", "a.txt", "It was cut off.", "Use pytest.", "So far", "exit 1", "+new"]
    places = [text.index(words) for words in said]
    assert places == sorted(places) and "1,000 in (800 cached)" in text and "A turn to undo" not in text

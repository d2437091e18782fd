"""Forks, deletion, search, and a store that is damaged, full or from another time."""

import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import disks
from support.endpoint import Endpoint, Reply, bash, in_order
from support.scripts import sh, shown

from treadle import Agent, ConfigError, Journal, ScriptedModel, SessionBusy, ToolCall, events, tool


@pytest.fixture
def journal():
    with Journal() as journal:
        yield journal


def say(journal, session, *texts, user="default"):
    model = ScriptedModel(["Noted."] * len(texts))
    with Agent(model, tools=[], session=session, user=user, journal=journal) as agent:
        for text in texts:
            agent.run(text)
    return shown(model.prompts[-1])


def test_a_fork_at_a_turn_or_a_step(journal):
    sums = [ToolCall("calculator", {"expression": f"{n}*1111"}) for n in (1, 2)]
    with Agent(
        ScriptedModel([*sums, "Sums done.", "Bye."]), tools=["calculator"], session="a", journal=journal
    ) as agent:
        agent.run("first")
        agent.run("second")
    journal.fork("a", "by-turn", turn=1)
    journal.fork("a", "by-step", step=1)
    by_turn = say(journal, "by-turn", "Well?")
    assert "Sums done." in by_turn and "second" not in by_turn
    model = ScriptedModel(["Another way."])
    with Agent(model, tools=["calculator"], session="by-step", journal=journal) as agent:
        assert agent.resume().text == "Another way." and model.prompts[0].messages[-1].text == "1111"
    with pytest.raises(ConfigError, match="has 2"):
        journal.fork("a", turn=3)


@given(
    moves=st.lists(
        st.tuples(st.sampled_from(["say", "fork", "fork", "delete"]), st.integers(0, 9), st.integers(0, 9)), max_size=25
    )
)
def test_any_tree_of_forks_stays_whole_whatever_is_deleted(moves, tmp_path_factory):
    with Journal(tmp_path_factory.mktemp("tree") / "j.db") as journal:
        say(journal, "root", "r1", "r2", "r3")
        expected = {"root": ["r1", "r2", "r3"]}
        for number, (move, which, where) in enumerate(moves):
            name = sorted(expected)[which % len(expected)]
            if move == "say":
                say(journal, name, f"t{number}x")
                expected[name].append(f"t{number}x")
            elif move == "fork":
                turn = where % len(expected[name]) + 1
                journal.fork(name, f"s{number}", turn=turn)
                expected[f"s{number}"] = expected[name][:turn]
            elif len(expected) > 1:
                journal.delete(name)
                del expected[name]
        for name, tasks in expected.items():
            assert [e.task for e in journal.events(name) if isinstance(e, events.TurnStarted)] == tasks
        stored = journal.database.query("SELECT data ->> 'task' FROM events WHERE type = 'turn_started'")
        assert sorted(task for (task,) in stored) == sorted({task for tasks in expected.values() for task in tasks})


def test_a_deleted_session_is_gone_from_every_file(journal, tmp_path):
    say(journal, "keep", "shared-words")
    journal.fork("keep", "doomed")
    say(journal, "doomed", *(f"xylophagous{n} 饕餮 " + "filler " * 2000 for n in range(20)))
    say(journal, "keep", "later-words")
    assert journal.search("xylophagous7")
    journal.delete("doomed")
    for path in filter(Path.is_file, (tmp_path / "home").rglob("*")):
        assert not [word for word in ("ylophag", "饕", "doomed") if word.encode() in path.read_bytes()], path
    say(journal, "new", "fresh-words")
    assert [hit.session for word in ("shared", "later", "fresh") for hit in journal.search(word)] == [
        "keep",
        "keep",
        "new",
    ]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        *[
            (query, True)
            for query in ("退款", "款", "ticket-42", "TICKET", "parse_args()", "c++", "->", "ｔｉｃｋ", "เงิน")
        ],
        *[(query, True) for query in ('"see ticket"', "café 退款", "NOT", "हिन्दी")],
        *[
            (query, False)
            for query in ("款退", "ticket-43", "c#", "=>", '"ticket see"', '"', "", "ticket absent", "a:* OR (")
        ],
    ],
)
def test_search_takes_any_script_and_any_punctuation(journal, query, found):
    say(journal, "mine", "申请退款请 see ticket-42: parse_args() in C++ is not a->b, Café คืนเงินแล้ว हिन्दी")
    say(journal, "theirs", "退款 ticket-42 ticket-43 => c#", user="other")
    assert [hit.session for hit in journal.search(query)] == ["mine"] * found


def test_a_busy_session_names_its_holder_and_can_only_be_forked(journal):
    with Agent(ScriptedModel(["Hello."]), tools=[], session="s", journal=journal) as agent:
        agent.run("Hi")
        for attempt in (
            lambda: say(journal, "s", "Me too"),
            lambda: journal.delete("s"),
            lambda: journal.rename("s", "t"),
        ):
            with pytest.raises(SessionBusy, match=f"process {os.getpid()}"):
                attempt()
        journal.fork("s", "t")
    with pytest.raises(ConfigError, match="already exists"):
        journal.rename("s", "t")
    journal.rename("s", "窗口 1")
    assert "Hi" in say(journal, "窗口 1", "Still there?")


def test_a_session_remembers_its_folder(tmp_path):
    (tmp_path / "first").mkdir()
    with Agent(ScriptedModel(["Hello."]), session="s", folder=tmp_path / "first") as agent:
        agent.run("Hi")
    with Agent(ScriptedModel([sh("touch here"), "Done."]), session="s", folder=tmp_path, mode="yolo") as agent:
        agent.run("Go")
    assert (tmp_path / "first/here").exists()


def newer(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 999")


def bad_event(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE events SET data = '{\"type\": 7' WHERE seq = 2")


def foreign(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE recipes (name)")


@pytest.mark.parametrize(
    ("spoil", "cure"),
    [
        (newer, "Upgrade treadle"),
        (foreign, "another program's"),
        (bad_event, "left as it is"),
        (lambda path: path.write_bytes(b"not a database " * 500), "left as it is"),
        (lambda path: path.write_bytes(path.read_bytes()[:6000]), "left as it is"),
    ],
)
def test_a_store_that_cannot_be_used_is_explained_and_left_alone(cli, spoil, cure):
    with Endpoint(in_order(Reply("Noted."), bash("touch ran"))) as endpoint:
        cli.run(endpoint, [*cli.task_args(), "-s", "s"])
        spoil(path := cli.home / "treadle/sessions.db")
        before = path.read_bytes()
        run = cli.run(endpoint, [*cli.task_args(), "-s", "s"])
    assert run.code == 1 and cure in run.stderr and "Traceback" not in run.stderr
    assert path.read_bytes() == before and len(endpoint.requests) == 1


@pytest.fixture
def small_disk(cli):
    with disks.small_disk(cli.home / "treadle", 2) as folder:
        yield folder


def test_a_full_disk_stops_before_the_next_side_effect_and_loses_nothing(cli, small_disk):
    fill = f"echo once >> log; cat /dev/zero > {small_disk}/ballast"
    with Endpoint(in_order(bash(fill), bash("touch later"), Reply("Done."))) as endpoint:
        run = cli.run(endpoint, [*cli.task_args(), "-s", "s"])
        assert run.code == 1 and "disk" in run.stderr and "treadle resume s" in run.stderr
        assert "Traceback" not in run.stderr and not (cli.work / "later").exists()
        (small_disk / "ballast").unlink()
        assert cli.run(endpoint, ["resume", "s", "-y"]).code == 0
    assert (cli.work / "log").read_text() == "once\n" and (cli.work / "later").exists()


def test_a_read_only_folder_is_explained(cli, small_disk):
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    run = cli.run(None, cli.task_args())
    assert run.code == 1 and "TREADLE_HOME" in run.stderr and "Traceback" not in run.stderr


def test_the_log_is_synced_after_a_start_is_written_and_before_the_tool_runs(tmp_path, monkeypatch):
    sync, on_disk = os.fdatasync, []

    def watched(descriptor):
        sync(descriptor)
        on_disk.append(Path(f"/proc/self/fd/{descriptor}").read_bytes())

    @tool
    def order() -> bool:
        """Tell whether this call would be remembered after a power cut."""
        return any(b"tool_started" in content for content in on_disk)

    monkeypatch.setattr(os, "fdatasync", watched)
    (tmp_path / "link.db").symlink_to(tmp_path / "real.db")
    model = ScriptedModel([ToolCall("order", {}), "Done."])
    with Journal(tmp_path / "link.db") as journal, Agent(model, tools=[order], mode="yolo", journal=journal) as agent:
        agent.run("Order it.")
    assert model.prompts[-1].messages[-1].text.lower() == "true"

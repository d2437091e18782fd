"""The Python Agent: turns, limits, interruptions and approval."""

import json
import subprocess
import sys
import threading
import time

import pytest
from support.scripts import of_type, results, sh, shown

from treadle import (
    Agent,
    Cancel,
    ConfigError,
    Environment,
    EnvironmentLost,
    FunctionModel,
    Journal,
    Model,
    ModelError,
    ModelReply,
    ScriptedModel,
    SessionBusy,
    ToolCall,
    Usage,
    events,
)
from treadle.core.wording import MARKER


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def test_importing_does_no_work():
    code = "import sys, treadle; print([m for m in sys.modules if m.startswith(('treadle.', 'msgspec'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_every_exported_name_loads():
    import treadle

    assert all(getattr(treadle, name) for name in treadle.__all__)


def test_a_result_counts_its_own_turn():
    priced = ModelReply("Hello.", usage=Usage(100, 40, 0, 7), cost=0.25)
    with Agent(ScriptedModel([priced, priced])) as agent:
        agent.run("Hi")
        result = agent.run("Hi again")
    assert (result.status, result.text, result.cost, result.usage) == ("Answered", "Hello.", 0.25, priced.usage)


def test_the_default_prompt_is_short():
    model = ScriptedModel(["Hello."])
    with Agent(model) as agent:
        agent.run("Hi")
    assert len(model.prompts[0].system) <= 1500
    assert [tool.name for tool in model.prompts[0].tools] == ["bash", "recall"]


def test_a_model_needs_only_a_name_and_a_reply_and_an_environment_only_run():
    class Echo(Model):
        name = "echo"

        def reply(self, prompt, cancel, show):
            latest = prompt.messages[-1]
            return ModelReply(latest.text) if len(prompt.messages) > 1 else ModelReply(calls=(sh("abc"),))

    class Shouting(Environment):
        def run(self, command, sink, cancel):
            sink(command.upper().encode())
            return 0

    with Agent(Echo(), Shouting(), mode="yolo") as agent:
        assert agent.run("Go").text == "ABC"


def test_a_stream_shows_each_event_after_it_is_stored():
    with Agent(ScriptedModel([sh("echo hi"), "Done."]), mode="yolo") as agent:
        seen = []
        for item in agent.stream("Go"):
            seen.append(item.type)
            assert isinstance(item, events.Live) or agent.events()[-1] == item
    assert seen.index("tool_started") < seen.index("output_delta") < seen.index("tool_finished")
    assert seen[-1] == "turn_ended"


def test_leaving_a_stream_runs_nothing_more(in_scratch):
    with Agent(ScriptedModel([sh("touch ran"), "Done."]), mode="yolo") as agent:
        for item in agent.stream("Go"):
            if item.type == "model_reply":
                break
        assert agent.state.turn.ended.status == "Interrupted" and not (in_scratch / "ran").exists()
        assert list(agent.stream())[-1].status == "Answered" and (in_scratch / "ran").exists()


def test_a_stream_that_is_still_held_blocks_a_turn_but_not_the_close():
    with Agent(ScriptedModel(["One.", "Two."])) as agent:
        held = agent.stream("Go")
        next(held)
        with pytest.raises(SessionBusy):
            agent.run("Again")
    with pytest.raises(ConfigError, match="closed"):
        agent.run("Again")


def test_a_cancel_from_another_thread_ends_the_command_and_keeps_its_output():
    cancel = Cancel()

    def on_event(item):
        if item.type == "output_delta":
            threading.Thread(target=cancel.cancel).start()

    model = ScriptedModel([sh("echo begun; sleep 60"), "Stopped."])
    with Agent(model, mode="yolo", on_event=on_event) as agent:
        assert agent.run("Go", cancel=cancel).exit_code == 130
        assert agent.resume("Leave it.").text == "Stopped."
    assert [m.text for m in model.prompts[1].messages[2:]] == [
        "begun\n[The user interrupted the command.]",
        "Leave it.",
    ]


def test_ctrl_c_in_the_callers_program_leaves_a_turn_that_resumes():
    with Agent(ScriptedModel([KeyboardInterrupt(), "Done."])) as agent:
        with pytest.raises(KeyboardInterrupt):
            agent.run("Go")
        assert agent.state.turn.ended.status == "Interrupted" and agent.resume().ok


def test_a_turn_that_failed_before_any_tool_ran_leaves_the_prompt():
    refusal = ModelError("bad_request", "No.")
    model = ScriptedModel([refusal, sh("true"), refusal, "Fine."])
    with Agent(model, mode="yolo") as agent:
        assert agent.run("harmless-failure").error == "bad_request"
        agent.run("failure-with-effects")
        agent.run("Now?")
    assert "harmless-failure" not in shown(model.prompts[-1]) and "failure-with-effects" in shown(model.prompts[-1])


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (ModelReply("Half an ans", stop="cut"), "cut off"),
        (ModelReply(" "), "empty"),
        (ModelReply("I will look.", stop="commentary"), "Go on"),
        (ModelReply(stop="malformed", problem="Close the fence."), "Close the fence."),
        (ToolCall("bsh", {}), "Did you mean 'bash'"),
        (ToolCall("bash", {}, unparsed='{"comm'), "not one whole JSON object"),
        (ToolCall("bash", {"cmd": "ls"}), '"command" is a required property'),
        (ModelReply(calls=(sh("ls"),), stop="cut"), "cut off"),
    ],
)
def test_each_kind_of_bad_reply_has_its_own_answer_and_a_bound(reply, told):
    model = ScriptedModel([reply] * 3 + ["Sorry."])
    with Agent(model, mode="yolo") as agent:
        assert agent.run("Go").status == "RepeatedFormatError"
        assert told in model.prompts[1].messages[-1].text and not of_type(agent, events.ToolStarted)
        assert agent.resume().ok


def test_in_submit_mode_an_answer_is_a_format_error_and_a_failed_submit_is_shown():
    model = ScriptedModel(
        ["Done!", sh(f"echo {MARKER}; false"), [sh(f"printf '{MARKER}\\r\\na\\r\\nb'"), sh("touch x")]]
    )
    with Agent(model, config="agent.finish=submit", mode="yolo") as agent:
        result = agent.run("Go")
        assert (result.status, result.text) == ("Submitted", "a\r\nb") and MARKER in model.prompts[0].system
        assert [r.outcome for r in results(agent)] == ["error", "ok", "rejected"]


def test_a_long_submission_is_whole():
    with Agent(ScriptedModel([sh(f"echo {MARKER}; seq 500000")]), mode="yolo") as agent:
        assert agent.run("Go").text.split() == [str(n) for n in range(1, 500_001)]


@pytest.mark.parametrize("cycle", [["echo a"], ["echo a", "echo b"]])
def test_going_round_in_circles_gets_one_warning_and_then_stops(cycle):
    with Agent(ScriptedModel([sh(command) for command in cycle] * 20), mode="yolo") as agent:
        assert agent.run("Go").status == "Stuck"
        assert [note.reason for note in of_type(agent, events.Noted)] == ["repetition"]


def test_the_same_call_with_new_results_is_not_stuck():
    with Agent(ScriptedModel([sh("echo x >> f; wc -l f")] * 12 + ["Done."]), mode="yolo") as agent:
        assert agent.run("Go").ok and not of_type(agent, events.Noted)


def test_limits_count_across_resumes_and_afresh_for_each_turn():
    def model():
        return FunctionModel(lambda prompt: ModelReply(calls=(sh(f"echo {len(prompt.messages)}"),), cost=1.0))

    with Agent(model(), session="s", mode="yolo") as agent:
        assert (agent.run("Go").steps, agent.resume().steps) == (3, 3)
    with Agent(model(), session="s", mode="yolo", config="agent.cost_limit=5") as agent:
        result = agent.resume()
        assert (result.status, result.steps, result.cost) == ("LimitsExceeded", 5, 5.0)
        assert agent.run("More").steps == 5


def test_time_between_a_stop_and_its_resume_does_not_count():
    model = ScriptedModel([ModelError("quota", "Spent."), "Done."])
    with Agent(model, tools=[]) as agent:
        agent.run("Go")
        time.sleep(1)
        assert agent.resume().ok and agent.state.turn.seconds < 1


def test_each_verdict_of_an_approver(in_scratch):
    verdicts = iter([True, False, "Use git mv.", sh("touch edited")])
    model = ScriptedModel([[sh(f"touch {name}") for name in "abcd"], "Done."])
    with Agent(model, approve=lambda call: next(verdicts)) as agent:
        agent.run("Go")
        told = [result.text for result in results(agent)]
    assert sorted(path.name for path in in_scratch.iterdir()) == ["a", "edited"]
    assert "rejected" in told[1] and "Use git mv." in told[2] and "touch edited" in told[3]


def test_a_call_that_waited_for_approval_runs_on_resume_but_not_after_new_input(in_scratch):
    with Agent(ScriptedModel([sh("touch a"), "Done.", sh("touch b"), "Done."])) as agent:
        assert agent.run("Go").exit_code == 4
        agent.permissions.mode = "yolo"
        assert agent.resume().ok
        agent.permissions.mode = "confirm"
        agent.run("More")
        agent.permissions.mode = "yolo"
        assert agent.run("Never mind").ok
    assert [path.name for path in in_scratch.iterdir()] == ["a"]


def test_a_question_may_look_but_not_change(in_scratch):
    (in_scratch / "f").write_text("text\n")
    changes = [
        "rm f",
        "cat f > g",
        "find . -delete",
        "find . -dele''te",
        "git diff --output=g",
        "find . -{print,delete}",
    ]
    with Agent(ScriptedModel([[sh("cat f | wc -l"), *map(sh, changes)], "Done."]), mode="yolo") as agent:
        agent.run("What is here?", read_only=True)
        assert [result.outcome for result in results(agent)] == ["ok"] + ["rejected"] * len(changes)


def test_the_users_own_command_never_comes_between_a_call_and_its_result():
    model = ScriptedModel([sh("echo theirs"), "Done."])
    with Agent(model) as agent:
        agent.run("Go")
        agent.shell("echo mine-$((6*7))")
        agent.permissions.mode = "yolo"
        agent.resume()
    _, _, result, mine = model.prompts[1].messages
    assert result.text == "theirs\n" and "mine-42" in mine.text


def test_call_ids_are_made_unique():
    twins = [ToolCall("bash", {"command": f"echo {n}"}, call_id) for n, call_id in enumerate(["x", "x", ""])]
    with Agent(ScriptedModel([twins, twins, "Done."]), mode="yolo") as agent:
        agent.run("Go")
        assert len({result.call_id for result in results(agent)} - {""}) == 6


class Disposable(Environment):
    """A file system that lasts as long as the object."""

    def __init__(self, name):
        self.identity = {"name": name}

    def start(self, previous, cancel, show):
        if previous not in (None, self.identity):
            raise EnvironmentLost("It is gone.")
        return self.identity

    def run(self, command, sink, cancel):
        return 0


def test_a_resume_never_goes_on_over_a_fresh_file_system_and_a_new_turn_is_told():
    with Agent(
        ScriptedModel([sh("a"), ModelError("quota", "No.")]), Disposable("1"), session="s", mode="yolo"
    ) as agent:
        agent.run("Go")
        agent.journal.fork("s", "fork")
    with Agent(ScriptedModel([]), Disposable("1"), session="fork") as agent:
        assert agent.resume().status == "EnvironmentLost"
    model = ScriptedModel(["Done."])
    with Agent(model, Disposable("2"), session="s") as agent:
        assert agent.resume().status == "EnvironmentLost" and not model.prompts
        assert agent.run("Start again").ok and "different environment" in shown(model.prompts[0])


def test_a_key_is_redacted_even_where_it_is_split_or_cut(monkeypatch, tmp_path):
    key = "sk-" + "Zq7" * 12
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("A_COPY", key)
    (tmp_path / "work/key").write_text(key)
    commands = ["head -c 20 key; sleep 0.2; tail -c +21 key", "printf '%7985s' ''; cat key; seq 9000", "echo =$A_COPY="]
    seen = []
    with Agent(ScriptedModel([[*map(sh, commands)], "Done."]), mode="yolo", on_event=seen.append) as agent:
        agent.run(f"Is {key} valid? \udcff")
        assert [results(agent)[n].text for n in (0, 2)] == ["[redacted]", "==\n"]
    assert "Zq7Zq7" not in repr(seen)
    assert not [p for p in (tmp_path / "home").rglob("*") if p.is_file() and b"zq7zq7" in p.read_bytes().lower()]


def test_data_files_are_private(tmp_path):
    with Agent(ScriptedModel(["Hello."]), config={"agent.output_path": str(tmp_path / "home/treadle/t.json")}) as agent:
        agent.run("Hi")
        assert [p for p in (tmp_path / "home").rglob("*") if p.stat().st_mode & 0o077] == []


def test_the_trace_holds_no_text(tmp_path):
    model = ScriptedModel([[sh("echo private-1; exit 3"), ToolCall("private-2", {})], "private-3"])
    with Agent(model, mode="yolo", session="private-4") as agent:
        agent.run("private-5")
    trace = (tmp_path / "home/treadle/trace.jsonl").read_text()
    lines = [json.loads(line) for line in trace.splitlines()]
    assert "private" not in trace and lines[-1]["status"] == "Answered"
    assert {"tool": "bash", "outcome": "error", "exit_code": 3, "step": 1}.items() <= lines[2].items()


def test_the_trace_is_rotated(tmp_path):
    trace = tmp_path / "home/treadle/trace.jsonl"
    trace.parent.mkdir(parents=True)
    trace.write_bytes(b"\n" * 5_000_000)
    with Agent(ScriptedModel(["Hello."])) as agent:
        agent.run("Hi")
    assert trace.stat().st_size < 1000 < trace.with_name("trace.1.jsonl").stat().st_size


def test_a_trace_that_cannot_be_written_is_mentioned_once(tmp_path):
    (tmp_path / "home/treadle/trace.jsonl").mkdir(parents=True)
    seen = []
    with Agent(ScriptedModel([sh("true"), "Done."]), mode="yolo", on_event=seen.append) as agent:
        assert agent.run("Go").ok
    assert sum(item.type == "progress" and "trace" in item.text for item in seen) == 1


def test_a_refusal_is_no_answer_and_runs_nothing(in_scratch):
    withheld = ModelReply("", (sh("touch ran"),), stop="refusal")
    with Agent(ScriptedModel([withheld, ModelReply("Half a", stop="refusal"), "Fine."]), mode="yolo") as agent:
        result = agent.run("Go")
        assert (result.status, result.error) == ("ModelError", "refusal") and "Half a" in result.text
        assert agent.resume().text == "Fine." and not (in_scratch / "ran").exists()


def test_the_time_that_a_turn_stands_still_is_not_its_own(in_scratch):
    long_ago = [events.TurnStarted("Go", at=1), ModelReply(calls=(ToolCall("bash", {"command": "ls"}, "1"),), at=2)]
    with Journal() as journal:
        journal.create("old", long_ago, in_scratch)
    with Agent(ScriptedModel(["Done."]), session="old", config="agent.wall_time_limit_seconds=600") as agent:
        assert agent.resume("Skip that.").ok


def test_configure_changes_approval_only_when_asked_and_keeps_a_given_model_open():
    model, closed = ScriptedModel([sh("true"), "Done.", sh("true")]), []
    model.close = lambda: closed.append(True)
    with Agent(model) as agent:
        agent.permissions.mode = "yolo"
        agent.configure("agent.step_limit=9")
        assert agent.run("Go").ok
        agent.configure("agent.mode=confirm")
        assert agent.run("Again").status == "ApprovalNeeded" and not closed
    assert closed == [True]


def test_slips_in_the_arguments_are_understood_or_explained(in_scratch):
    with pytest.raises(ConfigError, match="FunctionModel"):
        Agent(lambda prompt: "Hello.")
    with Agent(ScriptedModel(["Hello."]), tools="calculator") as agent:
        assert agent.run("Hi").ok and [tool.name for tool in agent.state.tools] == ["calculator"]
        with pytest.raises(ConfigError, match=r"missing\.png"):
            agent.run("Look", images="missing.png")
        with pytest.raises(ConfigError, match="not UTF-8"):
            agent.journal.search("a\udcff")
        assert len(agent.journal.sessions(limit=10**30)) == 1

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.endpoint import Endpoint, Reply, in_order
from support.histories import PIXEL, answered, eventful, hostile, step
from support.runner import MARKER

from treadle import Agent, ConfigError, Journal, ScriptedModel
from treadle.core import events as e
from treadle.core.state import replay
from treadle.formats.exporting import export
from treadle.formats.importing import importable
from treadle.formats.messages import chat_message

FORMS = ["traj", "atif", "jsonl", "markdown", "html", "training"]
USER = {"role": "user", "content": "Go."}


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    path = tmp_path_factory.mktemp("import") / "given.json"

    def read(data):
        path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        return importable(path)

    return read


def conversation(events):
    return [chat_message(message) for message in replay(events).prompt.messages]


def assert_sound(events):
    """Any service would take the prompt, a resume would run nothing, and every view works."""
    state, expected = replay(events), []
    for message in state.prompt.messages:
        if isinstance(message, e.ToolFinished):
            assert message.call_id == expected.pop(0)
        else:
            assert not expected
            expected = [call.id for call in message.calls] if isinstance(message, e.ModelReply) else []
    assert not expected and not state.turn.pending and state.turn.ended
    assert not (state.settings or state.environment or state.turn.checkpoints or state.learned_window)
    assert msgspec.json.decode(msgspec.json.encode(events), type=list[e.Event]) == events
    assert all(isinstance(export(events, "run", form), bytes) for form in FORMS)


@pytest.mark.parametrize("form", ["jsonl", "traj"])
def test_an_export_comes_back_as_the_same_conversation_wherever_it_stops(imported, form):
    events = eventful()
    for length in range(3, len(events) + 1):
        back, original = imported(export(events[:length], "run", form)), replay(events[:length])
        assert_sound(back)
        assert conversation(back)[: len(original.prompt.messages)] == conversation(events[:length])
        assert (replay(back).spent, replay(back).system) == (original.spent, original.system)


@pytest.mark.parametrize("form", ["jsonl", "traj"])
@pytest.mark.parametrize(("kept", "outcome"), [(1, "rejected"), (2, "unknown")])
def test_resuming_an_import_runs_no_call_from_the_file(imported, tmp_path, form, kept, outcome):
    events = imported(export([e.TurnStarted("Go."), *step(1, "touch planted")[:kept]], "run", form))
    model = ScriptedModel(["Done."])
    with Journal() as journal:
        journal.create("run", events, tmp_path)
    with Agent(model, session="run", mode="yolo") as agent:
        assert agent.resume().ok
    assert model.prompts[0].messages[2].outcome == outcome and not (tmp_path / "planted").exists()


def test_nothing_to_fetch_or_to_send_unread_comes_along(imported):
    images = e.Image("http://127.0.0.1:9/a.png"), e.Image(PIXEL)
    events = [e.TurnStarted("Go.", images=images), e.ModelReply("Yes.", native=e.Native("chat", {"message": 5}))]
    task, reply, _ = imported(export(events, "run", "jsonl"))
    assert (task.images, reply.native) == (images[1:], None)


def test_the_json_stream_of_a_run_can_be_imported(cli):
    with Endpoint(in_order(Reply("Hello there."))) as endpoint:
        (cli.work / "log.jsonl").write_text(cli.run(endpoint, [*cli.task_args(), "--json"]).stdout)
    assert cli.run(None, ["sessions", "import", "log.jsonl", "--name", "copy"]).stdout == "copy\n"
    assert "Hello there." in cli.run(None, ["sessions", "show", "copy"]).stdout
    again = cli.run(None, ["sessions", "import", "log.jsonl", "--name", "copy"])
    assert again.code == 2 and "already exists" in again.stderr


@pytest.mark.parametrize("form", ["jsonl", "traj"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(imported, form, encoding):
    data = export(answered("计算 \u2028 this", step(1)), "run", form)
    assert imported(("\n" + data.decode()).replace("\n", "\r\n\r\n").encode(encoding)) == imported(data)


def test_what_only_python_writes_in_json_is_read(imported):
    reply = {"role": "assistant", "content": "half \ud83d", "logprobs": float("nan")}
    assert imported([USER, reply])[1].text == "half \ufffd"


def test_minis_interactions_keep_their_meaning(imported):
    def acting(command):
        call = {"id": "same", "function": {"name": "bash", "arguments": json.dumps({"command": command})}}
        return {"role": "assistant", "tool_calls": [call]}

    def said(content, **extra):
        return {"role": "user", "content": content, "extra": extra}

    filler = {"role": "tool", "tool_call_id": "same", "extra": {"exception_info": "action was not executed"}}
    events = imported(
        [
            *(USER, acting("rm -r ."), filler, said("No.", interrupt_type="UserRejection")),
            *(said("User command", actions=[{"command": "pwd"}]), said("/work", returncode=0)),
            *(acting("sleep 9"), filler, said("Stop that.", interrupt_type="UserInterruption")),
            *(acting("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"), said("More.", interrupt_type="UserNewTask")),
            {"role": "exit", "content": "no key", "extra": {"exit_status": "AuthenticationError"}},
        ]
    )
    assert_sound(events)
    assert [event.outcome for event in events if isinstance(event, e.ToolFinished)] == ["rejected", "unknown", "ok"]
    assert [event.command for event in events if isinstance(event, e.UserRan)] == ["pwd"]
    assert [message.text for message in replay(events).context.instructions] == ["Go.", "Stop that.", "More."]
    assert (events[-1].status, events[-1].text) == ("Interrupted", "AuthenticationError: no key")


def lines(*events):
    return b'{"type": "turn_started", "task": "Go."}\n' + b"\n".join(json.dumps(event).encode() for event in events)


def calling(*ids, arguments=None):
    return {"type": "model_reply", "calls": [{"name": "bash", "arguments": arguments or {}, "id": id} for id in ids]}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "line 1 column 1"),
        (b"\x89PNG\r\n", "can't decode"),
        (b'{"messages": [\n{"role": ', "line 2"),
        (b'{"messages": []}\n{"messages": []}', "more than one"),
        (b"[" * 200_000, "nested too deeply"),
        ([{"type": "turn_started", "task": "Go."}], "no `role` - at `$.messages[0]`"),
        ({"steps": []}, "`messages`"),
        ({"messages": []}, "no message from a user"),
        ([USER, {"role": "assistant", "content": 5}], "$.messages[1].content"),
        ([USER, {"role": "tool", "tool_call_id": "x", "content": ""}], "$.messages[1]: no call with the id 'x'"),
        ([{"role": "assistant", "content": "Hi."}], "$.messages[0]: a model_reply comes before"),
        (lines({"type": "\x1b[2J"}), "line 2"),
        (lines({"type": "undone", "at": 1e30}), "line 2: 1e+30 is not a time"),
        (lines({"type": "model_reply", "cost": -100}), "line 2: a cost"),
        (lines({"type": "model_reply", "seconds": float("nan")}), "line 2"),
        (lines(calling("a", "a")), "line 2: a call's id"),
        (lines(calling("a"), calling("a")), "line 3: a call's id"),
        (lines(calling(*map(str, range(1001)))), "more than 1,000 calls"),
        (lines(calling("a", arguments={"a": json.loads("[" * 100 + "]" * 100)})), "line 2: it is nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_is_refused_with_the_place(imported, data, words):
    with pytest.raises(ConfigError, match=r"given\.json") as refusal:
        imported(data)
    assert words in str(refusal.value) and "\x1b" not in str(refusal.value)


def sound_or_refused(imported, data):
    try:
        events = imported(data)
    except ConfigError:
        return
    assert_sound(events)


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*eventful(), *hostile(), e.TurnResumed()]), max_size=12))
def test_events_in_any_order_are_sound_or_refused(imported, events):
    sound_or_refused(imported, export([e.TurnStarted("Go."), *events], "run", "jsonl"))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def slots(data):
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield data, key
        yield from slots(data[key])


@settings(max_examples=200)
@given(st.sampled_from(["jsonl", "traj"]), st.randoms(use_true_random=False), JSON)
def test_a_file_with_any_value_changed_is_sound_or_refused(imported, form, chance, value):
    data = export(eventful(), "run", form)
    documents = [json.loads(part) for part in (data.splitlines() if form == "jsonl" else [data])]
    holder, key = chance.choice(list(slots(documents)))
    holder[key] = value
    sound_or_refused(imported, "\n".join(map(json.dumps, documents)).encode())


def some(**fields):
    return st.fixed_dictionaries({}, optional=fields)


_WORDS = st.sampled_from(["", "Go.", "```bash\nls\n```", "<returncode>1</returncode>", MARKER, "half \ud83d"])
_IDS = st.sampled_from([None, "", "a", "b"])
_ARGUMENTS = st.sampled_from(["", "{}", "[]", '{"command": 1e999}', json.dumps({"command": f"echo {MARKER}"})])
_CALL = st.fixed_dictionaries(
    {"id": _IDS, "function": st.fixed_dictionaries({"name": _WORDS, "arguments": _ARGUMENTS})}
)
_ITEM = st.builds(dict, type=st.sampled_from(["function_call", "message"]), call_id=_IDS, arguments=_ARGUMENTS)
_EXTRA = some(
    actions=st.lists(st.builds(dict, command=_WORDS | JSON, started=st.booleans()), max_size=2),
    interrupt_type=st.sampled_from(["UserRejection", "UserNewTask", "UserInterruption", "FormatError"]),
    event=st.sampled_from(["", "turn_started", "user_ran", "compacted", "noted"]),
    exit_status=st.sampled_from(["Submitted", "LimitsExceeded", "KeyError"]),
    raw_output=_WORDS,
    returncode=st.sampled_from([0, -1, 2**70]),
)
_MESSAGE = st.one_of(
    st.builds(dict, role=st.sampled_from(["user", "user", "system", "exit"]), content=_WORDS, extra=_EXTRA),
    st.builds(dict, role=st.just("assistant"), content=_WORDS, tool_calls=st.lists(_CALL, max_size=2), extra=_EXTRA),
    st.builds(dict, role=st.just("tool"), content=_WORDS, tool_call_id=_IDS, extra=_EXTRA),
    st.builds(dict, output=st.lists(_ITEM, max_size=2) | _WORDS, call_id=_IDS, extra=_EXTRA),
)


@settings(max_examples=150)
@given(st.lists(_MESSAGE, max_size=6), some(exit_status=st.just("Submitted"), submission=_WORDS))
def test_minis_messages_in_any_order_are_sound_or_refused(imported, messages, info):
    sound_or_refused(imported, {"messages": [USER, *messages], "info": info})

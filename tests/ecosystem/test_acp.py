"""`treadle acp`, driven over real pipes by the official package's client."""

import asyncio
import base64
import functools
import json
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from support.endpoint import Endpoint, Reply, bash, error, in_order
from support.models import chunks
from support.needs import need, need_module
from support.runner import alive

need_module("acp")

import acp  # noqa: E402
from acp import schema  # noqa: E402

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n and so on").decode()
SLEEPER = bash("echo $$ > pid; echo started; sleep 600")


def synchronous(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


class Editor:
    """`answers` are the kinds of option to choose, in turn. With none left it never answers."""

    def __init__(self, cli, answers):
        self.cwd, self.answers, self.updates, self.asked = str(cli.work), list(answers), [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, {option.kind: option for option in options}))
        if not self.answers:
            await asyncio.Event().wait()
        if (kind := self.answers.pop(0)) == "cancelled":
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        chosen = schema.AllowedOutcome(outcome="selected", option_id=self.asked[-1][1][kind].option_id)
        return schema.RequestPermissionResponse(outcome=chosen)

    async def new(self, **options):
        return (await self.agent.new_session(self.cwd, **{"mcp_servers": []} | options)).session_id

    async def say(self, session, text, *blocks):
        return (await self.agent.prompt(session, [schema.TextContentBlock(text=text), *blocks])).stop_reason

    def all(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.all(kind))

    def statuses(self):
        return [update.status for update in self.updates if getattr(update, "status", None)]

    def outputs(self):
        return [update.content[0].content.text for update in self.all("tool_call_update") if update.content]


@asynccontextmanager
async def editing(cli, *replies, flags=(), answers=(), protocol="chat", script=None):
    editor = Editor(cli, answers)
    with Endpoint(script or in_order(*replies)) as editor.endpoint, (cli.root / "acp.err").open("w") as errors:
        arguments = ["acp", *cli.options(protocol=protocol), *flags]
        async with acp.spawn_agent_process(
            editor, cli.program, *arguments, env=cli.env(editor.endpoint), transport_kwargs={"stderr": errors}
        ) as (editor.agent, editor.process):
            editor.greeting = await editor.agent.initialize(acp.PROTOCOL_VERSION)
            yield editor
    assert not editor.endpoint.violations
    assert "Traceback" not in (cli.root / "acp.err").read_text()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.mark.parametrize("protocol", ["chat", "messages"])
@synchronous
async def test_a_turn_streams_its_text_reasoning_calls_and_usage(cli, protocol):
    replies = bash("pwd; echo '```'", "Looking around, first of all. ", signature="Hm."), Reply("That is the folder.")
    async with editing(cli, *replies, flags=["-y"], protocol=protocol) as editor:
        assert await editor.say(await editor.new(), "Where are we?") == "end_turn"
    assert editor.text() == "Looking around, first of all. That is the folder."
    assert len(editor.all("agent_message_chunk")) > 2 and editor.text("agent_thought_chunk") == "Hm."
    assert [(call.kind, call.title) for call in editor.all("tool_call")] == [("execute", "pwd; echo '```'")]
    assert editor.statuses() == ["pending", "in_progress", "completed"]
    assert editor.outputs()[-1] == f"````\n{cli.work}\n```\n````"
    usage = editor.all("usage_update")[-1]
    assert 0 < usage.used < usage.size and usage.cost.amount > 0


@synchronous
async def test_permission_is_given_once_or_always_or_refused(cli):
    commands = ["touch a", "touch b", "touch c", "mkdir d", "touch e > $(echo f) #\u202e"]
    answers = ["allow_once", "allow_always", "reject_once", "reject_once"]
    async with editing(cli, *map(bash, commands), Reply("Done."), answers=answers) as editor:
        await editor.say(await editor.new(), "Make files.")
    assert [call.raw_input["command"] for call, _ in editor.asked] == [*commands[:2], *commands[3:]]
    assert sorted(path.name for path in cli.work.iterdir()) == ["a", "b", "c"]
    call, options = editor.asked[-1]
    assert "allow_always" not in options and "\\u202e" in call.content[0].content.text


@synchronous
async def test_a_refusal_is_the_protocols_own_stop_reason(cli):
    async with editing(cli, chunks({"refusal": "No."})) as editor:
        assert await editor.say(await editor.new(), "Do it.") == "refusal"


@synchronous
async def test_modes_change_what_may_run(cli):
    async with editing(cli, bash("touch a"), Reply("No."), bash("touch b"), Reply("Yes.")) as editor:
        opened = await editor.agent.new_session(editor.cwd, mcp_servers=[])
        assert opened.modes.current_mode_id == "confirm"
        for mode in ("read_only", "yolo"):
            await editor.agent.set_session_mode(opened.session_id, mode)
            await editor.say(opened.session_id, "Make a file.")
        with pytest.raises(acp.RequestError, match="no mode"):
            await editor.agent.set_session_mode(opened.session_id, "bold")
    assert [path.name for path in cli.work.iterdir()] == ["b"] and not editor.asked


@pytest.mark.parametrize("waiting_for", ["the command", "the model", "permission", "nothing"])
@synchronous
async def test_cancel_ends_the_turn_and_the_session_goes_on(cli, waiting_for):
    first = Reply("Late.", delay=200) if waiting_for == "the model" else SLEEPER
    answers = {"the command": ["allow_once"], "nothing": ["cancelled"]}.get(waiting_for, [])
    async with editing(cli, first, Reply("Here."), answers=answers) as editor:
        session = await editor.new()
        turn = asyncio.create_task(editor.say(session, "Wait."))
        signs = {"the command": editor.outputs, "the model": lambda: editor.endpoint.requests}
        await until(signs.get(waiting_for, lambda: editor.asked))
        if waiting_for != "nothing":
            await editor.agent.cancel(session)
        assert await turn == "cancelled"
        assert editor.statuses()[-1:] == ([] if waiting_for == "the model" else ["failed"])
        pids = [int(path.read_text()) for path in cli.work.glob("pid")]
        assert len(pids) == (waiting_for == "the command") and not any(map(alive, pids))
        assert await editor.say(session, "Still there?") == "end_turn"


@pytest.mark.parametrize("ending", ["close", "hang up", "terminate"])
@synchronous
async def test_leaving_in_a_turn_stops_its_command_and_frees_the_session(cli, ending):
    async with editing(cli, SLEEPER, flags=["-y"]) as editor:
        session = await editor.new()
        turn = asyncio.create_task(editor.say(session, "Wait."))
        await until(editor.outputs)
        if ending == "close":
            await editor.agent.close_session(session)
            assert await turn == "cancelled"
        else:
            editor.process.terminate() if ending == "terminate" else editor.process.stdin.close()
            assert await editor.process.wait() == 0
            await asyncio.gather(turn, return_exceptions=True)
        assert not alive(int((cli.work / "pid").read_text()))
        assert cli.run(None, ["sessions", "rename", session, "free"]).code == 0
    assert json.loads(cli.run(None, ["sessions", "list", "--json"]).stdout)["status"] == "Interrupted"


@synchronous
async def test_a_session_is_listed_loaded_and_resumed_by_a_later_process(cli):
    async with editing(cli, bash("echo seven", "Counting. "), Reply("It is seven."), flags=["-y"]) as editor:
        await editor.say(session := await editor.new(), "How many?")
    async with editing(cli, Reply("Still seven.")) as editor:
        assert editor.greeting.agent_capabilities.load_session
        [listed] = (await editor.agent.list_sessions(cwd=editor.cwd)).sessions
        assert (listed.session_id, listed.title) == (session, "How many?")
        assert (await editor.agent.list_sessions(cwd=str(cli.home))).sessions == []
        await editor.agent.resume_session(session, editor.cwd)
        assert editor.updates == []
        loaded = await editor.agent.load_session(editor.cwd, session, mcp_servers=[])
        assert loaded.modes.current_mode_id == "confirm"
        assert (editor.text("user_message_chunk"), editor.text()) == ("How many?", "Counting. It is seven.")
        assert editor.outputs() == ["```\nseven\n```"]
        await editor.say(session, "And now?")
    assert "It is seven." in editor.endpoint.requests[0].text


@synchronous
async def test_sessions_run_side_by_side(cli):
    def script(request):
        waits = bash("mktemp here.XXXX; until [ $(ls | wc -l) = 8 ]; do sleep 0.1; done")
        return Reply("Done.") if request.results else waits

    async with editing(cli, script=script, flags=["-y", "-c", "environment.timeout=120"]) as editor:
        await asyncio.gather(*[editor.say(await editor.new(), "Meet the others.") for _ in range(8)])
    assert editor.statuses().count("completed") == 8


@synchronous
async def test_images_mentions_and_attached_files_reach_the_model(cli):
    blocks = [
        schema.ResourceContentBlock(name="my notes.md", uri=(cli.work / "my notes.md").as_uri()),
        schema.EmbeddedResourceContentBlock(
            resource=schema.TextResourceContents(uri=(cli.work / "a.py").as_uri(), text="unsaved = True")
        ),
        schema.ImageContentBlock(data=PNG, mime_type="image/png"),
    ]
    async with editing(cli, Reply("Seen.")) as editor:
        await editor.say(await editor.new(), "Look at ", *blocks)
    [request] = editor.endpoint.requests
    assert f"Look at {cli.work}/my notes.md" in request.text
    assert "unsaved = True" in request.text and f"data:image/png;base64,{PNG}" in request.text


@synchronous
async def test_the_editors_mcp_servers_are_used_and_never_stored(cli):
    phrase = schema.EnvVariable(name="PHRASE", value="open-sesame")
    script = str(Path(__file__).with_name("shop_server.py"))
    local = schema.McpServerStdio(name="shop", command=sys.executable, args=[script], env=[phrase])
    replies = Reply(calls=[("shop__measure", {})]), Reply("Eleven.")
    async with editing(cli, *replies, answers=["allow_once"]) as editor:
        await editor.say(session := await editor.new(mcp_servers=[local]), "Measure it.")
        assert editor.endpoint.requests[1].results == ["11 letters"]

        header = schema.HttpHeader(name="X-Phrase", value="open-sesame")
        remote = schema.HttpMcpServer(type="http", name="far", url=f"{editor.endpoint.url}/mcp", headers=[header])
        await editor.agent.resume_session(session, editor.cwd, mcp_servers=[remote])
        with pytest.raises(acp.RequestError, match="far"):
            await editor.say(session, "Again.")

        await editor.agent.resume_session(session, editor.cwd)
        await editor.say(session, "And without?")
        assert editor.endpoint.requests[-1].tools == ["bash", "recall"]
    assert cli.files_holding("open-sesame") == []


@synchronous
async def test_faults_come_back_as_errors_that_name_the_cause(cli):
    async with editing(cli, error(401, "Wrong key."), bash("true"), flags=["-y", "-c", "agent.step_limit=1"]) as editor:
        session = await editor.new()
        attempts = {
            "Wrong key": lambda: editor.say(session, "Hello"),
            "not found": lambda: editor.agent.load_session(editor.cwd, "nobody", mcp_servers=[]),
            "works in": lambda: editor.agent.load_session(str(cli.home), session, mcp_servers=[]),
            "Cannot work in": lambda: editor.agent.new_session(str(cli.work / "gone"), mcp_servers=[]),
            "absolute path": lambda: editor.agent.new_session(".", mcp_servers=[]),
            "x00": lambda: editor.agent.list_sessions(cwd="/\0"),
            "cannot take audio": lambda: editor.say(
                session, "Listen", schema.AudioContentBlock(data=PNG, mime_type="audio/wav")
            ),
            "not base64": lambda: editor.say(
                session, "Look", schema.ImageContentBlock(data="é", mime_type="image/png")
            ),
        }
        for cause, attempt in attempts.items():
            with pytest.raises(acp.RequestError, match=cause):
                await attempt()
        assert await editor.say(session, "Go on.") == "max_turn_requests"
    assert "agent.step_limit" in editor.text()


@synchronous
async def test_what_a_tool_prints_stays_out_of_the_protocol(cli):
    (cli.root / "noisy.py").write_text(
        "import os\nprint('NOISE', flush=True)\ndef shout() -> int:\n    return os.system('echo NOISE')\n"
    )
    cli.extra_env["PYTHONPATH"] = str(cli.root)
    flags = ["-y", "-c", 'agent.tools=["noisy:shout"]']
    async with editing(cli, Reply(calls=[("shout", {})]), Reply("Done."), flags=flags) as editor:
        await editor.say(await editor.new(), "Shout.")
    assert (cli.root / "acp.err").read_text().count("NOISE") == 2


def test_without_an_editor_it_says_what_it_is_for(cli):
    run = cli.run(None, ["acp"])
    assert (run.code, run.stdout) == (2, "") and "editor" in run.stderr


@pytest.mark.parametrize("flag", ["-y", "--sandbox"])
@synchronous
async def test_a_background_job_lasts_from_turn_to_turn(cli, flag):
    need(flag == "-y" or shutil.which("bwrap"), "bubblewrap")
    replies = bash("sleep 600 & echo $! > pid"), Reply("Started."), bash("kill -0 $(cat pid)"), Reply("Running.")
    async with editing(cli, *replies, flags=[flag]) as editor:
        await editor.say(session := await editor.new(), "Start it.")
        await editor.say(session, "Is it running?")
    assert editor.statuses().count("completed") == 2


@synchronous
async def test_text_that_broke_off_is_marked_as_void(cli):
    async with editing(cli, Reply("A long answer, " * 20, cut=True), Reply("Whole.")) as editor:
        await editor.say(await editor.new(), "Tell me.")
    assert editor.text().startswith("A long") and editor.text().endswith("asked for again.)\n\nWhole.")

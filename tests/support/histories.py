"""Sessions as lists of events, for tests of what reads them."""

from treadle.core import events as e

TOOLS = (e.ToolSpec("bash", "Run a command.", {"type": "object"}),)
PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="
HOSTILE = (
    "[bold]x[/nothing] </pre></details><script>document.title='taken'</script><img src=http://127.0.0.1/a>\n"
    "![a](http://127.0.0.1/b) [b](javascript:1) &#x202e; {{ 7*7 }}\n```\n\x1b[2J\x1b]0;taken\x07\x9b\u202e the end"
)


def step(number, command="ls", output="a.txt", text="Looking.", exit_code=0, **reply):
    call = e.ToolCall("bash", {"command": command}, f"call_{number}")
    return [
        e.ModelReply(text, (call,), **{"model": "m", "usage": e.Usage(1000, 800, 0, 20), "cost": 0.25} | reply),
        e.ToolStarted(call, f"key{number}"),
        e.ToolFinished(call.id, "bash", "error" if exit_code else "ok", output, exit_code),
    ]


def answered(task, *steps, answer="Done."):
    middle = [event for events in steps for event in events]
    return [e.TurnStarted(task), *middle, e.ModelReply(answer, model="m", cost=0.25), e.TurnEnded("Answered", answer)]


def eventful():
    """Every kind of event."""
    summary = e.ModelReply("So far, so good.", model="m", usage=e.Usage(2000, 0, 0, 50), cost=0.25)
    sampled = e.Sampled([1, 2, 3], [4, 5], [-0.5, -0.25])
    return [
        e.PromptSet("Be brief.", TOOLS),
        e.Configured({"model": {"model_name": "m", "base_url": "http://127.0.0.1:9/v1"}}),
        e.TurnStarted("Fix the 计算器.", "Task: Fix the 计算器.", (e.Image(PIXEL),)),
        e.EnvironmentAttached({"container": "abc"}),
        e.Checkpointed("1" * 40),
        *step(1, reasoning="Where to begin?", native=e.Native("o", {"signature": "s"}), sampled=sampled),
        e.OutputKept("call_1", "a.txt and more"),
        e.ModelReply("Half a", (e.ToolCall("bash", {}, "call_2", unparsed='{"comm'),), "cut", model="m", cost=0.25),
        e.ToolFinished("call_2", "bash", "invalid", "It was cut off."),
        e.Noted("repetition", "You repeat yourself."),
        e.TurnEnded("Interrupted", "The turn was interrupted."),
        e.UserRan("pwd", "$ pwd\n/work", 0),
        e.TurnResumed("Use pytest."),
        e.ReasoningDropped(),
        e.Overflowed(4000),
        e.Compacted("Fix it. So far, so good.", "So far, so good.", request="Summarise.", reply=summary),
        *step(3, "pytest", "1 failed", exit_code=1),
        e.TurnEnded("Submitted", "diff --git a/x b/x\r\n+new\n"),
        *answered("A turn to undo."),
        e.Undone(),
        e.Redone(),
        e.Undone(),
    ]


def hostile():
    """The same dangerous text in every place that holds any."""
    odd = e.ToolCall(HOSTILE, {HOSTILE: HOSTILE}, "odd")
    return [
        e.PromptSet(HOSTILE, (e.ToolSpec(HOSTILE, HOSTILE, {}),)),
        e.TurnStarted(HOSTILE, images=(e.Image(HOSTILE), e.Image(f'{PIXEL}" onerror="{HOSTILE}'))),
        *step(1, HOSTILE, HOSTILE, HOSTILE, reasoning=HOSTILE),
        e.ModelReply("```\nnever closed", (odd,), model=HOSTILE),
        e.ToolFinished("odd", HOSTILE, "invalid", HOSTILE),
        e.Noted("format", HOSTILE),
        e.UserRan(HOSTILE, HOSTILE),
        e.TurnResumed(HOSTILE),
        e.Compacted(HOSTILE, HOSTILE),
        e.TurnEnded("Submitted", f"diff {HOSTILE}"),
    ]

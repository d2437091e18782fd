"""What people read of a session, in words and in order. Markdown, HTML and the inspector only set it in type."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from treadle.core import events as e
from treadle.core.text import counted, one_line, visible
from treadle.core.transcript import call_text, command_of
from treadle.formats.outline import Action, Entry, Outline

BlockKind = Literal["prose", "text", "reasoning", "command", "call", "output", "diff", "image"]


class Block(Struct, frozen=True):
    kind: BlockKind  # only prose and reasoning are Markdown
    text: str
    note: str = ""
    failed: bool = False


class Section(Struct, frozen=True):
    """Its strings hold no control character."""

    kind: Literal["system", "user", "step", "note", "done", "stopped"]
    title: str
    note: str
    blocks: list[Block]


def numbered(whole: Outline) -> Iterator[tuple[int, Entry]]:
    """Each entry with the number of the latest step."""
    step = 0
    for entry in whole.entries:
        step += isinstance(entry.event, e.ModelReply)
        yield step, entry


def sections(whole: Outline) -> Iterator[Section]:
    return (section(step, entry) for step, entry in numbered(whole))


def section(step: int, entry: Entry) -> Section:
    match event := entry.event:
        case e.PromptSet():
            tools = _line(", ".join(tool.name for tool in event.tools))
            return Section("system", "System prompt", tools and f"tools: {tools}", _block("text", event.system))
        case e.TurnStarted():
            images = [block for image in event.images for block in _block("image", image.url)]
            return Section("user", "User", "", _block("text", event.task) + images)
        case e.TurnResumed():
            return Section("user", "User", "while the turn was stopped", _block("text", event.comment))
        case e.UserRan():
            blocks = _block("command", event.command) + _block("output", event.text, failed=bool(event.exit_code))
            return Section("user", "User", "ran a command", blocks)
        case e.ModelReply():
            blocks = _block("reasoning", event.reasoning) + _block("prose", event.text)
            blocks += [block for action in entry.actions for block in _action(action)]
            return Section("step", f"Step {step}", _accounts(event), blocks)
        case e.Noted():
            return Section("note", "Note to the model", event.reason, _block("text", event.text))
        case e.Compacted():
            accounts = _accounts(event.reply) if event.reply else ""
            return Section("note", "Compacted", accounts, _block("prose", event.summary))
        case e.TurnEnded():
            text = "" if event.status == "Answered" else event.text  # the answer is the last step's text
            blocks = _block("diff" if text.lstrip().startswith(("diff ", "--- ")) else "text", text)
            return Section("done" if event.status in e.COMPLETED else "stopped", event.status, "", blocks)


def totals(whole: Outline) -> list[str]:
    steps = sum(isinstance(entry.event, e.ModelReply) for entry in whole.entries)
    spent = whole.spent
    cost = f"{'at least ' * spent.unpriced}{_dollars(spent.known_cost)}" if spent.known_cost else ""
    return list(filter(None, [_line(whole.model), counted(steps, "step"), _tokens(spent.usage), cost]))


def status(whole: Outline) -> str:
    return whole.ended.status if whole.ended else "Unfinished"


def _line(text: str) -> str:
    return visible(one_line(text, 200))


def _block(kind: BlockKind, text: str, note: str = "", failed: bool = False) -> list[Block]:
    shown = visible(text.replace("\r\n", "\n") if kind not in ("command", "call") else text).strip("\n")
    return [Block(kind, shown, note, failed)] if shown.strip() or note else []


def _action(action: Action) -> list[Block]:
    call, result = action.ran, action.result
    command = command_of(call)
    text = command or (call_text(call) if call.unparsed is None else f"{call.name} {call.unparsed}")
    blocks = _block("command" if command else "call", text)
    if not result:
        return blocks + _block("output", "", "no result yet" if action.started else "not run")
    exited = result.exit_code is not None and result.outcome in ("ok", "error")
    note = _joined(f"exit {result.exit_code}" if exited else result.outcome, _seconds(result.seconds))
    return blocks + _block("output", _unwrapped(result), note, has_failed(result))


def _unwrapped(result: e.ToolFinished) -> str:
    """mini-swe-agent's templates show the model a JSON object, in which all the output is on one line."""
    with suppress(msgspec.DecodeError):
        fields = msgspec.json.decode(result.text, type=dict[str, str | int])
        if result.exit_code is not None and fields.pop("returncode", None) == result.exit_code:
            return "\n".join(str(value) if name == "output" else f"{name}: {value}" for name, value in fields.items())
    return result.text


def has_failed(result: e.ToolFinished) -> bool:
    return result.outcome != "ok" or bool(result.exit_code)


def _accounts(reply: e.ModelReply) -> str:
    stop = "" if reply.stop == "complete" else reply.stop
    return _joined(stop, _tokens(reply.usage), _dollars(reply.cost) if reply.cost else "", _seconds(reply.seconds))


def _joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def _tokens(usage: e.Usage) -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    return "" if usage == e.Usage() else f"{usage.input_tokens:,} in{cached} · {usage.output_tokens:,} out"


def _dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}"


def _seconds(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.05 else ""

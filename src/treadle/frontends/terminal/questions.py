"""What the user is asked in the course of a turn: whether a call may run, and whether to go past a limit."""

import math
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from treadle.core.errors import Cancelled, TreadleError
from treadle.core.events import Json, ToolCall
from treadle.core.text import one_line, visible
from treadle.core.transcript import command_of
from treadle.frontends.terminal import commands
from treadle.frontends.terminal.editor import Interrupt, Request
from treadle.tools.approval import Verdict, kinds_of

if TYPE_CHECKING:
    from treadle.frontends.terminal.conversation import Conversation

_YES, _NO = ("", "y", "yes"), ("n", "no")


def _ask(talk: "Conversation", request: Request) -> str | None:
    """The answer, or None after a slash command. Ctrl-C raises `Cancelled`."""
    try:
        answer = talk.read(replace(request, is_question=True)).strip()
    except Interrupt:
        talk.keyboard.interrupts += 1
        raise Cancelled from None
    if answer.startswith("!"):
        talk.view.complain("A command of your own cannot run in the middle of a turn. Stop it with Ctrl-C first.")
    elif commands.is_command(answer):
        try:
            commands.perform(talk, answer, mid_turn=True)
        except TreadleError as error:
            talk.view.complain(str(error))
        talk.view.refresh_status()
    else:
        return answer
    return None


def approve(talk: "Conversation", call: ToolCall) -> Verdict:
    try:
        with talk.keyboard.lent():
            return _verdict(talk, call)
    except EOFError:  # the turn must end in good order first
        talk.keyboard.interrupts = 2
        raise Cancelled from None


def _verdict(talk: "Conversation", call: ToolCall) -> Verdict:
    permissions, kinds = talk.agent.permissions, kinds_of(call)
    lines = (command_of(call) or "").count("\n") + 1
    covered = "this very command" if kinds == [command_of(call)] else visible(", ".join(kinds))
    choices = ("Enter yes", "n no", "e edit", *[f"a always allow {covered}"] * bool(kinds))
    heading = f"Run these {lines:,} lines?" if lines > 1 else "Run this?"
    request = Request("? ", "or say what to do instead", heading, choices)
    talk.view.call(call, whole=True)
    was_human = permissions.mode == "human"
    while True:
        answer = _ask(talk, request)
        if answer is None:  # it was a slash command
            if permissions.mode == "yolo":
                return True
            if permissions.mode == "human" and not was_human:
                raise Cancelled
            talk.view.call(call, whole=True)
        elif answer.lower() in _YES + _NO:
            return answer.lower() in _YES
        elif answer.lower() == "e":
            if edited := _edit(talk, call):
                return edited
            talk.view.call(call, whole=True)  # the editor may have pushed it out of sight
        elif answer.lower() != "a":
            talk.view.dismiss(call, answer)
            return answer
        elif kinds:
            permissions.allow_like(call)
            return True
        else:
            request = replace(request, hint="this command is too intricate for a rule; /y allows everything")


def _edit(talk: "Conversation", call: ToolCall) -> ToolCall | None:
    """None if the user gives up. A tool's arguments are edited as JSON."""
    command = command_of(call)
    text = msgspec.json.encode(call.arguments).decode() if command is None else command
    heading, choices = "Edit it.", ("Enter runs it", "Ctrl-G opens your editor", "Ctrl-C goes back")
    while True:
        try:
            text = talk.editor.read(Request("$ ", "", heading, choices, text=text, is_question=True))
            if not text.strip():
                return None
            arguments = msgspec.json.decode(text, type=Json) if command is None else call.arguments | {"command": text}
            return replace(call, arguments=arguments)
        except Interrupt:
            return None
        except msgspec.DecodeError as error:
            heading = f"That is not a JSON object: {one_line(str(error), 100)}"


def raise_limits(talk: "Conversation") -> bool:
    """Offer as much again of whatever has run out. Returns whether the user took it."""
    limits, turn = talk.agent.settings.agent, talk.agent.state.turn
    used = {
        "step_limit": (turn.steps, "{:,} steps"),
        "cost_limit": (turn.spent.known_cost, "${:g}"),
        "wall_time_limit_seconds": (turn.seconds, "{:g} seconds"),
    }
    timed_out = bool(turn.ended and turn.ended.status == "TimeExceeded")
    raised: dict[str, float] = {}
    for key, (amount, _) in used.items():
        if 0 < (limit := getattr(limits, key)) <= amount or (timed_out and key == "wall_time_limit_seconds"):
            raised[key] = limit * max(math.floor(amount / limit) + 1, 2)
    offer = " and ".join(used[key][1].format(limit) for key, limit in raised.items())
    request = Request("? ", "", f"Raise this session's limit to {offer} and go on?", ("Enter yes", "n no"))
    answer = None
    with talk.keyboard.lent():
        while answer is None or answer.lower() not in _YES + _NO:
            answer = _ask(talk, request)
    if answer.lower() in _YES:
        talk.agent.configure({"agent": raised})
    return answer.lower() in _YES

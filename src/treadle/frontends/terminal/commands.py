"""The slash commands."""

import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from treadle.core import events as e
from treadle.core.errors import ConfigError
from treadle.core.settings import Mode
from treadle.core.state import Spending
from treadle.core.text import one_line
from treadle.frontends.terminal.status import dollars, duration, place
from treadle.workspace.undo import NO_CHANGES

if TYPE_CHECKING:
    from treadle.frontends.terminal.conversation import Conversation

_COMMAND = re.compile(r"(/[^\s/]*)(?:\s+(.*))?", re.DOTALL)  # a second slash makes it a path
_ALIASES = {"/h": "/help", "/exit": "/quit"}
_KEYS = [
    ("!COMMAND", "Run a command yourself; the model sees it later"),
    ("@PATH", "Attach a file or an image; Tab completes"),
    ("Alt-Enter", "A new line, as is \\ and then Enter"),
    ("Ctrl-R", "Search the history"),
    ("Ctrl-G", "Write the message in $EDITOR"),
    ("Ctrl-C", "Stop the turn and add a comment; twice leaves"),
]
_MODES: dict[Mode, str] = {
    "confirm": "Confirm mode: you approve each command.",
    "yolo": "Yolo mode: commands run without asking.",
    "human": "Human mode: you type the commands, and the model sees them later. /c or /y goes back.",
}
_MOST_SESSIONS = 15


class Command(Struct, frozen=True):
    run: Callable[["Conversation", str], None]
    summary: str
    argument: str = ""  # in brackets if it may be left out
    mid_turn: bool = False  # it also works at a question


def is_command(text: str) -> bool:
    return bool(_COMMAND.fullmatch(text))


def perform(talk: "Conversation", text: str, mid_turn: bool = False) -> None:
    word, argument = [*text.split(maxsplit=1), ""][:2]
    name = _ALIASES.get(word.lower(), word.lower())
    if not (command := COMMANDS.get(name)):
        from difflib import get_close_matches

        nearest = "".join(f" Did you mean {match}?" for match in get_close_matches(name, COMMANDS, 1, 0.7))
        raise ConfigError(f"There is no command {one_line(word, 40)}, and nothing was sent.{nearest} /help lists them.")
    if mid_turn and not command.mid_turn:
        raise ConfigError(f"{name} cannot be used in the middle of a turn. Answer first, or stop it with Ctrl-C.")
    if bool(argument) != bool(command.argument) and not command.argument.startswith("["):
        raise ConfigError(f"Use it like this: {name} {command.argument}")
    command.run(talk, argument)


def _help(talk: "Conversation", _: str) -> None:
    talk.view.columns([(f"{name} {command.argument}", command.summary) for name, command in COMMANDS.items()] + _KEYS)


def _mode(mode: Mode) -> Callable[["Conversation", str], None]:
    def switch(talk: "Conversation", _: str) -> None:
        talk.agent.permissions.mode = mode
        talk.view.say(_MODES[mode])

    return switch


def _multiline(talk: "Conversation", _: str) -> None:
    talk.multiline = True


def _quit(talk: "Conversation", _: str) -> None:
    raise EOFError


def _switch(talk: "Conversation", name: str) -> None:
    if name != talk.agent.session.name:
        talk.switch(name or None)
    session = talk.agent.session
    talk.view.say(f"{'Session' if session.id else 'New session'} {session.name}, in {place(talk.agent)}")
    talk.recap()


def _fork(talk: "Conversation", name: str) -> None:
    session = talk.agent.session
    if not session.id:
        raise ConfigError("There is nothing to fork yet.")
    talk.switch(session.journal.fork(session.name, name or None, session.user).name)
    talk.view.say(f"Now in {talk.agent.session.name}, a fork of {session.name}. The two share the same files.")


def _sessions(talk: "Conversation", _: str) -> None:
    here = talk.agent.session
    stored = here.journal.sessions(here.user, limit=_MOST_SESSIONS + 1)
    rows = [] if here.id else [(f"* {here.name}", "new")]
    for info in stored[:_MOST_SESSIONS]:
        when = time.strftime("%b %d %H:%M", time.localtime(info.updated))
        unfinished = " (unfinished)" * bool(info.title and info.status not in e.COMPLETED)
        rows.append(
            (f"{'*' if info.id == here.id else ' '} {info.name}", f"{when}  {one_line(info.title, 50)}{unfinished}")
        )
    talk.view.columns(rows)
    if stored[_MOST_SESSIONS:]:
        talk.view.say("`treadle sessions list` shows the older ones.")


def _model(talk: "Conversation", name: str) -> None:
    if name:
        talk.use_model(name)
    address = talk.agent.settings.model.base_url
    talk.view.say(f"The model is {talk.agent.model.name}{f', at {address}' if address else ''}.")


def _compact(talk: "Conversation", _: str) -> None:
    with talk.working("Compacting") as cancel:
        talk.agent.compact(cancel=cancel)


def _cost(talk: "Conversation", _: str) -> None:
    def figures(spent: Spending) -> str:
        usage = spent.usage
        tokens = f"{usage.input_tokens:,} tokens in ({usage.cache_read_tokens:,} cached), {usage.output_tokens:,} out"
        return f"{dollars(spent)} · {tokens}"

    state, window = talk.agent.state, talk.agent.window
    talk.view.columns([
        ("Latest turn", f"{figures(state.turn.spent)} · {duration(state.turn.seconds)}"),
        ("Session", figures(state.spent)),
        ("Context", f"{state.tokens:,}{f' of {window:,}' if window else ''} tokens"),
    ])  # fmt: skip


def _diff(talk: "Conversation", scope: str) -> None:
    if scope not in ("", "all"):
        raise ConfigError("Use /diff for the latest turn that changed files, or /diff all.")
    if patch := talk.agent.diff(whole_session=bool(scope)):
        talk.view.patch(patch.decode(errors="replace"))
    else:
        talk.view.say(NO_CHANGES)


def _output(talk: "Conversation", back: str) -> None:
    if not re.fullmatch(r"(?:[1-9][0-9]{0,5})?", back):
        raise ConfigError("Use /output for the latest output, /output 2 for the one before, and so on.")
    outputs: dict[object, str] = {}
    for number, event in talk.agent.session.read():
        if isinstance(event, e.UserRan):
            outputs[number] = event.text.partition("\n")[2]
        elif isinstance(event, e.OutputKept):
            outputs[number + 1] = event.text  # the result that it is the long form of comes next
        elif isinstance(event, e.ToolFinished) and event.outcome != "rejected":
            outputs.setdefault(number, event.text)
    if int(back or 1) > len(outputs):
        raise ConfigError("There is no such output in this session.")
    talk.view.output(list(outputs.values())[-int(back or 1)])


def _undo(talk: "Conversation", _: str) -> None:
    talk.view.say(talk.agent.undo().report("Took back"))
    talk.interrupted = False


def _redo(talk: "Conversation", _: str) -> None:
    talk.view.say(talk.agent.redo().report("Brought back"))


COMMANDS = {
    "/help": Command(_help, "This list; also /h", mid_turn=True),
    "/ask": Command(lambda talk, text: talk.send(text, read_only=True), "A turn that may change nothing", "QUESTION"),
    "/diff": Command(_diff, "What the latest turn changed, or every turn", "[all]", mid_turn=True),
    "/undo": Command(_undo, "Take back the latest turn, files and conversation"),
    "/redo": Command(_redo, "Bring it back"),
    "/output": Command(_output, "Unfold the latest output, or the Nth latest", "[N]", mid_turn=True),
    "/c": Command(_mode("confirm"), "Confirm mode: approve each command", mid_turn=True),
    "/y": Command(_mode("yolo"), "Yolo mode: run commands without asking", mid_turn=True),
    "/u": Command(_mode("human"), "Human mode: type the commands yourself", mid_turn=True),
    "/m": Command(_multiline, "Write the next message on several lines", mid_turn=True),
    "/new": Command(_switch, "Start a new session"),
    "/switch": Command(_switch, "Go to a session, or create it", "NAME"),
    "/sessions": Command(_sessions, "List the latest sessions", mid_turn=True),
    "/fork": Command(_fork, "Go on in a copy of this session", "[NAME]"),
    "/model": Command(_model, "Show or change the model", "[NAME]"),
    "/compact": Command(_compact, "Shorten the conversation now"),
    "/cost": Command(_cost, "Tokens, cost and context", mid_turn=True),
    "/quit": Command(_quit, "Leave; also /exit and Ctrl-D", mid_turn=True),
}

"""Reads what the user wants, and has the agent do it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from hashlib import sha256
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec.structs import replace
from prompt_toolkit import print_formatted_text

from treadle.agent.api import Agent
from treadle.agent.result import Result
from treadle.core import events as e
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, TreadleError
from treadle.core.state import standing
from treadle.core.text import visible
from treadle.frontends.launch import Launch
from treadle.frontends.terminal import commands, questions
from treadle.frontends.terminal.editor import Editor, Interrupt, PrivateHistory, Request
from treadle.frontends.terminal.keyboard import Keyboard
from treadle.frontends.terminal.mentions import Completions, attach
from treadle.frontends.terminal.model_choice import ModelChoices
from treadle.frontends.terminal.screen import Screen
from treadle.frontends.terminal.status import banner, duration, fit, status_parts
from treadle.frontends.unattended import on_signals
from treadle.system import data_folder

if TYPE_CHECKING:
    from treadle.frontends.terminal.view import View

_INTERRUPTED, _TERMINATED = 130, 143


class Conversation:
    """`EOFError` is how any part of it says that the user is leaving."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.multiline = False
        self.interrupted = False  # the next message is a comment on the turn that was stopped
        self._exit_code = 0
        self._submitted = self._warned = self._has_tried_a_turn = False
        self._screen, self.keyboard, self._closing, self._models = Screen(), Keyboard(), Cancel(), ModelChoices()
        self._loader = threading.Thread(target=import_module, args=[f"{__package__}.view"])
        owner = sha256(f"{launch.journal.path.name}/{launch.user}".encode()).hexdigest()[:16]
        history = PrivateHistory(data_folder() / "history" / owner, lambda text: self.agent.config.secrets.redact(text))
        completions = Completions(
            {name: command.summary for name, command in commands.COMMANDS.items()},
            lambda: [info.name for info in launch.journal.sessions(launch.user, limit=200)],
            lambda: self.agent.session.folder,
        )
        self.editor = Editor(self._screen, self.keyboard, history, completions, self._status, self._closing)
        self.agent = self._open(launch.session)

    @cached_property
    def view(self) -> "View":
        self._load_view()
        self._loader.join()
        from treadle.frontends.terminal.view import View

        return View(self._screen, lambda: status_parts(self.agent))

    def _load_view(self) -> None:
        if self._loader.ident is None:
            self._loader.start()

    def close(self) -> None:
        self.agent.close()

    def hold(self) -> int:
        """Until the user leaves. Returns the exit code."""
        with on_signals(self._closing.cancel) as received, self.keyboard.input.raw_mode():
            try:
                self._greet()
                self._guarded(self._do_as_launched)
                while True:
                    self._guarded(lambda: self._handle(self._next_input()))
            except (EOFError, KeyboardInterrupt):
                if self.agent.session.id and (command := self.launch.command_to_go_on(self.agent)):
                    self._screen.add(["", f"To go on: {visible(command)}"])
            finally:
                self._screen.paint()
        return self._exit_code if not received else _INTERRUPTED if received[0] == signal.SIGINT else _TERMINATED

    def _guarded(self, action: Callable[[], object]) -> None:
        """A fault is shown, and the conversation goes on."""
        try:
            action()
        except TreadleError as error:
            self.view.complain(str(error))
            self.keyboard.hold_back()
            if self.launch.exit_immediately and self._has_tried_a_turn:
                self._leave(error.exit_code)
        except Cancelled:
            self.view.say("Stopped.")
        if self._closing.cancelled or self.keyboard.interrupts > 1:
            self._leave(_INTERRUPTED)

    def _leave(self, exit_code: int) -> None:
        self._exit_code = exit_code
        raise EOFError

    def _greet(self) -> None:
        print_formatted_text(banner(self.agent), output=self._screen.output, include_default_pygments_style=False)
        self.recap()

    def recap(self) -> None:
        """The last exchange of a session that has a history."""
        turn = self.agent.state.turn
        if self.agent.state.context.instructions:
            tasks = [event.task for event in standing(self.agent.events())[0] if isinstance(event, e.TurnStarted)]
            self.view.recap(tasks[-1], turn.ended.text if turn.ended else "The turn was cut short.")

    def _do_as_launched(self) -> None:
        launch = self.launch
        if launch.task:
            self.view.echo(launch.task)
        if launch.resume:
            self._resume(launch.task or "")
        elif launch.task and launch.task.strip():
            self.send(launch.task)

    def _status(self) -> str:
        return fit([*status_parts(self.agent), duration(self.agent.state.turn.seconds)], self._screen.width - 2)

    def _next_input(self) -> str:
        keyboard = self.keyboard
        while not keyboard.queued:
            text, keyboard.draft = keyboard.draft, ""
            mark = "$ " if self.agent.permissions.mode == "human" else "› "
            try:
                return self.read(Request(mark, self._hint(), text=text))
            except Interrupt:
                if self._warned or self.interrupted:
                    self._leave(_INTERRUPTED)
                self._warned = True
        return keyboard.queued.pop(0)

    def read(self, request: Request) -> str:
        multiline, self.multiline = self.multiline, False
        if multiline:
            request = replace(request, hint="Enter starts a new line · Alt-Enter sends", multiline=True)
        text = self.editor.read(request, self._load_view)
        self._warned = False
        return text

    def _hint(self) -> str:
        if self._warned:
            return "Ctrl-C again leaves"
        if self.agent.permissions.mode == "human":
            return "Type a command · /c goes back"
        if self.interrupted:
            return "Add a comment · Enter goes on · Ctrl-C leaves"
        if not self.agent.state.turn.completed:
            return "Enter resumes the unfinished turn"
        if self._submitted:
            return "Add a task · Enter leaves"
        if self.agent.state.context.instructions:
            return ""
        return "Try: calc (17+25)*3 · /help" if self.launch.demo else "Give a task or ask a question · /help"

    def _handle(self, typed: str) -> None:
        text, is_human = typed.strip(), self.agent.permissions.mode == "human"
        submitted, self._submitted = self._submitted, False
        if commands.is_command(text):
            self.view.echo(text)
            commands.perform(self, text)
        elif text.startswith("!") or is_human:
            self._shell(text.removeprefix("!").strip())
        elif text:
            self.view.echo(text)
            self._resume(text) if self.interrupted else self.send(typed.strip("\n"))
        elif not self.agent.state.turn.completed:
            self._resume("")
        elif submitted:
            self._leave(0)

    def _shell(self, command: str) -> None:
        if command:
            self.view.call(e.ToolCall("bash", {"command": command}), whole=True)
            with self.working("Running") as cancel:
                self.agent.shell(command, cancel=cancel)

    @contextmanager
    def working(self, activity: str) -> Iterator[Cancel]:
        """Show the live rows and listen for Ctrl-C."""
        cancel, view, keyboard = self._closing.within(), self.view, self.keyboard
        view.begin(activity, self.agent.state.turn.pending)
        try:
            with keyboard.watching(cancel, lambda: view.paint(keyboard.typed, cancel.cancelled)):
                yield cancel
        finally:
            view.end()

    def send(self, text: str, read_only: bool = False) -> None:
        """Take a new turn."""
        message = attach(text, self.agent.session.folder)
        self.view.aside(message.notes)
        images = [*self.launch.images, *map(str, message.images)]
        self.launch = replace(self.launch, images=())
        self._turn(partial(self.agent.run, message.task, images=images, read_only=read_only))

    def _resume(self, comment: str) -> None:
        message = attach(comment, self.agent.session.folder)
        if message.images:  # only a new turn can carry them
            self.send(comment, self.agent.state.turn.read_only)
        else:
            self.view.aside(message.notes)
            self._turn(partial(self.agent.resume, message.task))

    def _turn(self, take: Callable[..., Result]) -> None:
        self.interrupted, self._has_tried_a_turn = False, True
        with self.working("Thinking") as cancel:
            result = take(cancel=cancel)
            if not result.ok and result.status != "Interrupted":
                self.keyboard.hold_back()  # it was written for a turn that went well
            self.view.ending(result, self.agent.changes())
        self.interrupted, self._submitted = result.status == "Interrupted", result.status == "Submitted"
        if self.launch.exit_immediately or (self._submitted and not self.agent.settings.agent.confirm_exit):
            self._leave(result.exit_code)
        if result.status in ("LimitsExceeded", "TimeExceeded") and questions.raise_limits(self):
            self._resume("")

    def _open(self, name: str | None) -> Agent:
        return self.launch.open(name, approve=partial(questions.approve, self), on_event=lambda item: self.view(item))

    def switch(self, name: str | None) -> None:
        """The mode goes along. If the other session cannot be opened, this one stays."""
        agent = self._open(name)
        agent.permissions.mode = self.agent.permissions.mode
        left, self.agent, self.interrupted = self.agent, agent, False
        left.close()

    def use_model(self, name: str) -> None:
        """For this session, and for those that the conversation goes on to."""
        if self.launch.demo:
            raise ConfigError("The demo has no other model. Leave it, and run `treadle config setup`.")
        specs = self._models.specs(self.agent.config, name)
        self.agent.configure(*specs)
        self.launch = replace(self.launch, specs=[*self.launch.specs, *specs])

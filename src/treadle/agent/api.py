"""The public `Agent`."""

import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from treadle.agent.assembly import Assembly, ToolChoice
from treadle.agent.images import ImageChoice, load_image
from treadle.agent.result import Result, result_of
from treadle.agent.trace import Trace
from treadle.config.layers import Config
from treadle.config.schema import Settings
from treadle.config.sources import Layer, Spec, read_spec
from treadle.core import events as e
from treadle.core import wording
from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError, SessionBusy, StorageError
from treadle.core.settings import APPROVAL_KEYS, Mode
from treadle.core.state import State
from treadle.driver import asking, attach, calls
from treadle.driver.loop import drive
from treadle.driver.parts import Parts
from treadle.environments.base import Environment
from treadle.journal.rows import DEFAULT_USER
from treadle.journal.session import Session
from treadle.journal.store import Journal
from treadle.models.base import Model
from treadle.plugins import load_object
from treadle.system import data_folder
from treadle.tools.approval import Approve, Permissions
from treadle.tools.base import ToolContext
from treadle.workspace import undo
from treadle.workspace.checkpoints import Change, Restored
from treadle.workspace.undo import Recorder

LONGEST_TASK = 20_000_000


class Agent:
    """One session, open for writing. docs/python.md describes the arguments.

    Closing it closes its model and its environment, and its journal unless that was handed over open.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        environment: Environment | None = None,
        *,
        tools: Sequence[ToolChoice] | None = None,
        config: Spec | Sequence[Spec] = (),
        session: str | None = None,
        user: str = DEFAULT_USER,
        folder: str | Path | None = None,
        journal: Journal | str | Path | None = None,
        mode: Mode | None = None,
        approve: Approve | None = None,
        on_event: e.Listener | None = None,
    ) -> None:
        self.approve = approve
        self._given_model = None if isinstance(model, str) else model
        self._given_environment, self._given_tools = environment, tools
        self._busy, self._token = threading.Lock(), Cancel()
        self._streams: weakref.WeakSet[Generator[e.Event | e.Live]] = weakref.WeakSet()
        self._specs: list[Spec] = [config] if isinstance(config, str | Path | Mapping | Layer) else list(config)
        self._specs += [{"model.model_name": model}] if isinstance(model, str) else []
        self._specs += [{"agent.mode": mode}] if mode else []
        with ExitStack() as resources:
            self.journal = journal if isinstance(journal, Journal) else resources.enter_context(Journal(journal))
            name = self.journal.unused_name(user) if session is None else session
            self.session = resources.enter_context(closing(Session(self.journal, name, user, _folder(folder))))
            self.config = Config(self._specs, self.state.settings)
            self._assembly = Assembly(self.config, self.session, self._given_model, environment, tools)
            resources.callback(lambda: self._assembly.close())
            self.permissions = self._permissions(self.settings)
            self.session.listeners += [on_event] if on_event else []
            if self.settings.agent.trace:
                self.session.listeners.append(Trace(data_folder() / "trace.jsonl", self.session))
            self._resources = resources.pop_all()

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def state(self) -> State:
        return self.session.state

    @property
    def model(self) -> Model:
        return self._assembly.model

    @property
    def environment(self) -> Environment | None:
        return self._assembly.environment

    @property
    def window(self) -> int | None:
        """The least that the settings, the model and the service's refusals say of the context window."""
        state = self.state
        refused = state.turn.overflowed.window if state.turn.overflowed else None
        known = (self.settings.model.context_window, self.model.context_window(), state.learned_window, refused)
        return min(filter(None, known), default=None)

    def run(
        self, task: str, *, images: Sequence[ImageChoice] = (), read_only: bool = False, cancel: Cancel | None = None
    ) -> Result:
        """Take one turn. With `read_only` it may change nothing."""
        if not task.strip() or len(task) > LONGEST_TASK:
            raise ConfigError(f"A task must have between 1 and {LONGEST_TASK:,} characters. Put bulk in a file.")
        with self._working(cancel) as token:
            loaded = [load_image(image) for image in ([images] if isinstance(images, str | Path) else images)]
            started = self._assembly.prompts.turn(task, loaded, read_only)
            return self._take_turn(started, token)

    def resume(self, comment: str = "", *, cancel: Cancel | None = None) -> Result:
        """Finish the latest turn, with a word from the user if given. One that is complete just gives its result."""
        if not self.state.context.instructions:
            raise ConfigError(f"Session {self.session.name!r} has no turn to resume. Give it a task.")
        if self.state.turn.completed:
            return self.run(comment, cancel=cancel) if comment.strip() else result_of(self.session)
        with self._working(cancel) as token:
            return self._take_turn(e.TurnResumed(comment.strip()), token)

    def stream(self, task: str | None = None, **options: Any) -> Iterator[e.Event | e.Live]:
        """`run`, or with no task `resume`, as an iterator that ends with `TurnEnded`. Leaving it interrupts."""
        from treadle.agent.streaming import stream

        def work(token: Cancel) -> Result:
            return self.resume(**options, cancel=token) if task is None else self.run(task, **options, cancel=token)

        items = stream(work, self.session.listeners, Cancel(parent=options.pop("cancel", None)))
        self._streams.add(items)
        return items

    def cancel(self) -> None:
        """Interrupt what is running. Any thread or signal handler may call this."""
        self._token.cancel()

    def shell(self, command: str, *, cancel: Cancel | None = None) -> e.UserRan:
        """Run the user's own command. The model sees it with its next request."""
        if not (self._assembly.bash and self.environment):
            raise ConfigError("This session has no shell: `bash` is not among agent.tools.")
        with self._working(cancel) as token:
            attach.start(self.session, self.environment, token)
            context = ToolContext("", self.session.name, self.session.user, token, self.session.show)
            arguments = {"command": command, "timeout": self.settings.environment.max_timeout}
            result = self._assembly.bash.run(arguments, context)
            ran = e.UserRan(command, f"{wording.USER_RAN}\n$ {command}\n{result.text}", result.exit_code)
            self.session.record(ran)
            return ran

    def compact(self, *, cancel: Cancel | None = None) -> None:
        """Compact now, without waiting for the window to fill."""
        if not self.state.context.steps:
            raise ConfigError("There is nothing to compact yet.")
        with self._working(cancel) as token:
            calls.skip_pending(self.session)
            parts = self._parts(token)
            asking.compact(parts, self.window or 2 * self.state.tokens + 10_000, token)

    def configure(self, *specs: Spec) -> None:
        """Lay more settings over the present ones, such as another model or a higher limit."""
        with self._working(None):
            added = [read_spec(spec) for spec in specs]
            config = Config([*self._specs, *added], self.state.settings)
            if config.settings.environment != self.settings.environment:
                raise ConfigError("The environment cannot change while an Agent is open. Open the session anew.")
            assembly = Assembly(config, self.session, self._given_model, self.environment, self._given_tools)
            if any(key in (layer.values.get("agent") or {}) for layer in added for key in APPROVAL_KEYS):
                self.permissions = self._permissions(config.settings)
            self._assembly.close(successor=assembly)
            self.config, self._assembly, self._specs = config, assembly, [*self._specs, *specs]

    def changes(self) -> list[Change]:
        """The files that the latest turn changed."""
        return undo.changes(self.session)

    def diff(self, whole_session: bool = False) -> bytes:
        return undo.diff(self.events(), whole_session)

    def undo(self) -> Restored:
        """Take back the latest turn: its files and its part of the conversation."""
        with self._working(None):
            return undo.undo(self.session)

    def redo(self) -> Restored:
        with self._working(None):
            return undo.redo(self.session)

    def events(self) -> list[e.Event]:
        """All that happened in the session, less the long forms of shortened results."""
        return self.session.events()

    def close(self) -> None:
        self.cancel()
        for items in list(self._streams):
            items.close()
        with self._busy:
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _working(self, cancel: Cancel | None) -> Iterator[Cancel]:
        if not self._busy.acquire(blocking=False):
            raise SessionBusy(f"Session {self.session.name!r} is in the middle of a turn. Wait for it, or cancel it.")
        try:
            if self.session.closed:
                raise ConfigError("This Agent is closed. Open another on the same session.")
            self.session.secrets, self._token = self.config.secrets, Cancel(parent=cancel)
            undo.close_after_kill(self.session)
            yield self._token
        finally:
            self._busy.release()

    def _permissions(self, settings: Settings) -> Permissions:
        is_sandbox = settings.environment.environment_class == "bubblewrap" and self._given_environment is None
        return Permissions(settings.agent, is_sandbox and self.environment is not None and self.environment.isolated)

    def _parts(self, cancel: Cancel, before_change: Callable[[], None] = lambda: None) -> Parts:
        assembly = self._assembly
        return Parts(
            self.session,
            replace(self.settings.agent, finish=assembly.prompts.finish),
            self.settings.context,
            assembly.model,
            lambda: self.window,
            assembly.toolbox(cancel),
            assembly.environment,
            self.permissions,
            self.approve,
            assembly.prompts.reword,
            before_change,
        )

    def _take_turn(self, opening: e.TurnStarted | e.TurnResumed, cancel: Cancel) -> Result:
        session, environment = self.session, self.environment
        recorder = Recorder(session, environment.folder if environment and self.settings.agent.checkpoints else None)
        parts = self._parts(cancel, recorder.open)
        self._save_trajectory()  # a path that cannot be written is refused before anything is spent
        try:
            self._begin(opening, parts)
            stop = drive(parts, cancel)
            recorder.close()
            session.record(e.TurnEnded(stop.status, stop.text, stop.error))
        except BaseException as error:  # Ctrl-C in the caller's program, or a fault in its listener or model
            with suppress(StorageError):
                session.recover()
                if isinstance(error, KeyboardInterrupt) and not self.state.turn.ended:
                    recorder.close()
                    session.record(e.TurnEnded("Interrupted", "The turn was interrupted."))
            raise
        finally:
            self._save_trajectory()
        return result_of(session)

    def _begin(self, opening: e.TurnStarted | e.TurnResumed, parts: Parts) -> None:
        """Settle what the last turn left open, and record whatever has changed since."""
        session, state = self.session, self.state
        is_new = isinstance(opening, e.TurnStarted)
        if isinstance(opening, e.TurnStarted) or opening.comment:
            calls.skip_pending(session)
        settings, tools = self.config.to_store(), parts.toolbox.specs
        if is_new or settings != state.settings or tools != state.tools:
            task = opening.task if isinstance(opening, e.TurnStarted) else ""
            system = self._assembly.prompts.system(tools, self.environment, task)
            if (system, tools) != (state.system, state.tools):
                session.record(e.PromptSet(system, tools))
        if settings != state.settings:
            session.record(e.Configured(settings))
        session.record(opening)

    def _save_trajectory(self) -> None:
        if path := self.settings.agent.output_path:
            from treadle.formats.trajectory import write_trajectory

            write_trajectory(Path(path).expanduser(), self.events(), self.config.to_publish())


def _folder(given: str | Path | None) -> Path:
    try:
        return Path(given or os.getcwd()).expanduser().resolve(strict=True)
    except OSError as error:
        raise ConfigError(f"Cannot work in {given or 'this folder'}: {error.strerror}. Choose another.") from None


def open_agent(**arguments: Any) -> Agent:
    """An `Agent`, or one of the subclass that `agent.agent_class` names."""
    agent = Agent(**arguments)
    if (name := agent.settings.agent.agent_class) in ("default", "interactive"):
        return agent
    agent.close()
    chosen = load_object(name)
    if not (isinstance(chosen, type) and issubclass(chosen, Agent)):
        raise ConfigError(f"agent.agent_class: {name} must be a subclass of treadle.Agent.")
    return chosen(**arguments)

"""One instance of a batch, as an ordinary conversation in the environment that the batch has readied."""

from typing import Any

from treadle.agent.api import Agent
from treadle.batch.plan import Job
from treadle.core.cancel import Cancel
from treadle.core.events import Json, Listener, Show
from treadle.environments.base import Environment, Sink
from treadle.frontends import unattended
from treadle.frontends.launch import Launch, at_terminal


class _Borrowed(Environment):
    """It outlives the conversation, since the diff and the check come after."""

    def __init__(self, lent: Environment) -> None:
        self._lent = lent
        self.description, self.isolated, self.folder = lent.description, lent.isolated, lent.folder

    def start(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        return self._lent.start(previous, cancel, show)

    def run(self, command: str, sink: Sink, cancel: Cancel) -> int:
        return self._lent.run(command, sink, cancel)


class _InstanceLaunch(Launch, frozen=True, kw_only=True):
    environment: Environment
    listeners: list[Listener]

    def open(self, session: str | None, **arguments: Any) -> Agent:
        agent = Launch.open(self, session, environment=self.environment, **arguments)
        agent.session.listeners += self.listeners
        return agent

    def command_to_go_on(self, agent: Agent) -> str:
        if agent.state.turn.completed:
            return ""  # the same command would skip it
        return "run the same `treadle batch` command, with -o set to this batch's folder"


def converse(agent: Agent, job: Job, exit_immediately: bool) -> None:
    """The front end opens the session for itself, so `agent` lets go of it and reads it again afterwards."""
    assert agent.environment, "the settings were vetted"
    session, has_begun = agent.session, bool(agent.state.context.instructions)
    launch = _InstanceLaunch(
        session.journal,
        session.user,
        False,
        [agent.config.values],
        session.name,
        None if has_begun else job.task,
        resume=has_begun,
        exit_immediately=exit_immediately,
        environment=_Borrowed(agent.environment),
        listeners=session.listeners,
    )
    session.close()
    try:
        if at_terminal():
            from treadle.frontends import terminal

            terminal.run(launch)
        else:
            unattended.run(launch, as_json=False)
    finally:
        session.recover()

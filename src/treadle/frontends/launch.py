"""What the command line asked for, as the terminal and the unattended run both take it."""

import shlex
import sys
from typing import Any

from msgspec import Struct

from treadle.agent.api import Agent, open_agent
from treadle.config.sources import Spec
from treadle.journal.rows import DEFAULT_USER
from treadle.journal.store import Journal


def at_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty()) and sys.stdout.isatty()


class Launch(Struct, frozen=True):
    journal: Journal
    user: str
    demo: bool
    specs: list[Spec]
    session: str | None
    task: str | None  # on a resume, the user's comment
    images: tuple[str, ...] = ()
    resume: bool = False
    exit_immediately: bool = False

    def open(self, session: str | None, **arguments: Any) -> Agent:
        return open_agent(config=self.specs, session=session, user=self.user, journal=self.journal, **arguments)

    def command_to_go_on(self, agent: Agent) -> str:
        words = ["treadle", "-s" if agent.state.turn.completed else "resume", agent.session.name]
        words += ["--user", self.user] * (self.user != DEFAULT_USER) + ["--demo"] * self.demo
        return shlex.join(words)

"""Tries the configured model on what the loop needs of it, in a scratch journal and with few requests."""

import secrets
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from treadle.agent.api import Agent
from treadle.config.layers import Config
from treadle.config.sources import Spec
from treadle.core import events as e
from treadle.core.cancel import Cancel
from treadle.core.errors import ModelError, TreadleError
from treadle.core.prompt import Prompt
from treadle.core.state import Spending
from treadle.core.text import one_line
from treadle.journal.store import Journal
from treadle.models.base import Model
from treadle.models.factory import action_regex, make_model
from treadle.tools.function import tool

MOST_REQUESTS = 12

_ASK_FOR_TICKET = "What is my ticket number? Reply with the number alone, or with NONE if I have not told you."
_PLAIN = {"agent": None, "context": None, "mcp": None}  # of the user's settings, only the model is on trial


class _Failed(TreadleError):
    pass


class _Metered(Model):
    """Counts requests, and stops where a retry would begin. It outlives the agents that use it."""

    def __init__(self, model: Model) -> None:
        self._model, self.name = model, model.name
        self.requests, self.spent = 0, Spending()

    def reply(self, prompt: Prompt, cancel: Cancel, show: e.Show) -> e.ModelReply:
        def watch(item: e.Live) -> None:
            if isinstance(item, e.Retrying):
                raise _Failed(item.message)
            if isinstance(item, e.Progress):  # it is about to ask again, without a field that was refused
                self._count()

        self._count()
        try:
            reply = self._model.reply(prompt, cancel, watch)
        except ModelError as error:  # the loop would work around some, as by a summary that needs no model
            raise _Failed(str(error)) from None
        self.spent.add(reply)
        return reply

    def _count(self) -> None:
        if self.requests == MOST_REQUESTS:
            raise _Failed(f"The checks have used all of their {MOST_REQUESTS} requests.")
        self.requests += 1


class _Trial:
    def __init__(self, model: Model, specs: Sequence[Spec], journal: Journal) -> None:
        self._model, self._specs, self._journal = model, specs, journal
        self._ticket, self._locker = (str(100_000 + secrets.randbelow(900_000)) for _ in range(2))

    def follow_up(self) -> None:
        with self._open("first") as agent:
            _ask(agent, f"My ticket number is {self._ticket}. Reply with OK.")
            _expect(self._ticket, _ask(agent, _ASK_FOR_TICKET), "Check that the server is given the whole history.")

    def tool_call(self) -> None:
        with self._open("first") as agent:
            answer = _ask(agent, "Call the find_locker tool for my ticket, then reply with the locker's number.")
            cure = "Switch on tool calls in the server, or use text actions: --model-class litellm_textbased"
            _expect(self._locker, answer, cure)

    def session_isolation(self) -> None:
        with self._open("second") as agent:
            answer = _ask(agent, _ASK_FOR_TICKET)
        if self._ticket in answer or self._locker in answer:
            raise _Failed("A new session knew another's number. The server or a proxy shares state between requests.")

    def reload_after_compaction(self) -> None:
        with self._open("first") as agent:
            agent.compact()
        with self._open("first") as agent:
            answer = _ask(agent, "Without calling a tool, reply with my ticket number and my locker's number.")
        for number in (self._ticket, self._locker):
            _expect(number, answer, "The model does not follow a compacted conversation. Try a stronger one.")

    def _open(self, session: str) -> Agent:
        @tool(read_only=True)
        def find_locker(ticket: str) -> str:
            """The number of the locker that belongs to a ticket."""
            return self._locker

        return Agent(self._model, tools=[find_locker], config=self._specs, session=session, journal=self._journal)


def _ask(agent: Agent, question: str) -> str:
    result = agent.run(question)
    if not result.ok:
        raise _Failed(f"{result.status}: {result.text}")
    return result.text


def _expect(number: str, answer: str, cure: str) -> None:
    if number not in answer.replace(",", ""):
        raise _Failed(f"The answer should hold {number}, and was {one_line(answer, 200)!r}. {cure}")


def try_model(specs: Sequence[Spec], on_check: Callable[[e.Json], None]) -> e.Json:
    """The report. The checks after the first that fails are skipped."""
    config = Config(specs)
    own = {"agent.step_limit": 3, "agent.trace": False, "model.action_regex": action_regex(config.settings.model)}
    checks: list[e.Json] = []
    with (
        closing(make_model(config.settings.model, config.variables)) as real,
        tempfile.TemporaryDirectory() as scratch,
        Journal(Path(scratch, "sessions.db")) as journal,
    ):
        model = _Metered(real)
        trial = _Trial(model, [*specs, _PLAIN, own], journal)
        for check in (trial.follow_up, trial.tool_call, trial.session_isolation, trial.reload_after_compaction):
            is_due = all(earlier["status"] == "ok" for earlier in checks)
            outcome = config.secrets.clean(_outcome(check, model)) if is_due else {"status": "skipped"}
            checks.append({"check": check.__name__, **outcome})
            on_check(checks[-1])
    ok = checks[-1]["status"] == "ok"
    spent = {"requests": model.requests, "usage": model.spent.usage, "cost": model.spent.cost}
    return {"model": model.name, "ok": ok, **spent, "checks": checks}


def _outcome(check: Callable[[], None], model: _Metered) -> e.Json:
    began, before, outcome = time.monotonic(), model.requests, {"status": "ok"}
    try:
        check()
    except _Failed as error:
        outcome = {"status": "fault", "detail": str(error)}
    return {**outcome, "requests": model.requests - before, "seconds": round(time.monotonic() - began, 3)}

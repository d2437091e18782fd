"""One session that an editor has open. Its turns run on threads, and talk to the editor through the event loop."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import acp
from acp import schema

from treadle.agent.api import Agent
from treadle.bridge import run_blocking, run_coroutine
from treadle.core import events as e
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, SessionBusy
from treadle.core.state import standing
from treadle.core.text import one_line, suggest, visible
from treadle.frontends.acp.inputs import read_prompt
from treadle.frontends.acp.updates import Updates, for_approval, said_by_user
from treadle.tools.approval import kinds_of

_MODES = [
    schema.SessionMode(id="confirm", name="Ask first", description="Ask before each command that no rule allows."),
    schema.SessionMode(id="yolo", name="Run without asking", description="Run every command at once."),
    schema.SessionMode(id="read_only", name="Read only", description="Look at the project, and change nothing."),
]
_STOP_REASONS: dict[e.Status, schema.StopReason] = {
    "Interrupted": "cancelled",
    "LimitsExceeded": "max_turn_requests",
    "TimeExceeded": "max_turn_requests",
}


class Conversation:
    def __init__(self, agent: Agent, client: acp.Client) -> None:
        self._agent, self._client, self._loop = agent, client, asyncio.get_running_loop()
        self.id = agent.session.name
        self._updates, self._closing = Updates(), Cancel()
        self._turn: Cancel | None = None
        self.set_mode("yolo" if agent.permissions.mode == "yolo" else "confirm")
        agent.approve = self._approve
        agent.session.listeners.append(self._show)

    @property
    def modes(self) -> schema.SessionModeState:
        return schema.SessionModeState(current_mode_id=self._mode, available_modes=_MODES)

    def set_mode(self, mode: str) -> None:
        if mode not in (known := [option.id for option in _MODES]):
            raise ConfigError(f"There is no mode {mode!r}. {suggest(mode, known)}")
        self._mode = mode
        self._agent.permissions.mode = "yolo" if mode == "yolo" else "confirm"

    async def replay(self) -> None:
        for event in standing(await asyncio.to_thread(self._agent.events))[0]:
            await self._send([*said_by_user(event), *self._updates.of(event)])

    async def prompt(self, blocks: Sequence[Any]) -> schema.StopReason:
        if self._turn:
            raise SessionBusy(f"Session {self.id!r} is in the middle of a turn. Wait for it, or cancel it.")
        task, images = read_prompt(blocks)
        self._turn = turn = self._closing.within()
        try:
            result = await run_blocking(
                lambda: self._agent.run(task, images=images, read_only=self._mode == "read_only", cancel=turn), turn
            )
        except Cancelled:
            return "cancelled"
        finally:
            self._turn = None
        if result.error == "refusal":
            return "refusal"
        if result.status in ("ModelError", "EnvironmentLost") and not turn.cancelled:
            raise acp.RequestError(-32603, result.text, {"status": result.status, "error": result.error})
        return "cancelled" if turn.cancelled else _STOP_REASONS.get(result.status, "end_turn")

    def cancel(self) -> None:
        if self._turn:
            self._turn.cancel()

    async def close(self) -> None:
        self._closing.cancel()
        await run_blocking(self._agent.close, self._closing)

    async def _send(self, updates: Iterable[Any]) -> None:
        for update in updates:
            await self._client.session_update(self.id, update)

    def _show(self, item: e.Event | e.Live) -> None:
        """The turn waits for the editor to take each update, so that none piles up or comes after the turn's end."""
        if updates := [
            *self._updates.of(item),
            *(self._usage() if isinstance(item, e.ModelReply | e.Compacted) else ()),
        ]:
            with suppress(Cancelled, ConnectionError):
                run_coroutine(self._send(updates), self._closing, self._loop)

    def _usage(self) -> list[schema.UsageUpdate]:
        """The protocol has no way to give usage without the window's size."""
        state = self._agent.state
        if not (window := self._agent.window):
            return []
        cost = None if state.spent.cost is None else schema.Cost(amount=state.spent.cost, currency="USD")
        return [schema.UsageUpdate(session_update="usage_update", used=state.tokens, size=window, cost=cost)]

    def _approve(self, call: e.ToolCall) -> bool:
        turn, kinds = self._turn, one_line(visible(", ".join(kinds_of(call))), 200)
        assert turn, "only a turn asks"
        names: dict[schema.PermissionOptionKind, str] = {"allow_once": "Allow"}
        names |= {"allow_always": f"Always allow {kinds}"} if kinds else {}
        names |= {"reject_once": "Reject"}
        options = [schema.PermissionOption(option_id=kind, kind=kind, name=name) for kind, name in names.items()]
        asking = self._client.request_permission(self.id, for_approval(call), options)
        try:
            outcome = run_coroutine(asking, turn, self._loop).outcome
        except (acp.RequestError, ConnectionError, ValueError):  # an editor that cannot ask has not said yes
            return False
        if not isinstance(outcome, schema.AllowedOutcome):
            turn.cancel()
            raise Cancelled
        if outcome.option_id == "allow_always":
            self._agent.permissions.allow_like(call)
        return outcome.option_id in ("allow_once", "allow_always")

"""The protocol's methods. A session's id is its name, so the command line and the editor share sessions."""

import asyncio
import functools
import os
from collections.abc import Callable, Coroutine, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import acp
from acp import schema
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

from treadle import __version__
from treadle.agent.api import open_agent
from treadle.config.sources import Spec
from treadle.core.errors import ConfigError, TreadleError
from treadle.frontends.acp.conversation import Conversation
from treadle.frontends.acp.inputs import read_folder, server_layers
from treadle.frontends.unattended import on_signals
from treadle.journal.store import Journal

P = ParamSpec("P")
T = TypeVar("T")
Servers = Sequence[Any] | None


def _explained(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Editors show an error's message, so the cause and the cure go there."""

    @functools.wraps(method)
    async def explain(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await method(*args, **kwargs)
        except TreadleError as error:
            raise acp.RequestError(-32602 if isinstance(error, ConfigError) else -32603, str(error)) from None

    return explain


class Server:
    def __init__(self, journal: Journal, user: str, specs: Sequence[Spec]) -> None:
        self._journal, self._user, self._specs = journal, user, specs
        self._open: dict[str, Conversation] = {}

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True),
            session_capabilities=schema.SessionCapabilities(
                list=schema.SessionListCapabilities(),
                resume=schema.SessionResumeCapabilities(),
                close=schema.SessionCloseCapabilities(),
            ),
        )
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=capabilities,
            agent_info=schema.Implementation(name="treadle", version=__version__),
        )

    @_explained
    async def new_session(self, cwd: str, mcp_servers: Servers = None, **_: Any) -> schema.NewSessionResponse:
        conversation = await self._start(None, cwd, mcp_servers)
        return schema.NewSessionResponse(session_id=conversation.id, modes=conversation.modes)

    @_explained
    async def load_session(
        self, session_id: str, cwd: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.LoadSessionResponse:
        conversation = await self._reopen(session_id, cwd, mcp_servers)
        await conversation.replay()
        return schema.LoadSessionResponse(modes=conversation.modes)

    @_explained
    async def resume_session(
        self, session_id: str, cwd: str, mcp_servers: Servers = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        return schema.ResumeSessionResponse(modes=(await self._reopen(session_id, cwd, mcp_servers)).modes)

    @_explained
    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        sessions = [
            schema.SessionInfo(
                session_id=info.name,
                cwd=cwd or info.folder,
                title=info.title,
                updated_at=datetime.fromtimestamp(info.updated, UTC).isoformat(),
            )
            for info in self._journal.sessions(self._user, read_folder(cwd) if cwd else None)
        ]
        return schema.ListSessionsResponse(sessions=sessions)

    @_explained
    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        if conversation := self._open.pop(session_id, None):
            await conversation.close()
        return schema.CloseSessionResponse()

    @_explained
    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        self._conversation(session_id).set_mode(mode_id)
        return schema.SetSessionModeResponse()

    @_explained
    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        return schema.PromptResponse(stop_reason=await self._conversation(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if conversation := self._open.get(session_id):
            conversation.cancel()

    async def close_all(self) -> None:
        await asyncio.gather(*map(self.close_session, list(self._open)))

    def _conversation(self, session_id: str) -> Conversation:
        if session_id not in self._open:
            raise acp.RequestError.session_not_found(session_id)
        return self._open[session_id]

    async def _reopen(self, session_id: str, cwd: str, servers: Servers) -> Conversation:
        info = self._journal.find(session_id, self._user)
        if not info and session_id not in self._open:
            raise acp.RequestError.session_not_found(session_id)
        if info and Path(info.folder) != read_folder(cwd):
            raise ConfigError(f"Session {session_id!r} works in {info.folder}, not in {cwd}. Open that folder.")
        await self.close_session(session_id)
        return await self._start(session_id, cwd, servers)

    async def _start(self, name: str | None, cwd: str, servers: Servers) -> Conversation:
        specs = [*self._specs, *server_layers(servers or ())]
        agent = await asyncio.to_thread(
            open_agent, config=specs, session=name, user=self._user, folder=read_folder(cwd), journal=self._journal
        )
        self._open[agent.session.name] = conversation = Conversation(agent, self._client)
        return conversation


async def serve(journal: Journal, user: str, specs: Sequence[Spec]) -> None:
    """Until the editor closes the pipe, or a signal comes. Running turns are then interrupted."""
    reader, writer = await acp.stdio_streams(DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    if os.name != "nt":  # where the streams are copies, whatever a user's tool prints can be kept out of them
        os.dup2(2, 1)
    server = Server(journal, user, specs)
    serving = asyncio.create_task(acp.run_agent(cast(acp.Agent, server), writer, reader))

    def stop() -> None:
        serving.get_loop().call_soon_threadsafe(serving.cancel)

    with on_signals(stop):
        try:
            await serving
        finally:
            await server.close_all()

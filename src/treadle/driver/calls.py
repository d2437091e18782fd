"""Gives each of a reply's calls its result, in order. A call starts at most once unless its tool can bear a repeat."""

import os
import time

from msgspec.structs import replace

from treadle.core import wording
from treadle.core.cancel import Cancel
from treadle.core.decide import fault_of
from treadle.core.events import OutputKept, ToolCall, ToolFinished, ToolStarted
from treadle.core.text import one_line
from treadle.core.transcript import call_text
from treadle.driver.parts import Parts
from treadle.journal.session import Session
from treadle.tools.approval import only_looks
from treadle.tools.arguments import InvalidCall
from treadle.tools.base import ToolContext, ToolResult

_UNKNOWN = ToolResult(wording.OUTCOME_UNKNOWN, "unknown")


class ApprovalNeeded(Exception):
    """A call needs approval, and nobody can be asked."""


def run_next(parts: Parts, cancel: Cancel) -> None:
    cancel.check()
    first, *later = parts.session.state.turn.pending
    call = _vet(parts, first)
    if isinstance(call, ToolCall) and not _reads_only(parts, call):
        call = _seek_approval(parts, call)
    if isinstance(call, ToolResult):
        _finish(parts.session, first, call)
        return
    group = [call]
    for candidate in later if _reads_only(parts, call) else ():
        if not isinstance(vetted := _vet(parts, candidate), ToolCall) or not _reads_only(parts, vetted):
            break
        group.append(vetted)
    _run_together(parts, group, cancel)


def skip_pending(session: Session) -> None:
    turn = session.state.turn
    for call in turn.pending:
        _finish(session, call, _UNKNOWN if call.id in turn.started else ToolResult(wording.NOT_RUN, "rejected"))


def _reads_only(parts: Parts, call: ToolCall) -> bool:
    return parts.toolbox.tools[call.name].read_only


def _vet(parts: Parts, call: ToolCall) -> ToolCall | ToolResult:
    """The call as it would run, or the result that it gets instead."""
    turn, most = parts.session.state.turn, parts.settings.max_tool_calls
    reply = turn.reply
    assert reply, "a pending call has a reply"
    if started := turn.started.get(call.id):
        tool = parts.toolbox.tools.get(call.name)
        return started.call if tool and (tool.read_only or tool.idempotent) else _UNKNOWN
    if fault := fault_of(reply):
        return ToolResult(parts.reword(reply, fault), "invalid")
    if most and call not in reply.calls[:most]:
        return ToolResult(f"Not run: a reply may make at most {most} calls. Send this one again.", "rejected")
    try:
        return parts.toolbox.check(call)
    except InvalidCall as error:
        return ToolResult(parts.reword(reply, str(error)), "invalid")


def _seek_approval(parts: Parts, call: ToolCall) -> ToolCall | ToolResult:
    turn = parts.session.state.turn
    if turn.read_only and not only_looks(call):
        return ToolResult(wording.READ_ONLY_TURN, "rejected")
    if call.id in turn.started or parts.permissions.allows(call):
        return call
    if parts.approve is None:
        raise ApprovalNeeded(f"This call needs approval, and nobody can be asked: {one_line(call_text(call), 300)}")
    verdict = parts.approve(call)
    if isinstance(verdict, ToolCall):
        return _vet_edit(parts, replace(call, arguments=verdict.arguments))
    if verdict is True:
        return call
    comment = f" They said: {verdict}" if verdict and isinstance(verdict, str) else ""
    return ToolResult(f"Not run: the user rejected this call.{comment}", "rejected")


def _vet_edit(parts: Parts, call: ToolCall) -> ToolCall | ToolResult:
    try:
        return parts.toolbox.check(call)
    except InvalidCall as error:
        return ToolResult(f"Not run: the user edited the call, and it no longer works. {error}", "rejected")


def _run_together(parts: Parts, group: list[ToolCall], cancel: Cancel) -> None:
    session, read_only = parts.session, _reads_only(parts, group[0])
    cancel.check()
    if not read_only:
        parts.before_change()
    starts = []
    for call in group:
        earlier = session.state.turn.started.get(call.id)
        starts.append(ToolStarted(call, earlier.idempotency_key if earlier else os.urandom(16).hex(), read_only))
        session.record(starts[-1])
    began, token = time.monotonic(), cancel.within()
    try:
        waits = [
            parts.toolbox.launch(
                start.call, ToolContext(start.idempotency_key, session.name, session.user, token, session.show)
            )
            for start in starts
        ]
        for call, wait in zip(group, waits, strict=True):
            result = _noting_edit(parts, call, wait())
            _finish(session, call, result, time.monotonic() - began)
    finally:
        token.cancel()  # tells any that overran, or that an exception left behind


def _noting_edit(parts: Parts, call: ToolCall, result: ToolResult) -> ToolResult:
    asked = parts.session.state.turn.pending[0]
    if call == asked or call == _vet_edit(parts, asked):
        return result
    return replace(result, text=f"The user edited the call. What ran was:\n{call_text(call)}\n\n{result.text}")


def _finish(session: Session, call: ToolCall, result: ToolResult, seconds: float = 0.0) -> None:
    if result.full_text:
        session.record(OutputKept(call.id, result.full_text))
    session.record(
        ToolFinished(call.id, call.name, result.outcome, result.text, result.exit_code, result.submission, seconds)
    )

"""The tools on offer. Whatever a tool does, a call takes bounded time and ends in a bounded result."""

import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue

from msgspec.structs import replace

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, EnvironmentLost
from treadle.core.events import ToolCall
from treadle.core.secrets import Secrets
from treadle.core.settings import AgentSettings
from treadle.core.text import shorten, suggest, well_formed
from treadle.tools.arguments import InvalidCall, checked
from treadle.tools.base import LONGEST_KEPT, Tool, ToolContext, ToolError, ToolResult

_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_GRACE_SECONDS = 0.5


class Toolbox:
    def __init__(self, tools: Iterable[Tool], settings: AgentSettings, secrets: Secrets) -> None:
        self._settings, self._secrets = settings, secrets
        self.tools: dict[str, Tool] = {}
        for tool in tools:
            name = tool.spec.name
            if not _VALID_NAME.fullmatch(name):
                raise ConfigError(f"Services refuse the tool name {name!r}. Use up to 64 of A-Z, a-z, 0-9, _ and -.")
            if self.tools.setdefault(name, tool) is not tool:
                raise ConfigError(f"Two tools are named {name!r}. Rename one, or leave it out.")
        self.specs = tuple(tool.spec for tool in self.tools.values())

    def check(self, call: ToolCall) -> ToolCall:
        """The call as it would run. Raises `InvalidCall`."""
        if call.name not in self.tools:
            raise InvalidCall(f"There is no tool named {call.name!r}. {suggest(call.name, list(self.tools))}")
        if call.unparsed is not None:
            raise InvalidCall(f"The arguments were not one whole JSON object. They were: {shorten(call.unparsed, 300)}")
        return replace(call, arguments=checked(call.arguments, self.tools[call.name].spec))

    def launch(self, call: ToolCall, context: ToolContext) -> Callable[[], ToolResult]:
        """Set the call going, and return the function that waits for its result."""
        tool = self.tools[call.name]
        if tool.timeout == 0:
            return lambda: self._bounded(_attempt(tool, call, context))
        seconds = tool.timeout or self._settings.tool_timeout
        context = replace(context, cancel=context.cancel.within(seconds))
        done: SimpleQueue[ToolResult | BaseException | None] = SimpleQueue()

        def work() -> None:
            try:
                done.put(_attempt(tool, call, context))
            except BaseException as error:
                done.put(error)

        # A daemon, so that a tool that cannot be stopped does not hold up the exit.
        threading.Thread(target=copy_context().run, args=(work,), name=f"tool-{call.name}", daemon=True).start()
        return lambda: self._bounded(_wait(done, context.cancel, seconds))

    def _bounded(self, result: ToolResult) -> ToolResult:
        if result.full_text is not None:
            return result
        text, limit = self._secrets.redact(well_formed(result.text)), self._settings.max_result_chars
        full_text = shorten(text, LONGEST_KEPT) if len(text) > limit else None
        return replace(result, text=shorten(text, limit) or "(no output)", full_text=full_text)


def _attempt(tool: Tool, call: ToolCall, context: ToolContext) -> ToolResult:
    try:
        context.cancel.check()
        return tool.run(call.arguments, context)
    except Cancelled:
        effect = "" if tool.read_only else " It may have taken effect in part."
        if context.cancel.cancelled:
            return ToolResult(f"The call was interrupted.{effect}", "interrupted")
        return ToolResult(f"The call ran out of time and was stopped.{effect}", "timeout")
    except ToolError as error:
        return ToolResult(str(error), "error")
    except EnvironmentLost:
        raise
    except (Exception, SystemExit) as error:
        return ToolResult(f"The tool failed. {type(error).__name__}: {error}", "error")


def _wait(done: "SimpleQueue[ToolResult | BaseException | None]", cancel: Cancel, seconds: float) -> ToolResult:
    result = None
    with cancel.on_cancel(lambda: done.put(None)), suppress(Empty):
        result = done.get(timeout=cancel.remaining())
    with suppress(Empty):
        while result is None:  # a tool that heeds its token stops about now
            result = done.get(timeout=_GRACE_SECONDS)
    if isinstance(result, BaseException):
        raise result
    cause = "was interrupted" if cancel.cancelled else f"ran out of time (its limit is {seconds:g} s)"
    return result or ToolResult(
        f"Outcome unknown: the call {cause} and could not be stopped. It may still take effect. "
        "Check before you repeat it.",
        "unknown",
    )

"""The `bash` tool. Time limits, output limits and the submit marker are handled here, for every environment."""

import re
from collections.abc import Callable

from treadle.core.errors import Cancelled
from treadle.core.events import Json, Outcome, ToolSpec
from treadle.core.secrets import Secrets
from treadle.core.wording import MARKER
from treadle.environments.base import Environment
from treadle.environments.jobs import STILL_RUNNING
from treadle.environments.settings import EnvironmentSettings
from treadle.tools.base import LONGEST_KEPT, Tool, ToolContext, ToolResult
from treadle.tools.output import Output

LONGEST_SUBMISSION = 50_000_000
_MARKER_LINE = re.compile(rf"^[ \t]*{MARKER}[ \t\r]*(?:\n|\Z)", re.MULTILINE)

# Given the output, the exit code and a remark, the text for the model; or None for the plain form.
Observe = Callable[[str, int, str], str | None]


class Bash(Tool):
    timeout: float | None = 0

    def __init__(
        self, environment: Environment, settings: EnvironmentSettings, limit: int, secrets: Secrets, observe: Observe
    ) -> None:
        self._environment, self._limit, self._secrets, self._observe = environment, limit, secrets, observe
        self._usual, self._longest = settings.timeout, max(settings.timeout, settings.max_timeout)
        seconds = f"Seconds to allow: {self._usual:g} unless given, and at most {self._longest:g}."
        self.spec = ToolSpec(
            "bash",
            f"Run a command with {environment.description}. Each call is a fresh shell with no input, so cd and "
            "variables do not carry over. Files and background jobs do.",
            {
                "type": "object",
                "properties": {"command": {"type": "string"}, "timeout": {"type": "number", "description": seconds}},
                "required": ["command"],
            },
        )

    def run(self, arguments: Json, context: ToolContext) -> ToolResult:
        command, asked = arguments["command"], arguments.get("timeout", 0)
        seconds = min(asked, self._longest) if asked > 0 else self._usual
        output = Output(LONGEST_SUBMISSION if MARKER in command else LONGEST_KEPT, self._secrets, context.show)
        outcome: Outcome
        try:
            exit_code = self._environment.run(command, output.write, context.cancel.within(seconds))
            outcome, remark = "error" if exit_code else "ok", ""
        except Cancelled:
            exit_code = None
            outcome, remark = self._why_stopped(context, seconds)
        output.close()

        submission = None
        if MARKER in command and exit_code == 0:
            if output.length > LONGEST_SUBMISSION:
                outcome, remark = "error", f"Not submitted: that is more than {LONGEST_SUBMISSION:,} characters."
            elif found := _MARKER_LINE.search(whole := output.text(LONGEST_SUBMISSION)):
                submission = whole[found.end() :].removesuffix(STILL_RUNNING.decode())
        kept = output.text(LONGEST_KEPT)
        if templated := self._observe(kept, -1 if exit_code is None else exit_code, remark):
            return ToolResult(templated, outcome, exit_code, submission, kept if len(kept) > len(templated) else None)
        text = _plain(output.text(self._limit), remark or (f"exit code {exit_code}" if exit_code else ""))
        return ToolResult(text, outcome, exit_code, submission, kept if len(text) > self._limit else None)

    def _why_stopped(self, context: ToolContext, seconds: float) -> tuple[Outcome, str]:
        if context.cancel.cancelled:
            return "interrupted", "The user interrupted the command."
        if context.cancel.ended:
            return "timeout", "Stopped, as the turn ran out of time."
        longer = f"pass a longer `timeout`, up to {self._longest:g}, or " if seconds < self._longest else ""
        return "timeout", f"Stopped after {seconds:g} s. If it needs more, {longer}run it in the background."


def _plain(output: str, remark: str) -> str:
    text = output.replace("\0", "\ufffd")  # some servers refuse a NUL
    if remark:
        return f"{text.removesuffix(chr(10))}\n[{remark}]".removeprefix("\n")
    return text if text.strip() else "(no output)"

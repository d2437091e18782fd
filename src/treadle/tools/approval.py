"""Which calls may run without asking, and what the user can answer when asked."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from treadle.core.errors import ConfigError
from treadle.core.events import ToolCall
from treadle.core.settings import AgentSettings, Mode
from treadle.core.transcript import command_of

# True runs the call and False rejects it. Text rejects it and tells the model why. A call runs in its place.
Verdict = bool | str | ToolCall
Approve = Callable[[ToolCall], Verdict]

_LOOKING = r"ls|cat|head|tail|wc|grep|pwd|stat|echo|cd|find|git (?:status|log|diff|show|blame|ls-files)"
_WRITING_OPTION = re.compile(r"-(?:delete|exec|ok|fprint|fls|-out|-ext)")
_SUBCOMMAND = re.compile(r"[a-z][\w:-]*")
_HAS_SUBCOMMANDS = {"apt", "cargo", "docker", "gh", "git", "go", "kubectl", "make", "npm", "pip", "pnpm", "uv", "yarn"}
_TOO_POWERFUL = re.compile(  # allowed only with the very arguments that were approved
    r"(?:\S*/)?(?:(?:ba|da|z|k|c|tc|fi|s)?sh|python[\d.]*|node|deno|bun|npx|uvx|perl|ruby|php|g?sed|[gm]?awk|busybox"
    r"|sudo|su|env|xargs|eval|exec|command|builtin|source|\.|time|timeout|nice|nohup|setsid|watch|find|rm|dd|curl|wget)"
)


class Permissions:
    """The mode and the allow rules. What is added while a conversation lasts is never stored."""

    def __init__(self, settings: AgentSettings, sandboxed: bool = False) -> None:
        self.mode: Mode = settings.mode
        self._tools = [*settings.allowed_tools, *(["bash"] if sandboxed else [])]
        try:
            self._rules = [re.compile(rule) for rule in settings.whitelist_actions]
        except re.error as error:
            raise ConfigError(
                f"agent.whitelist_actions: {error.pattern!r} is no regular expression: {error}."
            ) from None

    def allows(self, call: ToolCall) -> bool:
        if self.mode == "yolo" or any(fnmatchcase(call.name, pattern) for pattern in self._tools):
            return True
        return bool(self._rules) and _all_match(call, self._rules)

    def allow_like(self, call: ToolCall) -> None:
        """From now on, allow what `kinds_of` lists for this call."""
        if command_of(call) is None:
            self._tools.append(call.name)
        else:
            for kind in kinds_of(call):
                start, open_ended = kind.removesuffix(" …"), kind.endswith(" …")
                self._rules.append(re.compile(re.escape(start) + (r"(?=\s|\Z)" if open_ended else r"\Z")))


def kinds_of(call: ToolCall) -> list[str]:
    """What "allow such calls" would cover, such as `git status …`. Empty if the command is not a plain one."""
    if command_of(call) is None:
        return [call.name]
    return list(dict.fromkeys(map(_kind, _simple_commands(call) or ())))


def _kind(command: str) -> str:
    program, *arguments = command.split()
    if program in _HAS_SUBCOMMANDS and arguments and _SUBCOMMAND.fullmatch(arguments[0]) and arguments[0] != "run":
        return f"{program} {arguments[0]} …"
    is_bare_name = re.fullmatch(r"[\w./+-]+", program)
    return (
        f"{program} …"
        if is_bare_name and program not in _HAS_SUBCOMMANDS and not _TOO_POWERFUL.fullmatch(program)
        else command
    )


def only_looks(call: ToolCall) -> bool:
    """Whether it is a command that changes nothing, as far as its text can tell."""
    bare = re.sub(r"""['"\\]""", "", command_of(call) or "")
    return (
        not _WRITING_OPTION.search(bare)
        and "{" not in bare
        and _all_match(call, [re.compile(rf"(?:{_LOOKING})(?=\s|\Z)")])
    )


def _simple_commands(call: ToolCall) -> list[str] | None:
    from treadle.tools.shell_syntax import simple_commands

    line = command_of(call)
    return simple_commands(line) if line else None


def _all_match(call: ToolCall, rules: list[re.Pattern[str]]) -> bool:
    commands = _simple_commands(call)
    return bool(commands) and all(any(_starts(command, rule) for rule in rules) for command in commands or ())


def _starts(command: str, rule: re.Pattern[str]) -> bool:
    """The rule matches from the start, and does not stop inside a name: `ls` allows neither `lsof` nor `ls/x`."""
    found = rule.match(command)
    if not found or not found[0]:
        return False
    return found.end() == len(command) or command[found.end()].isspace() or not found[0][-1].isalnum()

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
_WRITING_OPTION = re.compile(r"\s-(?:delete|exec|ok|fprint|fls|-out|-ext)")
_WORD_END = r"(?![^ \t])"
_SUBCOMMAND = re.compile(r"(?!(?:run|exec|dlx|x|tool)\Z)[a-z][\w:-]*")  # those run whatever follows
_HAS_SUBCOMMANDS = {"apt", "cargo", "docker", "gh", "git", "go", "kubectl", "make", "npm", "pip", "pnpm", "uv", "yarn"}
_TOO_POWERFUL = re.compile(  # allowed only with the very arguments that were approved
    r"(?:ba|da|z|k|c|tc|fi|s)?sh|python[\d.]*|node|deno|bun|npx|uvx|perl|ruby|php|g?sed|[gm]?awk|busybox"
    r"|sudo|su|env|xargs|eval|exec|command|builtin|source|\.|time|timeout|nice|nohup|setsid|watch|find|rm|dd|curl|wget"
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
            for command in _simple_commands(call) or ():
                start = _kind(command)
                self._rules.append(re.compile(re.escape(start or command) + (_WORD_END if start else r"\Z")))


def kinds_of(call: ToolCall) -> list[str]:
    """What "allow such calls" would cover, such as `git status …`. Empty if the command is not a plain one."""
    if command_of(call) is None:
        return [call.name]
    commands = _simple_commands(call) or ()
    return list(dict.fromkeys(f"{start} …" if (start := _kind(command)) else command for command in commands))


def _kind(command: str) -> str | None:
    """The words that such commands start with. None if only this very command may be allowed."""
    program, subcommand, *_ = [*re.split(r"[ \t]+", command), ""]
    name = program.rpartition("/")[2]
    if not re.fullmatch(r"[\w./+-]+", program) or _TOO_POWERFUL.fullmatch(name):
        return None
    if name in _HAS_SUBCOMMANDS:
        return f"{program} {subcommand}" if _SUBCOMMAND.fullmatch(subcommand) else None
    return program


def only_looks(call: ToolCall) -> bool:
    """Whether it is a command that changes nothing, as far as its text can tell."""
    bare = re.sub(r"""['"\\]""", "", command_of(call) or "")
    return (
        not _WRITING_OPTION.search(bare)
        and "{" not in bare
        and _all_match(call, [re.compile(f"(?:{_LOOKING}){_WORD_END}")])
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
    return found.end() == len(command) or command[found.end()] in " \t" or not found[0][-1].isalnum()

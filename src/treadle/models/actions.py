"""Text actions, for models without tool calls: a command in a fenced block stands for a call of `bash`."""

import re
from collections.abc import Sequence
from itertools import islice

import msgspec
from msgspec.structs import replace

from treadle.core.errors import ConfigError
from treadle.core.events import Json, ModelReply, ToolCall, ToolSpec
from treadle.core.prompt import Prompt
from treadle.core.text import fence_for

_LABELS = "(?:bash_action|mswea_bash_command)"
_CLOSING = r"\n[ \t]*+(?P=fence)(?![`\w])"
_WORD = r"""['"\\]?(?P<word>(?<=['"])[^'"\n]++(?=['"])|[A-Za-z_][\w.-]*+(?!\)))"""  # but not that of (1<<n)
_HEREDOC = rf"""(?<!<)<<-?[ \t]*+{_WORD}(?:.*?\n\t*(?P=word)(?![^\r\n])|.*?(?={_CLOSING}|\Z))"""
# A fence inside a here-document, or one shorter than the opening fence, does not end the command.
# A block that is never closed matches too, with no command: failing would mean a new scan from every later opening.
DEFAULT_ACTION = (
    rf"(?<!`)(?P<fence>`{{3,}}+){_LABELS}[ \t\r]*\n(?:(?P<command>(?>{_HEREDOC}|[^<\n]+|.)*?){_CLOSING}|.*)"
)


class TextActions:
    """`teach` is for a model among several, whose format the session's system prompt does not explain."""

    def __init__(self, pattern: str, teach: bool = False) -> None:
        try:
            self._pattern = re.compile(pattern, re.DOTALL)
        except re.error as error:
            raise ConfigError(f"model.action_regex is not a regular expression: {error}") from None
        self._group = self._pattern.groupindex.get("command", min(self._pattern.groups, 1))
        self._teach = teach
        self._before, self._after = self._delimiters()

    def _delimiters(self) -> tuple[str, str]:
        """What stands around a command, read off the pattern; empty if the pattern is too clever for that."""
        if self._pattern.pattern == DEFAULT_ACTION:
            return "```bash_action\n", "\n```"
        literal = re.sub(r"\\s[*?]|^\(\?\w+\)", "", self._pattern.pattern).replace(r"\n", "\n").replace(r"\s+", "\n")
        sides = [re.sub(r"\\(\W)", r"\1", side) for side in re.split(r"\((?:\?P<\w+>)?\.[*+]\??\)", literal)]
        return (sides[0], sides[1]) if len(sides) == 2 and self._find("ls".join(sides)) == ["ls"] else ("", "")

    def _find(self, text: str) -> list[str]:
        """The first two actions, which is enough to tell none, one and too many."""
        return [(found[self._group] or "").strip() for found in islice(self._pattern.finditer(text), 2)]

    def _format(self) -> str:
        if not self._before:
            return f"so that it matches this regular expression:\n\n{self._pattern.pattern}"
        return f"like this:\n\n{self._before}ls -la{self._after}"

    def hint(self, tools: Sequence[ToolSpec]) -> str:
        lines = [f"To run a shell command, end your reply with it, {self._format()}\n"]
        lines.append("Give one such action in a reply, then wait: its result comes in the next message.")
        if self._pattern.pattern == DEFAULT_ACTION:
            lines.append("If the command itself holds three backticks, open and close the block with four.")
        if others := [tool for tool in tools if tool.name != "bash"]:
            lines.append('To use one of these tools, write @name {"argument": "value"} in place of the command.')
            lines += [f"@{t.name}: {t.description} {msgspec.json.encode(t.parameters).decode()}" for t in others]
        return "\n".join(lines)

    def read(self, reply: ModelReply) -> ModelReply:
        """The reply with its action as a call. One without an action is an answer."""
        if reply.calls or reply.stop != "complete":
            return reply
        actions = self._find(reply.text)
        if len(actions) == 1 and actions[0]:
            return replace(reply, calls=(_call(actions[0]),))
        if len(actions) > 1:
            problem = "Your reply held several actions, so none was run."
        elif actions or (self._before.strip() and self._before.strip() in reply.text):
            problem = "Your action was empty or not closed, so it was not run."
        else:
            return reply
        return replace(reply, stop="malformed", problem=f"{problem} Give exactly one, {self._format()}")

    def without_tools(self, prompt: Prompt) -> Prompt:
        hint = self.hint(prompt.tools) if self._teach and prompt.tools else ""
        system = prompt.system if hint in prompt.system else f"{prompt.system}\n\n{hint}"
        return Prompt(system, (), prompt.messages)

    def as_text(self, reply: ModelReply) -> ModelReply:
        """Calls that another model made natively are written out as actions."""
        written = self._find(reply.text) if reply.calls else []
        actions = [] if len(written) == len(reply.calls) == 1 else map(self._write, reply.calls)
        return replace(reply, calls=(), text="\n\n".join(filter(None, [reply.text, *actions])))

    def _write(self, call: ToolCall) -> str:
        command = call.arguments.get("command")
        if call.name != "bash" or not isinstance(command, str):
            command = f"@{call.name} {msgspec.json.encode(call.arguments).decode()}"
        longer = fence_for(command).removeprefix("```") if self._pattern.pattern == DEFAULT_ACTION else ""
        return f"{longer}{self._before}{command}{self._after}{longer}"


def _call(action: str) -> ToolCall:
    if not (named := re.fullmatch(r"@([\w-]+)\s*(\{.*)?", action, re.DOTALL)):
        return ToolCall("bash", {"command": action})
    try:
        return ToolCall(named[1], msgspec.json.decode(named[2] or "{}", type=Json))
    except (msgspec.DecodeError, RecursionError):
        return ToolCall(named[1], {}, unparsed=named[2])

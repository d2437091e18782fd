"""The model behind `--demo`: a few rules that drive the real loop, tools and journal with no key and no network."""

import re
from collections.abc import Sequence

from treadle.core import wording
from treadle.core.cancel import Cancel
from treadle.core.events import ModelReply, Show, TextDelta, ToolCall, ToolFinished
from treadle.core.prompt import Message, Prompt, UserMessage
from treadle.core.text import fence_for, one_line
from treadle.models.base import Model

HELP = """\
This is the demo: a rule-based stand-in, not a language model. The loop, the tools and the journal are the real ones.

- `calc (17+25)*3` or `计算 (17+25)*3` works out an expression
- `search undo` or `搜索 Agent` searches the documents
- `doc session` or `文档 session` reads the document that fits best
- `recap` or `回顾` lists this session's questions
- `run ls` runs a command, once it is approved"""

_REQUEST = re.compile(
    r"\s*(?:(calc|search|doc|recap|run)(?![^\s:：(（])|(计算|搜索|文档|回顾))[\s:：]*(.*)", re.DOTALL | re.IGNORECASE
)
_IN_ENGLISH = {"计算": "calc", "搜索": "search", "文档": "doc", "回顾": "recap"}
_FIRST_CALL = {
    "calc": ("calculator", "expression"),
    "search": ("search_docs", "query"),
    "doc": ("search_docs", "query"),
    "run": ("bash", "command"),
}
_NOT_QUESTIONS = (wording.USER_RAN, wording.FRESH_ENVIRONMENT, wording.REPETITION)
_BEST_MATCH = re.compile(r"\[1\] (.+?), page \d+")


class DemoModel(Model):
    name = "demo (a rule-based stand-in)"

    def __init__(self, window: int | None = None) -> None:
        self._window = window

    def context_window(self) -> int | None:
        return self._window

    def reply(self, prompt: Prompt, cancel: Cancel, show: Show) -> ModelReply:
        step = _next_step(prompt)
        if isinstance(step, ToolCall):
            return ModelReply(calls=(step,), model=self.name, cost=0.0)
        for line in step.splitlines(keepends=True):
            cancel.check()
            show(TextDelta(line))
        return ModelReply(step, model=self.name, cost=0.0)


def _next_step(prompt: Prompt) -> ToolCall | str:
    *earlier, question = _questions(prompt.messages) or [""]
    if question.endswith(wording.SUMMARY_REQUEST[-40:]):
        return "The demo keeps no summary."
    if not (request := _REQUEST.match(question)):
        return HELP
    verb, subject = _IN_ENGLISH.get(request[2]) or request[1].lower(), request[3].strip()
    if verb == "recap":
        lines = [f"{number}. {_as_code(one_line(text, 200))}" for number, text in enumerate(earlier, 1)]
        return "\n".join(["This session's questions:", "", *lines]) if lines else "No questions yet in this session."
    if not subject:
        return HELP
    if isinstance(result := prompt.messages[-1], ToolFinished):
        return _after(result, verb, subject)
    if result.text.startswith(wording.USER_MESSAGES) and "\n[result]\n" in result.text.rpartition("\n[user]\n")[2]:
        return "The conversation was compacted in the middle of this turn, so the demo stops here."
    tool, parameter = _FIRST_CALL[verb]
    if not any(spec.name == tool for spec in prompt.tools):
        return f"That needs the {tool} tool, which is not in `agent.tools`."
    return ToolCall(tool, {parameter: subject})


def _after(result: ToolFinished, verb: str, subject: str) -> ToolCall | str:
    if verb == "run":
        return _as_code(result.text.rstrip(), block=True)
    if result.outcome != "ok":
        return result.text
    if verb == "calc":
        return _as_code(f"{one_line(subject, 200).rstrip('=＝?？ ')} = {result.text}")
    if verb == "doc" and result.name == "search_docs" and (best := _BEST_MATCH.match(result.text)):
        return ToolCall("read_doc", {"name": best[1]})
    return result.text


def _questions(messages: Sequence[Message]) -> list[str]:
    """The user's words. Those from before a compaction stand inside its one message."""
    questions: list[str] = []
    for message in messages:
        if isinstance(message, UserMessage) and message.text.startswith(wording.USER_MESSAGES):
            questions += re.findall(r"<user>\n(.*?)\n</user>", message.text, re.DOTALL)
        elif isinstance(message, UserMessage) and not message.text.startswith(_NOT_QUESTIONS):
            questions.append(message.text)
    return [question.removesuffix(wording.ONLY_A_QUESTION).strip() for question in questions]


def _as_code(text: str, block: bool = False) -> str:
    """Replies are shown as Markdown, which would take the stars in 2*3*4 for emphasis."""
    ticks = fence_for(text, 3 if block else 1)
    gap = "\n" if block else " " * (len(ticks) > 1)
    return f"{ticks}{gap}{text}{gap}{ticks}"

"""The line that opens a conversation, and the status line: model, mode, context, cost and time."""

from pathlib import Path

from prompt_toolkit.formatted_text import FormattedText
from prompt_toolkit.utils import get_cwidth

from treadle import __version__
from treadle.agent.api import Agent
from treadle.core.state import Spending
from treadle.core.text import visible


def banner(agent: Agent) -> FormattedText:
    details = visible(f" {__version__} · {place(agent)} · session {agent.session.name}")
    return FormattedText([("bold", "treadle"), ("dim", details)])


def place(agent: Agent) -> Path:
    folder, home = agent.session.folder, Path.home()
    return "~" / folder.relative_to(home) if folder.is_relative_to(home) else folder


def status_parts(agent: Agent) -> list[str]:
    state, window = agent.state, agent.window
    context = (
        f"{state.tokens / (window or 1):.0%} context" if window or not state.tokens else f"{state.tokens:,} tokens"
    )
    return [visible(agent.model.name), agent.permissions.mode, context, dollars(state.spent)]


def fit(parts: list[str], width: int) -> str:
    """In a narrow window the model's name gives way first, since it is long and seldom changes."""
    model, *rest = parts
    for choice in ([model, *rest], [model.rpartition("/")[2].partition(" ")[0], *rest], rest):
        if get_cwidth(line := " · ".join(choice)) <= width:
            return line
    return line[:width].rpartition(" · ")[0] or line[:width]


def dollars(spent: Spending) -> str:
    cost = spent.known_cost
    figure = f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:.2f}"
    return figure if not spent.unpriced else f"over {figure}" if cost else "cost unknown"


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}h {minutes % 60}m" if minutes >= 60 else f"{minutes}m {rest}s" if minutes else f"{rest}s"

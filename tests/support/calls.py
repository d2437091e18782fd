"""Calls a tool as the toolbox would."""

from treadle.core.cancel import Cancel
from treadle.tools.base import ToolContext


def call(tool, cancel=None, show=lambda _: None, **arguments):
    return tool.run(arguments, ToolContext("key", "session", "user", cancel or Cancel(120), show))

"""Shorthand for tests that drive the Python API with a scripted model."""

from treadle import ToolCall, events


def sh(command, **arguments):
    return ToolCall("bash", {"command": command, **arguments})


def of_type(agent, kind):
    return [event for event in agent.events() if isinstance(event, kind)]


def results(agent):
    return of_type(agent, events.ToolFinished)


def shown(prompt):
    """All the text of a prompt."""
    return "\n".join([prompt.system, *(message.text for message in prompt.messages)])

from contextlib import ExitStack, closing

import pytest
from support.endpoint import Endpoint, Reply, in_order
from support.terminal import Terminal


@pytest.fixture
def talk(cli):
    """Starts treadle at a terminal, with a model that gives these replies. `.requests` is what it was sent."""
    with ExitStack() as stack:

        def start(*replies, flags=(), model=("-m", "openai/gpt-4o"), **size):
            endpoint = stack.enter_context(Endpoint(in_order(*replies or [Reply("Fine.")])))
            terminal = stack.enter_context(closing(Terminal(cli, endpoint, [*flags, *model], **size)))
            terminal.requests, terminal.url = endpoint.requests, endpoint.url
            stack.callback(_accepted_all, endpoint)
            return terminal

        yield start


def _accepted_all(endpoint):
    assert not endpoint.violations

"""The real llama.cpp server with a small model, which .ci/setup/llama.sh installs."""

import os
import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

import pytest

from support.needs import need
from support.runner import wait_for

TEMPLATE = Path(__file__).parents[1] / "models" / "llama" / "tools.jinja"


def healthy(port):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def serving(window, log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [os.environ["TEST_LLAMA_SERVER"], "-m", os.environ["TEST_LLAMA_MODEL"], "--alias", "smol"]
    command += ["--host", "127.0.0.1", "--port", str(port), "-c", str(window), "-np", "1", "-t", "1", "--temp", "0"]
    command += ["--jinja", "--chat-template-file", str(TEMPLATE), "--no-webui"]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            wait_for(lambda: server.poll() is not None or healthy(port), 120)
            assert healthy(port), log.read_text()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """`llama(window)` is the base URL of a server for the model `llamacpp/smol`, which holds that many tokens."""
    need(os.environ.get("TEST_LLAMA_SERVER"), "llama.cpp's server")
    with ExitStack() as servers:

        @cache
        def start(window=4096):
            return servers.enter_context(serving(window, tmp_path_factory.mktemp("llama") / "log"))

        yield start

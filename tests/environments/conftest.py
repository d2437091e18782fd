import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.containers import build_rootfs, docker, podman  # noqa: F401
from support.needs import need, need_module
from support.runner import wait_for

from treadle.environments.factory import environment_class

TOKEN = "token-of-the-test-server"


@pytest.fixture(scope="session")
def rootfs(tmp_path_factory):
    return build_rootfs(tmp_path_factory.mktemp("image") / "root")


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="session")
def swerex_url():
    """The real server, on loopback."""
    need_module("swerex")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    program = Path(sys.executable).with_name("swerex-remote")
    command = [program, "--host", "127.0.0.1", "--port", str(port), "--auth-token", TOKEN]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            assert wait_for(lambda: _listens(port), 90)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir(exist_ok=True)
    return tmp_path / "work"


@pytest.fixture
def keys_for(request, work, tmp_path, monkeypatch):
    """Starts what a class needs, and gives the settings by which it runs here."""

    def keys(name):
        if name in ("docker", "podman"):
            engine = request.getfixturevalue(name)
            for variable, value in engine.variables.items():
                monkeypatch.setenv(variable, value)
            return {"image": engine.image(), "cwd": "/work", "network": False}
        if name == "apptainer":
            need(program := os.environ.get("TEST_APPTAINER"), "apptainer")
            monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(program).parent}")
            for variable in ("APPTAINER_CACHEDIR", "APPTAINER_CONFIGDIR"):
                monkeypatch.setenv(variable, str(tmp_path / variable))
            # Root asks for every capability, and in a container it may lack this one.
            modest = ["--drop-caps", "CAP_SYS_RESOURCE"] if os.geteuid() == 0 else []
            image = request.getfixturevalue("rootfs")
            return {"image": str(image), "cwd": "/work", "exec_args": ["--contain", "--cleanenv", *modest]}
        if name == "swerex":
            monkeypatch.setenv("SWEREX_AUTH_TOKEN", TOKEN)
            return {"url": request.getfixturevalue("swerex_url"), "cwd": str(work)}
        if name == "bubblewrap":
            need(os.path.exists("/usr/bin/bwrap"), "bubblewrap")
        return {"cwd": str(work)}

    return keys


@pytest.fixture
def make(keys_for):
    made = []

    def make(name, **keys):
        defaults = keys_for(name)
        made.append(environment_class(name)(**defaults | keys))
        return made[-1]

    yield make
    for environment in made:
        environment.close()

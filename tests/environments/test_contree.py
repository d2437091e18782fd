"""The real client against a stand-in, which follows the client's own models and keeps a folder for each snapshot."""

import base64
import dataclasses
import json
import shutil
import subprocess
import threading
import uuid

import pytest
from support.commands import output_of, run, start
from support.loopback import serving
from support.needs import need_module
from support.runner import wait_for

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, EnvironmentLost
from treadle.environments.factory import environment_class
from treadle.environments.transfer import read_file

need_module("contree_sdk")


class Service:
    def __init__(self, root):
        self.root, self.live, self.base = root, root / "live", str(uuid.uuid4())
        self.operations, self.cancelled, self.stalled, self.polled = {}, [], False, False
        (root / self.base).mkdir()

    def __call__(self, method, path, body):
        name = path.strip("/").rpartition("/")[2]
        if method == "POST":
            self.operations[name := str(uuid.uuid4())] = self.spawn(json.loads(body))
            answer = {"uuid": name}
        elif method == "DELETE":
            self.cancelled.append(name)
            answer = {}
        elif "/operations/" in path:
            answer, self.polled = self.operations[name], True
        else:
            name = self.base if "tag=" in path else name
            answer = {"uuid": name} if (self.root / name).exists() else None
        return 404 if answer is None else 200, "application/json", json.dumps(answer or {"error": "none"}).encode()

    def spawn(self, request):
        from contree_sdk._internals.models.instance import ProcessResources, ProcessState

        operation = {"kind": "instance", "status": "EXECUTING", "duration": 0, "metadata": request | {"result": None}}
        if self.stalled:
            return operation
        assert request["shell"] and not request["disposable"]
        shutil.copytree(self.root / request["image"], self.live)
        stdin = base64.b64decode(request["stdin"]["value"])
        done = subprocess.run(request["command"], shell=True, input=stdin, capture_output=True)
        self.live.rename(self.root / (snapshot := str(uuid.uuid4())))
        resources, state = ({f.name: 0 for f in dataclasses.fields(k)} for k in (ProcessResources, ProcessState))
        result = {"resources": resources, "state": state | {"exit_code": done.returncode}}
        for name, data in (("stdout", done.stdout), ("stderr", done.stderr)):
            kept = data[: request["truncate_output_at"]]
            result[name] = {"value": base64.b64encode(kept).decode(), "encoding": "base64", "truncated": kept != data}
        ending = {"status": "SUCCESS", "metadata": request | {"result": result}}
        return operation | ending | {"result": {"image": snapshot, "tag": None}}


@pytest.fixture
def service(work, monkeypatch):
    monkeypatch.setenv("HOME", str(work))
    with serving(service := Service(work)) as url:
        keys = {"image": "python:3.12", "cwd": service.live, "contree_config": {"base_url": url, "token": "test"}}
        service.make = lambda **more: environment_class("contree")(**keys | more)
        yield service


def test_commands_build_on_each_others_snapshots(service):
    with service.make(env={"NAME": "it's"}) as environment:
        assert run(environment, r"printf '\0\377' > file; cat; echo $NAME; echo err >&2; exit 3") == (3, b"it's\nerr\n")
        assert read_file(environment, "file", Cancel(60)) == b"\0\377"
        assert output_of(environment, f"printf {'x' * 200_000} | wc -c") == "200000\n"
        assert b"kept only the first" in run(environment, "head -c 11000000 /dev/zero")[1][-100:]


def test_a_timeout_keeps_the_output_and_the_files(service):
    with service.make() as environment:
        start(environment)
        output = bytearray()
        with pytest.raises(Cancelled):
            environment.run("echo so far | tee file; sleep 60", output.extend, Cancel(2))
        assert output.startswith(b"so far\n") and output_of(environment, "cat file") == "so far\n"


def test_a_cancel_reaches_the_service(service):
    service.stalled, cancel = True, Cancel()
    threading.Thread(target=lambda: wait_for(lambda: service.polled) and cancel.cancel()).start()
    with service.make() as environment, pytest.raises(Cancelled):
        environment.run("true", print, cancel)
    assert wait_for(lambda: service.cancelled == list(service.operations))


def test_a_resume_goes_on_from_the_last_snapshot(service):
    with service.make() as first, service.make() as second:
        identity = start(first)
        output_of(first, "echo kept > file")
        first._let_go(keep_files=True)  # as if its process had died
        assert start(second, identity) == identity and output_of(second, "cat file") == "kept\n"
    with pytest.raises(EnvironmentLost):
        start(service.make(), identity)


def test_unknown_keys_are_refused(service):
    with pytest.raises(ConfigError, match="contree_config"):
        start(service.make(contree_config={"no_such_key": 1}))

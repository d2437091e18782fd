"""The ways to get a SWE-ReX server. What happens on one is in the contract suite."""

import gc
import inspect
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.commands import output_of, run, start
from support.needs import need_module
from support.runner import wait_for

from treadle.core.errors import ConfigError, EnvironmentLost
from treadle.environments.factory import environment_class

need_module("swerex")


def test_a_wrong_token_and_a_dead_server_are_explained(make, monkeypatch, free_port):
    wrong_token, nobody = make("swerex"), make("swerex", url=f"http://127.0.0.1:{free_port}")
    monkeypatch.setenv("SWEREX_AUTH_TOKEN", "wrong")
    for environment, words in ((wrong_token, "SWEREX_AUTH_TOKEN"), (nobody, "does not answer")):
        with pytest.raises(EnvironmentLost, match=words):
            start(environment)


def test_a_server_in_a_container_is_on_loopback_and_is_resumed_removed_and_lost(docker, keys_for, free_port):
    """The image borrows this machine's Python. The test daemon has no bridge, so the server listens on loopback."""
    keys_for("docker")
    server = Path(sys.executable).with_name("swerex-remote")
    wrapper = f'#!/bin/sh\nexec {server} --host 127.0.0.1 --port {free_port} "$@"'
    image = docker.image(f"swerex-{free_port}", ["ENV PATH=/bin"], files={"/bin/swerex-remote": wrapper})
    borrowed = {path for path in ("/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix) if Path(path).exists()}
    arguments = ["--network", "host", *(f"--volume={path}:{path}:ro" for path in borrowed)]
    keys = {"image": image, "deployment_extra_kwargs": {"port": free_port, "pull": "never", "docker_args": arguments}}
    kind = environment_class("swerex_docker")
    with kind(**keys, cwd="/made") as first, kind(**keys, cwd="/made") as second:
        identity = start(first)
        gc.collect()
        output_of(
            first, "echo kept > file; yes 'a line of the server log, and not a short one' | head -c 8m >/proc/1/fd/1"
        )
        [published] = json.loads(docker("inspect", *docker.containers()))[0]["HostConfig"]["PortBindings"].values()
        assert published == [{"HostIp": "127.0.0.1", "HostPort": str(free_port)}]
        with pytest.raises(EnvironmentLost, match="in use"):
            start(second, identity)
        first._let_go(keep_files=True)  # as if its process had died
        assert start(second, identity) == identity and output_of(second, "cat /made/file") == "kept\n"
    assert wait_for(lambda: not docker.containers())
    with kind(**keys, container_timeout=3, remove_image=True) as brief:
        start(brief)
        assert wait_for(lambda: not docker.containers())
        with pytest.raises(EnvironmentLost):
            run(brief, "true")
    assert f"swerex-{free_port}" not in docker("images")


@pytest.mark.parametrize(("name", "extra"), [("swerex_docker", "swerex"), ("swerex_modal", "modal")])
def test_a_missing_package_names_the_one_extra_that_is_enough(cli, name, extra):
    (cli.root / "sitecustomize.py").write_text("import sys; sys.modules['swerex'] = None")
    cli.extra_env["PYTHONPATH"] = str(cli.root)
    done = cli.run(None, [*cli.task_args("environment.image=x"), "--environment-class", name])
    assert done.code == 2 and f"treadle[{extra}]" in done.stderr


def test_unknown_deployment_keys_are_refused():
    with pytest.raises(ConfigError, match="deployment_extra_kwargs"):
        start(environment_class("swerex_docker")(image="x", deployment_extra_kwargs={"no_such_key": 1}))


def test_modal_is_asked_for_a_sandbox_and_told_to_end_it(keys_for, monkeypatch):
    """SWE-ReX's own deployment runs. Modal's calls are checked against their signatures, and lead to a local server."""
    need_module("modal")
    import modal
    from swerex.deployment import modal as deployment

    keys, calls = keys_for("swerex"), []

    def asynchronous(value):
        async def call(*_):
            return value

        return SimpleNamespace(aio=call)

    tunnels = asynchronous({8880: SimpleNamespace(url=keys.pop("url"))})
    sandbox = SimpleNamespace(
        object_id="sb-1", tunnels=tunnels, poll=asynchronous(None), _get_task_id=asynchronous("t")
    )
    sandbox.terminate = lambda: calls.append("terminated")
    unevaluated = {}
    if sys.version_info >= (3, 14):  # Modal's annotations cannot be evaluated there
        from annotationlib import Format

        unevaluated["annotation_format"] = Format.STRING
    signature = inspect.signature(modal.Sandbox.create, **unevaluated)

    async def create(*arguments, **keywords):
        calls.append(signature.bind(*arguments, **keywords).arguments)
        return sandbox

    monkeypatch.setattr(
        modal, "Sandbox", SimpleNamespace(create=SimpleNamespace(aio=create), from_id={"sb-1": sandbox}.get)
    )
    monkeypatch.setattr(modal, "App", SimpleNamespace(lookup=lambda name, **_: SimpleNamespace(name=name)))
    monkeypatch.setattr(deployment.ModalDeployment, "_get_token", lambda _: "token-of-the-test-server")
    given = {"image": "python:3.12", "deployment_timeout": 600, "modal_sandbox_kwargs": {"cpu": 2}}
    with environment_class("swerex_modal")(**keys, **given) as environment:
        assert output_of(environment, "echo hi") == "hi\n"
    created, ended = calls
    assert (created["timeout"], created["cpu"], ended) == (600, 2, "terminated")

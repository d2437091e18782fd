import gzip
import hashlib
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.commands import Sleeper, output_of, run, start
from support.containers import GIT, PYTHON
from support.endpoint import Endpoint, Reply, bash, in_order
from support.loopback import serving
from support.runner import wait_for

from treadle import DockerEnvironment
from treadle.core.errors import Cancelled, ConfigError, EnvironmentLost


@pytest.fixture(params=["docker", "podman"])
def engine(request, cli):
    engine = request.getfixturevalue(request.param)
    cli.extra_env = engine.variables
    yield engine
    engine.remove_all()


def in_container(cli, engine, *specs):
    place = f"environment.image={engine.image()}", "environment.network=false", "environment.cwd=/work"
    return [*cli.task_args(*place, *specs), "--environment-class", engine.name]


def test_a_container_is_labelled_reaps_orphans_and_outlives_pkill(make, engine):
    environment = make(engine.name)
    name = start(environment)["name"]
    assert engine("ps", "--quiet", "--filter", f"label=treadle.name={name}")
    output_of(environment, "(true &); (true &)")
    assert wait_for(lambda: " Z" not in output_of(environment, "ps -o pid,stat"))
    for command in ("killall sleep", "kill -9 -1", "killall -9 bash"):
        run(environment, command)
        assert wait_for(lambda: run(environment, "echo next") == (0, b"next\n"))
    environment.close()
    assert wait_for(lambda: not engine.containers())


def test_a_container_ends_with_its_lifetime_and_a_new_turn_gets_another(make, engine):
    environment = make(engine.name, container_timeout="6s")
    first = start(environment)
    assert wait_for(lambda: not engine.containers())
    with pytest.raises(EnvironmentLost):
        run(environment, "true")
    assert start(environment) != first


def test_a_deleted_working_folder_ends_the_turn_and_the_next_one_makes_it_again(make, engine):
    environment = make(engine.name)
    output_of(environment, "rmdir /work")
    with pytest.raises(EnvironmentLost, match="/work"):
        run(environment, "true")
    start(environment)
    assert output_of(environment, "pwd") == "/work\n"


def test_a_login_shell_keeps_the_images_path_and_its_own_additions(make, engine):
    files = {
        "/etc/profile": "echo noise; PATH=/usr/bin:/bin",
        "/root/.profile": "PATH=/conda/bin:$PATH",
        **{f"/{tool}/bin/{name}": f"#!/bin/sh\necho {tool}" for tool in ("go", "conda") for name in (tool, "python")},
    }
    image = engine.image("toolchains", ["ENV PATH=/go/bin:/bin", 'ENTRYPOINT ["/bin/false"]'], files=files)
    assert output_of(make(engine.name, image=image), "go; python") == "noise\ngo\nconda\n"
    activated = make(engine.name, image=image, interpreter=["bash", "-c"], env={"BASH_ENV": "/root/.profile"})
    assert output_of(activated, "go; python") == "go\nconda\n"


def test_an_image_with_no_bash(make, engine):
    environment, sleeper = make(engine.name, image=engine.image("no-bash", bash=False), cwd="/new/folder"), Sleeper()
    assert run(environment, "pwd; kill 0") == (143, b"/new/folder\n") and environment.description.startswith("sh ")
    with pytest.raises(Cancelled):
        run(environment, f"{sleeper} & {sleeper}", 1)
    assert sleeper.count() == 0


def test_the_model_is_not_promised_a_bash_that_the_image_may_lack(cli, engine):
    image = f"environment.image={engine.image('no-bash', bash=False)}"
    with Endpoint(in_order(bash("echo $0"), Reply("Done."))) as endpoint:
        cli.run(endpoint, in_container(cli, engine, image))
    assert "or sh, if there is no bash" in endpoint.requests[0].text and endpoint.requests[1].results == ["sh\n"]


def test_an_image_with_real_tools_and_a_plain_user(make, docker):
    environment = make(
        "docker", image=docker.image("tools", copies=GIT + PYTHON), cwd="/tmp", run_args=["--user", "1000"]
    )
    assert (
        output_of(environment, "git init -q -b main; python3 -c 'import os, sqlite3; print(os.getuid())'") == "1000\n"
    )


def test_the_image_can_be_removed_afterwards(make, engine):
    with make(engine.name, image=engine.image("disposable", files={"/unique": ""}), remove_image=True) as environment:
        start(environment)
    assert "disposable" not in engine("images")


def test_a_pull_shows_its_progress(make, docker):
    docker.image()
    layer = (docker.root / "small.tar").read_bytes()
    with registry(layer) as address:
        shown, environment = [], make("docker", image=f"{address}/pulled:1", remove_image=True)
        start(environment, show=shown.append)
    assert any("Pulling from pulled" in line.text for line in shown) and output_of(environment, "echo hi") == "hi\n"


@contextmanager
def registry(layer):
    """Serves one image on loopback."""
    blobs = {}

    def blob(kind, data):
        blobs[digest := f"sha256:{hashlib.sha256(data).hexdigest()}"] = data
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest}

    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    config = blob("container.image.v1+json", json.dumps({"os": "linux", "config": {}, "rootfs": layers}).encode())
    manifest = {"schemaVersion": 2, "mediaType": "application/vnd.docker.distribution.manifest.v2+json"}
    manifest |= {"config": config, "layers": [blob("image.rootfs.diff.tar.gzip", gzip.compress(layer, 1))]}

    def answer(method, path, body):
        return 200, manifest["mediaType"], blobs.get(path.rpartition("/")[2]) or json.dumps(manifest).encode()

    with serving(answer) as url:
        yield url.removeprefix("http://")


def test_what_the_engine_says_is_shown_as_it_comes_and_explains_a_failure(work):
    client = work / "client"
    client.write_text(
        '#!/bin/sh\n[ $1 = rm ] && exit\nprintf "layer 1: Pulling\\rlayer 1: Done\\nno space left" >&2; exit 125'
    )
    client.chmod(0o755)
    shown = []
    with pytest.raises(EnvironmentLost, match=r"(?s)cannot start a container of big.*no space left"):
        start(DockerEnvironment(image="big", executable=client), show=shown.append)
    assert [line.text for line in shown] == ["layer 1: Pulling", "layer 1: Done", "no space left"]
    client.write_text("#!/bin/sh\n[ $1 = rm ] || exec sleep 60")
    with pytest.raises(EnvironmentLost, match="pull_timeout"):
        start(DockerEnvironment(image="big", executable=client, pull_timeout=0.2))


@pytest.mark.parametrize(
    ("keys", "words"), [({}, "environment.image"), ({"image": "x", "container_timeout": "soon"}, "2h")]
)
def test_bad_settings_are_named(keys, words):
    with pytest.raises(ConfigError, match=words):
        DockerEnvironment(**keys)


def test_a_program_that_never_closes_it_leaves_no_container(engine):
    program = (
        "import sys; from treadle.environments.factory import environment_class as kind; from treadle import Cancel\n"
    )
    program += "box = kind(sys.argv[1])(image=sys.argv[2]); sys.exit(box.run('exit 9', print, Cancel()))"
    done = subprocess.run(
        [sys.executable, "-c", program, engine.name, engine.image()], env=os.environ | engine.variables
    )
    assert done.returncode == 9 and wait_for(lambda: not engine.containers())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_removes_the_container(cli, engine, number):
    sleeper = Sleeper()
    with Endpoint(in_order(bash(str(sleeper)))) as endpoint:
        process = cli.start(endpoint, in_container(cli, engine))
        assert wait_for(sleeper.count, 60)
        os.killpg(process.pid, number)
        assert "Traceback" not in cli.finish(process).output
    assert wait_for(lambda: not engine.containers(), 10)


def test_a_lost_container_stops_the_run_before_another_call(cli, engine):
    def script(request):
        if request.index == 1:
            engine.remove_all()
        return bash(f"echo {request.index}")

    with Endpoint(script) as endpoint:
        done = cli.run(endpoint, in_container(cli, engine))
    assert (done.code, len(endpoint.requests), cli.exit_status) == (1, 2, "EnvironmentLost")


def killed_run(cli, engine, endpoint, sleeper):
    process = cli.start(endpoint, [*in_container(cli, engine), "-s", "job"])
    assert wait_for(sleeper.count, 60)
    assert cli.run(None, ["prune"]).stdout == "Nothing is left over.\n"
    process.kill()
    process.wait()
    assert wait_for(lambda: not sleeper.count())


def test_resume_after_a_hard_kill_finds_the_same_files(cli, engine):
    sleeper = Sleeper()
    with Endpoint(
        in_order(bash(f"echo kept-$((6*7)) > file; {sleeper}"), bash("cat file"), Reply("Done."))
    ) as endpoint:
        killed_run(cli, engine, endpoint, sleeper)
        assert cli.run(endpoint, ["resume", "job", "-y", "-c", 'environment.interpreter=["mistyped"]']).code == 2
        done = cli.run(endpoint, ["resume", "job", "-y", "-c", "environment.interpreter=[]"])
    assert done.code == 0 and "kept-42" in endpoint.requests[2].results[1], done.output
    assert wait_for(lambda: not engine.containers())


def test_prune_removes_only_our_leftovers_and_resume_then_spends_nothing(cli, engine):
    sleeper = Sleeper()
    stranger = engine("run", "--detach", "--stop-signal", "KILL", engine.image(), "sleep", "300")[:12]
    with Endpoint(in_order(bash(str(sleeper)))) as endpoint:
        killed_run(cli, engine, endpoint, sleeper)
        assert "Would remove container" in cli.run(None, ["prune", "-n"]).stdout and len(engine.containers()) == 2
        assert "Removed container" in cli.run(None, ["prune"]).stdout
        assert wait_for(lambda: engine.containers() == [stranger])
        done = cli.run(endpoint, ["resume", "job", "-y", "--json"])
    assert (done.code, len(endpoint.requests)) == (1, 1)
    assert json.loads(done.stdout.splitlines()[-1])["status"] == "EnvironmentLost"

"""Small repositories with real bugs, in a real Docker daemon."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading

import pytest
from support.batches import job_of, jobs, patched_clone, repository, steps, submit
from support.containers import GIT, PYTHON
from support.endpoint import Endpoint, error
from support.runner import git, wait_for

# The file, what it holds, its failing test, and the model's edit.
BUGS = [
    ("calc.py", b"def mean(xs):\n    return sum(xs) // len(xs)\n", "calc.mean([1, 2]) == 1.5", "s|//|/|"),
    ("span.py", b"def upto(n):\r\n    return list(range(n))\r\n", "span.upto(1) == [0, 1]", "s/e(n)/e(n + 1)/"),
    (
        "menu.py",
        "# coding: latin-1\nDRINK = 'café'.lower()\n".encode("latin-1"),
        "menu.DRINK.isupper()",
        "s/lower/upper/",
    ),
]
FIX_MESSAGE = "The real fix"


@pytest.fixture(scope="session")
def origins(tmp_path_factory):
    """Each is checked out at its bug, and holds later work in a branch, a tag, a stash and the reflog."""
    root = tmp_path_factory.mktemp("origins")
    for n, (name, source, claim, _) in enumerate(BUGS):
        folder = repository(root / f"job-{n}", {name: source, "test.py": f"import {name[:-3]}\nassert {claim}\n"})
        git(folder, "tag", "v1")
        git(folder, "checkout", "-b", "later")
        git(folder, "commit", "--allow-empty", "-m", FIX_MESSAGE)
        git(folder, "tag", "-a", "v2", "-m", FIX_MESSAGE)
        git(folder, "update-ref", "refs/remotes/origin/main", "HEAD")
        git(folder, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/main")
        (folder / name).write_text(FIX_MESSAGE)
        git(folder, "stash")
        git(folder, "checkout", "-")
        git(folder, "gc")
    return root


@pytest.fixture(scope="session")
def image(docker, origins):
    def prepare(rootfs):
        shutil.copytree(origins, rootfs / "repos")
        shutil.copytree(origins / "job-0", rootfs / "testbed")

    # As in SWE-bench's images: the tests' Python is on PATH only after .bashrc, which also prints a complaint.
    files = {"/root/.bashrc": "export PATH=/opt/env:$PATH\necho 'conda: a warning' >&2\n"}
    files["/opt/env/python"] = '#!/bin/sh\nexec /usr/bin/python3 "$@"\n'
    return docker.image("bugs", copies=[*GIT, *PYTHON], files=files, prepare=prepare)


@pytest.fixture(autouse=True)
def engine(cli, docker):
    cli.extra_env |= docker.variables
    yield
    docker.remove_all()


def test_the_patches_apply_to_a_clean_checkout_and_turn_its_tests_green(batch, docker, image, origins, tmp_path):
    def script(request):
        name, _, _, edit = BUGS[job_of(request)]
        return steps("python test.py", f"sed -i '{edit}' {name}", submit(f"git diff --binary HEAD -- {name}"))(request)

    specs = "environment.cwd=/repos/{{instance_id}}", "run.check_command=python test.py"
    with Endpoint(script) as endpoint:
        run = batch.run(endpoint, jobs(3, image=image), *specs, workers=3, environment="docker")
    assert run.code == 0 and not docker.containers(), run.output
    assert all("AssertionError" in request.results[0] for request in endpoint.requests if request.results)
    assert len(batch.patches) == 3
    for name, patch in batch.patches.items():
        assert subprocess.run([sys.executable, "-B", "test.py"], cwd=origins / name, capture_output=True).returncode
        clone = patched_clone(origins / name, tmp_path / name, patch.encode())
        subprocess.run([sys.executable, "test.py"], cwd=clone, check=True)
        assert batch.result(name)["passed"] and batch.result(name)["applies"]


@pytest.mark.parametrize("mounted", [False, True])
def test_later_commits_are_erased_unless_the_repository_is_the_users_own(cli, batch, image, origins, mounted):
    own = shutil.copytree(origins / "job-0", cli.root / "own")
    specs = (
        [f"environment.run_args={json.dumps(['-v', f'{own}:/testbed'])}"] if mounted else ["environment.network=false"]
    )
    with Endpoint(
        steps("git cat-file --batch-all-objects --batch | strings; git describe --tags", submit())
    ) as endpoint:
        batch.run(endpoint, jobs(1, image=image), *specs, environment="docker")
    seen, result = endpoint.requests[1].results[0], batch.result()
    assert (FIX_MESSAGE in seen) == mounted and seen.rstrip().endswith("v1")
    assert result["future_commits_hidden"] == result["network_off"] == (not mounted)
    assert FIX_MESSAGE in git(own, "log", "--all")


@pytest.mark.parametrize("spec", ["environment.cwd=/tset", 'environment.run_args=["--user", "1000"]'])
def test_nothing_is_spent_where_git_cannot_hide_the_later_commits(batch, image, spec):
    run = batch.run(None, jobs(1, image=image), spec, environment="docker")
    assert (batch.result()["status"], batch.patches) == ("EnvironmentLost", {})
    assert "run.hide_future_commits needs git and a repository" in run.stderr and "fatal: " in run.stderr


def test_instances_of_both_image_families_run_at_once_each_in_its_own(batch, docker, image):
    """The multilingual images set PATH in the image, where a login shell would reset it."""
    files = {"/etc/profile": "PATH=/bin\n", "/root/.bashrc": "echo noise\n", "/opt/go/go": "#!/bin/sh\n"}
    multilingual = docker.image(
        "multilingual",
        ["ENV PATH=/opt/go:/usr/bin:/bin"],
        lambda rootfs: repository(rootfs / "testbed", {"main.go": ""}),
        copies=GIT,
        files=files,
    )
    rows = [row | {"image": (image, multilingual)[n % 2]} for n, row in enumerate(jobs(4))]
    with Endpoint(steps(submit("{ command -v python || command -v go; }"))) as endpoint:
        batch.run(endpoint, rows, workers=4, environment="docker")
    assert [patch for _, patch in sorted(batch.patches.items())] == ["/opt/env/python\n", "/opt/go/go\n"] * 2


def test_later_commits_stay_on_this_machine(cli, batch, origins):
    own = shutil.copytree(origins / "job-0", cli.root / "own")
    with Endpoint(steps(submit())) as endpoint:
        batch.run(endpoint, jobs(1), f"environment.cwd={own}")
    assert FIX_MESSAGE in git(own, "log", "--all") and not batch.result()["future_commits_hidden"]


@pytest.mark.parametrize("container_survives", [True, False])
def test_a_killed_batch_goes_on_in_its_container_or_starts_afresh(batch, docker, image, container_survives):
    hold = threading.Event()

    def script(request):
        if len(request.results) == 2:
            hold.wait(100)
        return steps("echo 1 >> log", "echo 2 >> log", "echo 3 >> log")(request)

    rows, limit = jobs(1, image=image), "agent.step_limit=3"
    with Endpoint(script) as endpoint:
        process = batch.start(endpoint, rows, limit, environment="docker")
        assert wait_for(lambda: len(endpoint.requests) == 3, 100)
        process.kill()
        process.wait()
        hold.set()
        if not container_survives:
            docker.remove_all()
        assert batch.run(endpoint, rows, limit, environment="docker").code == 0
    assert batch.patches["job-0"].endswith("@@\n+1\n+2\n+3\n") and not docker.containers()
    assert len(endpoint.requests) == (4 if container_survives else 6)
    assert bool(batch.result()["discarded_cost"]) != container_survives and batch.result()["future_commits_hidden"]


def test_a_lost_container_is_no_empty_patch(batch, docker, image):
    def script(request):
        if request.index == 0:
            docker.remove_all()
        return error(500, "unreachable") if request.results else submit("echo patch")

    with Endpoint(script) as endpoint:
        first = batch.run(endpoint, jobs(1, image=image), environment="docker")
        assert (first.code, batch.result()["status"], batch.patches) == (1, "EnvironmentLost", {})
        assert batch.run(endpoint, jobs(1, image=image), environment="docker").code == 0
    assert batch.patches == {"job-0": "patch\n"}


def test_stopping_removes_the_containers(cli, batch, docker, image):
    with Endpoint(steps("echo begun > work", "sleep 100")) as endpoint:
        process = batch.start(endpoint, jobs(3, image=image), workers=2, environment="docker")
        assert wait_for(lambda: len(endpoint.requests) == 4, 100)
        os.killpg(process.pid, signal.SIGINT)
        assert wait_for(lambda: "Ctrl-C again" in (batch.folder / "minisweagent.log").read_text())
        os.killpg(process.pid, signal.SIGINT)
        assert cli.finish(process).code == 130
    assert not docker.containers() and b"+begun" in batch.diff("job-1")


@pytest.mark.parametrize("limit", [0, 1])
def test_programbench_hands_in_the_workspace(batch, docker, limit):
    def prepare(rootfs):
        (rootfs / "workspace").mkdir()
        (rootfs / "workspace").chmod(0o777)

    built = docker.image("cleanroom", files={"/etc/passwd": "agent:x:1000:1000::/tmp:/bin/sh\n"}, prepare=prepare)
    docker("tag", built, "localhost/cleanroom:task_cleanroom_v6")
    rows = [{"instance_id": "job-0", "image_name": "localhost/cleanroom"}]
    with Endpoint(steps(r"id -un > compile.sh; printf '\0\377' > data", submit())) as endpoint:
        run = batch.run(endpoint, rows, "programbench", f"agent.step_limit={limit}", environment="docker")
    assert run.code == 0 and batch.result()["network_off"], run.output
    with tarfile.open(batch.folder / "job-0/submission.tar.gz") as archive:
        assert [archive.extractfile(name).read() for name in ("./compile.sh", "./data")] == [b"agent\n", b"\0\377"]

"""The README's ways to install, each from a copy of the project into a new environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.endpoint import Endpoint, Reply, bash, in_order
from support.needs import need
from support.runner import Runner, commit_all

ROOT = Path(__file__).parents[1]
MINI_PYTHON = os.environ.get("TEST_MINI_PYTHON")
need(MINI_PYTHON, "a package index, and mini-swe-agent to compare sizes with")
pytestmark = pytest.mark.timeout(900)


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def kilobytes(venv):
    """What was installed, less the pip that every new environment has."""
    return int(run("du", "-sk", "--exclude=pip", "--exclude=setuptools", "--exclude=pkg_resources", venv).split()[0])


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT, tmp_path / "project", ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    shutil.copy(ROOT / ".gitignore", tmp_path / "project")
    commit_all(tmp_path / "project")
    return tmp_path / "project"


def test_make_run_sets_up_and_starts(project):
    output = run("make", "-s", "run", f"PYTHON={sys.executable}", "ARGS=--demo 'calc (17+25)*3'", cwd=project)
    assert "126" in output


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_away_from_the_project_in_a_fifth_of_minis_space(source, project, tmp_path):
    run(sys.executable, "-m", "venv", venv := tmp_path / "venv")
    package = f"git+{project.as_uri()}"
    if source == "wheel":
        run(venv / "bin/pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, project)
        [package] = tmp_path.glob("*.whl")
    run(venv / "bin/pip", "install", "-c", ROOT / "constraints.txt", package)
    shutil.rmtree(project)

    cli = Runner(tmp_path, str(venv / "bin/treadle"))
    with Endpoint(in_order(bash("echo hi > made"), Reply("Done."))) as endpoint:
        assert cli.run(endpoint, cli.task_args()).stdout == "Done.\n"
    assert (cli.work / "made").exists() and cli.trajectory["info"]["model_stats"]["instance_cost"] > 0
    assert "sessions.md" in cli.run(None, ["--demo", "doc session"]).stdout
    cli.close()
    assert 5 * kilobytes(venv) <= kilobytes(Path(MINI_PYTHON).parents[1])

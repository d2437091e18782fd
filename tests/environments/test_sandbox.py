"""What the sandbox holds in, and what it still lets work. Every file and socket here is the test's own."""

import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.commands import output_of, run, start
from support.runner import commit_all, git

from treadle import BubblewrapEnvironment
from treadle.core.errors import ConfigError


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    write(tmp_path / "home/.ssh/id", "secret")
    return tmp_path / "home"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_only_the_working_folder_keeps_changes(make, work, home):
    sandbox = make("bubblewrap")
    output_of(sandbox, "touch inside ../outside ~/scratch /tmp/scratch")
    assert (work / "inside").exists() and not (work.parent / "outside").exists() and not (home / "scratch").exists()
    assert output_of(sandbox, "for place in / /usr /etc; do [ -w $place ] && echo $place; done; true") == ""
    assert output_of(sandbox, "grep CapEff /proc/self/status").split()[1] == "0" * 16


def test_secrets_in_files_and_variables_are_hidden(make, work, home, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "secret")
    monkeypatch.setenv("TREADLE_HOME", str(work / "state/treadle"))
    write(work / "state/treadle/.env", "secret")
    write(home.parent / "neighbour/file", "secret")
    sandbox = make("bubblewrap")
    shown = run(sandbox, "cat ~/.ssh/id state/treadle/.env ../neighbour/file /proc/[0-9]*/environ; env")[1]
    assert b"PATH=" in shown and b"=secret" not in shown and shown.count(b"No such file") >= 3
    assert run(sandbox, "mv state moved")[0] == 1


def test_git_can_be_read_but_not_changed(make, work):
    for repository in (work / "vendored", work):
        write(repository / "file", "text")
        commit_all(repository)
    sandbox = make("bubblewrap")
    assert output_of(sandbox, "echo more >> file; git status --short") == " M file\n"
    for command in ("touch .git/hooks/x", "git config a.b c", "mv .git x", "touch vendored/.git/x", "mv vendored x"):
        assert run(sandbox, command)[0], command


def test_no_submodule_that_git_status_enters_can_be_changed(make, work):
    for repository in ("libs/a/deps/nested", "libs/a", "libs/empty", "libs/gone", "."):
        write(work / repository / "file", "text")
        commit_all(work / repository)
    for name in ("empty", "gone"):
        shutil.rmtree(work / "libs" / name)
    (work / "libs/empty").mkdir()
    sandbox = make("bubblewrap")
    assert output_of(sandbox, "echo more >> libs/a/deps/nested/file; git status --short") == " m libs/a\n"
    for module in ("a", "a/deps/nested", "empty", "gone"):
        assert b"Read-only" in run(sandbox, f"mkdir -p libs/{module}/.git/made")[1], module


def test_a_git_folder_under_another_name_is_read_only_too(make, work):
    git(work, "init", "--separate-git-dir", ".store")
    assert b"Read-only" in run(make("bubblewrap"), "git config a.b c")[1]


def test_a_folder_with_no_git_gets_none_while_any_sandbox_is_open_and_is_left_as_it_was(make, work):
    first, second = make("bubblewrap"), make("bubblewrap")
    start(second)
    assert b"Read-only" in run(first, "git init")[1]
    first.close()
    assert b"Read-only" in run(second, "git init")[1]
    second.close()
    assert list(work.iterdir()) == []
    with make("bubblewrap", writable=[".git"]) as opened:
        output_of(opened, "git init")
    assert (work / ".git/HEAD").exists()


def test_the_next_sandbox_clears_the_placeholder_that_a_hard_kill_left(make, work):
    program = (
        "import os, treadle; box = treadle.BubblewrapEnvironment(); box.run('', len, treadle.Cancel()); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=work, check=True)
    assert list(work.iterdir()) == [work / ".git"]
    with make("bubblewrap") as sandbox:
        start(sandbox)
    assert list(work.iterdir()) == []


def test_no_program_can_be_put_where_the_host_looks_for_one(make, work, monkeypatch):
    for name in (".venv/bin", "own-python/lib"):
        (work / name).mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{work}/.venv/bin:tools/bin:/usr/bin:/bin")
    monkeypatch.setattr(sys, "prefix", str(work / "own-python"))
    with make("bubblewrap") as sandbox:
        for command in ("touch .venv/bin/x", "mv .venv x", "mkdir -p tools/bin", "touch own-python/lib/x"):
            assert run(sandbox, command)[0], command
        output_of(sandbox, "touch .venv/other")
    assert sorted(path.name for path in work.iterdir()) == [".venv", "own-python"]
    output_of(make("bubblewrap", writable=[".venv/bin"]), "touch .venv/bin/x")


def test_git_works_in_a_subfolder_and_in_a_linked_work_tree(make, work, home):
    write(work / "sub/file", "text")
    commit_all(work)
    git(work, "worktree", "add", str(home / "linked"))
    for folder in (work / "sub", home / "linked"):
        sandbox = make("bubblewrap", cwd=folder)
        assert output_of(sandbox, "git log --format=%s") == "base\n" and run(sandbox, "git tag x")[0]


def test_links_and_pointers_in_the_working_folder_open_nothing(make, work, home, monkeypatch):
    write(work / ".git", f"gitdir: {home}/.ssh")
    write(work / ".gitmodules", "path = ../home/.ssh/..")
    (work / ".venv/bin").mkdir(parents=True)
    (work / ".venv/bin/python").symlink_to(home / ".ssh/id")
    (work / ".venv/lib").symlink_to(home / ".ssh")
    (work / "bin").symlink_to(home / ".ssh")
    monkeypatch.setenv("PATH", f"{work}/bin:{work}/.venv/bin:{home}:/usr/bin:/bin")
    assert run(make("bubblewrap"), "test -e ~/.ssh")[0] == 1


def test_toolchains_under_the_home_folder_work_without_their_credentials(make, home, monkeypatch):
    write(home / ".cargo/bin/cargo", "#!/bin/sh\ncat ~/.rustup/toolchain")
    write(home / ".rustup/toolchain", "rust\n")
    write(home / ".cargo/credentials.toml", "secret")
    application = write(
        home / ".local/share/pipx/black/bin/black", '#!/bin/sh\ncat "$(dirname "$(realpath "$0")")/../lib/it"'
    )
    write(home / ".local/share/pipx/black/lib/it", "black\n")
    write(home / ".local/share/keyrings/login", "secret")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/black").symlink_to(application)
    monkeypatch.setenv("PATH", f"{home}/.cargo/bin:{home}/.local/bin:/usr/bin:/bin")
    sandbox = make("bubblewrap")
    assert output_of(sandbox, "cargo; black") == "rust\nblack\n"
    assert run(sandbox, "grep -r secret ~") == (1, b"") and run(sandbox, "touch ~/.cargo/bin/x")[0] == 1


def test_a_virtual_environment_finds_its_python(make, work):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", work / ".venv"], check=True)
    assert output_of(make("bubblewrap"), ".venv/bin/python -c 'import json; print(json.dumps(42))'") == "42\n"


def test_the_network_and_the_hosts_sockets_are_cut_off_unless_opened(make):
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server(f"{folder}/socket", family=socket.AF_UNIX),
    ):
        by_port, by_path = f": < /dev/tcp/127.0.0.1/{server.getsockname()[1]}", "test -S socket"
        closed, opened = (
            make("bubblewrap", cwd=folder),
            make("bubblewrap", cwd=folder, network=True, writable=["socket"]),
        )
        assert [run(sandbox, command)[0] for sandbox in (closed, opened) for command in (by_port, by_path)] == [
            1,
            1,
            0,
            0,
        ]


def test_settings_open_paths(make, work, home):
    write(home / "data/file", "shown")
    write(home / "treadle/.env", "secret")
    (home / "cache").mkdir()
    (work / ".git").mkdir()
    sandbox = make("bubblewrap", readable=["~"], writable=["~/cache", ".git"])
    assert output_of(sandbox, "cat ~/data/file; ls -A ~/treadle; touch ~/cache/made .git/made") == "shown"
    assert (home / "cache/made").exists() and run(sandbox, "touch ~/data/file")[0] == 1
    with pytest.raises(ConfigError, match=r"environment\.readable names .*nowhere"):
        start(make("bubblewrap", readable=["~/nowhere"]))


def test_the_home_folder_is_refused_as_a_working_folder(make, home):
    with pytest.raises(ConfigError, match="project's folder"):
        start(make("bubblewrap", cwd=home))


def test_where_it_cannot_work_it_says_why_and_runs_nothing(work):
    refusing = write(work / "bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    for program, words in ((refusing, "(?s)uid map.*user namespaces"), (Path("/no/bwrap"), "apt install bubblewrap")):
        with pytest.raises(ConfigError, match=words):
            run(BubblewrapEnvironment(cwd=work, executable=program), "touch ran")
    assert not (work / "ran").exists()

import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.runner import commit_all

from treadle.core.errors import TreadleError
from treadle.workspace.checkpoints import Change, Checkpoints, Restored

TOO_LARGE = "truncate -s 11M"


class Project:
    def __init__(self, scratch):
        self.root, self.store = scratch / "work", scratch / "store"
        self.root.mkdir()
        (self.root / "tracked").write_text("one\ntwo\n")
        commit_all(self.root)
        self.checkpoints = Checkpoints.find(self.root, self.store)

    def shell(self, script):
        identity = 'git() { command git -c user.name=Test -c user.email=test@example.com "$@"; }'
        subprocess.run(["bash", "-ec", f"{identity}\n{script}"], cwd=self.root, check=True, capture_output=True)

    def take(self):
        return self.checkpoints.take().tree

    def turn(self, script):
        before = self.take()
        self.shell(script)
        return before, self.take()

    def undo(self, turn):
        return self.checkpoints.restore([turn[::-1]])

    def files(self):
        return {name: found for name, found in contents(self.root).items() if ".git" not in name.split("/")}


def contents(folder):
    found = {}
    for path in folder.rglob("*"):
        if path.is_symlink() or path.is_file():
            data = os.readlink(path) if path.is_symlink() else path.read_bytes()
            found[str(path.relative_to(folder))] = (stat.filemode(path.lstat().st_mode), data)
    return found


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


ROUND_TRIPS = {
    "edits": ("echo mine > untracked", "echo x > tracked; rm untracked; mkdir -p a/b; echo new > a/b/added"),
    "modes": ("echo s > key; chmod 600 key; echo r > run; chmod 555 run", "rm key; chmod 644 run; chmod +x tracked"),
    "links": ("ln -s tracked a; ln -s nowhere b; echo c > c", "ln -sf c a; rm b; echo b > b; ln -sf tracked c"),
    "names": (r"""touch -- -rf '*' ' a' $'b\nc' $'\xff\t' 'd"\' 文件 ':(x)' $(printf %0250d 1)""", "rm ./*"),
    "swaps": ("mkdir d; echo 1 > d/f; git add d", "rm -r d tracked; echo 2 > d; mkdir -p tracked/e/f; touch tracked/g"),
    "folder to link": ("mkdir d; echo 1 > d/f; git add d; sleep 0.1", "mv d e; ln -s e d"),
    "link to folder": ("mkdir e; echo 1 > e/f; ln -s e d", "rm d; mkdir d; echo 2 > d/f"),
    "same size and time": ("touch -d @9 tracked; sleep 0.1", "echo 1234567 > tracked; touch -d @9 tracked"),
    "line ends": (
        r"git config core.autocrlf true; echo '* text ident' > .gitattributes; printf '$Id: x $\r\nb\n' > mixed",
        "rm mixed",
    ),
    "tracked but ignored": ("mkdir o; touch o/t o/u; git add o/t; echo o > .gitignore", "echo x > o/t"),
    "beside ignored files": ("echo '*.log' > .gitignore; mkdir -p l/m; touch l/m/a.log", "touch l/new l/m/new"),
    "nested repository": ("git init n; echo 1 > n/f", "echo 2 > n/f; touch n/g"),
    "submodule": (
        "git init ../o; echo 1 > ../o/f; git -C ../o add f; git -C ../o commit -m f;"
        "git -c protocol.file.allow=always submodule add ../o s",
        "echo 2 > s/f; touch s/g",
    ),
    "history rewritten": (
        "",
        "git rm tracked; git commit --amend --allow-empty -m x; git -c gc.reflogExpire=now gc --prune=now",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("setup", "script"), ROUND_TRIPS.values(), ids=ROUND_TRIPS)
def test_undo_and_redo_are_exact(project, setup, script):
    project.shell(setup)
    before = project.files()
    turn = project.turn(script)
    after = project.files()
    assert after != before and project.checkpoints.changes(*turn) and project.checkpoints.diff(*turn)
    assert project.undo(turn).left_alone == [] and project.files() == before
    assert project.checkpoints.restore([turn]).left_alone == [] and project.files() == after


TREES = st.dictionaries(
    st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join),
    st.sampled_from([b"", b"1", b"\0\r\n", "a", "../b", ".."]),
    max_size=5,
)


@settings(max_examples=25)
@given(st.lists(TREES, min_size=2, max_size=4))
def test_any_tree_can_be_turned_into_any_other(trees):
    with tempfile.TemporaryDirectory() as scratch:
        project, taken = Project(Path(scratch)), []
        for tree in trees:
            project.shell("git add -A; rm -rf ./*")
            for name, content in tree.items():
                if not any(name.startswith(f"{other}/") for other in tree):
                    path = project.root / name
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.symlink_to(content) if isinstance(content, str) else path.write_bytes(content)
            taken.append((project.take(), project.files()))
        current = taken[-1][0]
        for wanted, files in taken:
            assert project.checkpoints.restore([(current, wanted)]).left_alone == [] and project.files() == files
            current = wanted


def test_changes_are_counted_and_the_diff_applies(project):
    project.shell("echo old > gone")
    turn = project.turn("printf 'one\\n2\\n3' > tracked; rm gone; echo new > 新; chmod +x 新")
    after = project.files()
    assert project.checkpoints.changes(*turn) == [
        Change("gone", "deleted", 0, 1),
        Change("tracked", "modified", 2, 1),
        Change("新", "added", 1, 0),
    ]
    project.undo(turn)
    subprocess.run(["git", "apply"], input=project.checkpoints.diff(*turn), cwd=project.root, check=True)
    assert project.files() == after


def test_an_unchanged_tree_keeps_its_name(project):
    before, after = project.turn("touch tracked")
    assert before == after and project.checkpoints.diff(before, after) == b""


def test_what_the_user_did_since_is_left_alone_and_named(project):
    project.shell("mkdir d ../outside; touch gone d/f e")
    turn = project.turn("echo x > tracked; touch added plain; rm -r gone d e")
    project.shell("echo mine | tee added gone; rm tracked; ln -s ../outside d; mkdir e; touch e/mine")
    expected = project.files()
    del expected["plain"]
    assert project.undo(turn) == Restored(["plain"], ["added", "d/f", "e", "gone", "tracked"])
    assert project.files() == expected and not os.listdir(project.root.parent / "outside")


def test_a_restore_that_was_cut_short_can_be_repeated(project):
    turn = project.turn("echo x > tracked; touch added")
    project.shell("rm added")
    assert project.undo(turn) == project.undo(turn) == Restored(["added", "tracked"], [])


def test_oversized_files_are_named_and_never_deleted_or_overwritten(project):
    project.shell(f"{TOO_LARGE} shrinks stays")
    turn = project.turn(f"echo small > shrinks; {TOO_LARGE} tracked new")
    after = project.files()
    assert project.checkpoints.take().left_out == ("new", "stays", "tracked")
    assert project.undo(turn) == Restored([], ["new", "shrinks", "tracked"]) and project.files() == after


def test_a_file_that_was_ignored_is_not_taken_for_a_new_one(project):
    project.shell("printf '.env\\ndata/\\n' > .gitignore; mkdir -p data/in; echo precious | tee .env data/in/f")
    before = project.files()
    turn = project.turn("rm .gitignore")
    assert project.checkpoints.changes(*turn) == [Change(".gitignore", "deleted", 0, 2)]
    assert project.undo(turn).restored == [".gitignore"] and project.files() == before


def test_what_could_not_be_read_is_not_taken_for_new(project):
    project.shell("mkdir volume; touch volume/data locked; chmod 0 volume locked")
    script = """if True:
        import sys; from pathlib import Path; from treadle.workspace.checkpoints import Checkpoints
        taken = Checkpoints.find(Path(), Path(sys.argv[1])).take()
        print(taken.tree, *taken.left_out)
    """
    like_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    command = [*like_a_user, sys.executable, "-c", script, project.store]
    before, *left_out = subprocess.check_output(command, cwd=project.root, text=True).split()
    project.shell("chmod 700 volume locked")
    assert left_out == ["locked", "volume/"]
    assert project.undo((before, project.take())) == Restored([], ["locked", "volume/data"])


def test_files_behind_an_ignored_link_count_as_gone(project):
    project.shell("mkdir d; touch d/f; git add d; echo /d > .gitignore; sleep 0.1")
    assert project.checkpoints.changes(*project.turn("mv d ../e; ln -s ../e d")) == [Change("d/f", "deleted", 0, 0)]


def test_ignored_files_are_neither_saved_nor_mentioned(project):
    project.shell("echo '*.env' > .git/info/exclude; echo hunter2 > a.env")
    turn = project.turn("echo hunter2 > b.env")
    assert project.checkpoints.changes(*turn) == [] and project.undo(turn) == Restored([], [])
    assert not any(b"hunter2" in data for _, data in contents(project.store).values())


def test_too_much_data_is_refused_before_any_is_copied(project):
    project.shell("truncate -s 10M data{1..210}")
    with pytest.raises(TreadleError, match=r"2\.1 GB.*gitignore"):
        project.take()


def test_the_repository_is_untouched_and_none_of_its_programs_run(project, monkeypatch):
    project.shell(r"""
        printf '#!/bin/sh\ntouch "%s/../ran"\n' "$PWD" > ../program; chmod +x ../program
        echo '* filter=f diff=f' > .gitattributes; cp ../program .git/hooks/post-index-change
        for key in core.fsmonitor core.pager diff.external diff.f.textconv filter.f.{clean,smudge}; do
            git config $key "$PWD/../program"
        done""")
    monkeypatch.setenv("GIT_DIR", str(project.root / ".git"))  # as inside a hook
    before = contents(project.root / ".git")
    turn = project.turn("echo x > tracked")
    assert b"+x" in project.checkpoints.diff(*turn) and project.undo(turn).restored == ["tracked"]
    assert contents(project.root / ".git") == before and not (project.root.parent / "ran").exists()


def test_a_linked_work_tree_is_found_from_a_folder_in_it_which_undo_keeps(project):
    project.shell("git worktree add ../linked; mkdir ../linked/here")
    here = project.root.parent / "linked/here"
    project.checkpoints = Checkpoints.find(here, project.store)
    assert project.undo(project.turn("touch ../linked/here/f")).restored == ["here/f"] and here.is_dir()


def test_there_are_none_without_a_repository_or_git(project, monkeypatch):
    assert Checkpoints.find(project.root.parent, project.store) is None
    monkeypatch.setenv("PATH", "")
    assert Checkpoints.find(project.root, project.store) is None


def test_treadle_s_own_files_inside_the_tree_are_left_out(project, monkeypatch):
    monkeypatch.setenv("TREADLE_HOME", str(project.root / "own"))
    project.checkpoints = Checkpoints.find(project.root, project.root / "own/checkpoints")
    before, after = project.turn("touch own/journal")
    assert before == after


def test_several_processes_share_one_store(project):
    script = """if True:
        import sys; from pathlib import Path; from treadle.workspace.checkpoints import Checkpoints
        checkpoints = Checkpoints.find(Path(), Path(sys.argv[1]))
        for number in range(5):
            before = checkpoints.take().tree
            Path(sys.argv[2]).write_text(f"{number}\\n")
            assert f"+{number}".encode() in checkpoints.diff(before, checkpoints.take().tree)
    """
    processes = [subprocess.Popen([sys.executable, "-c", script, project.store, n], cwd=project.root) for n in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_old_checkpoints_are_pruned_and_later_ones_still_work(project, monkeypatch):
    project.shell("head -c 3000000 /dev/urandom > old")
    old = project.turn("rm old")
    (abandoned := project.store / "other.checkpoints").touch()
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 40 * 86_400)
    recent = project.turn("rm tracked")
    with pytest.raises(TreadleError, match="pruned after 30 days"):
        project.undo(old)
    assert project.undo(recent).restored == ["tracked"] and (project.root / "tracked").read_text() == "one\ntwo\n"
    assert not abandoned.exists() and sum(path.stat().st_size for path in project.store.iterdir()) < 1_000_000


def test_faults_name_the_cause_and_the_cure(project):
    project.take()
    (store,) = project.store.iterdir()
    store.write_text("damaged " * 100)
    with pytest.raises(TreadleError, match="delete it"):
        project.take()
    shutil.rmtree(project.store)
    project.shell("echo damaged > .git/index")
    with pytest.raises(TreadleError, match=r"index.*git status"):
        project.take()

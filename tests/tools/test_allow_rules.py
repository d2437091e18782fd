"""Allow rules hold for every command that bash would really run."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.scripts import sh

from treadle.core.settings import AgentSettings
from treadle.tools.approval import Permissions, kinds_of, only_looks


def allows(line, *rules):
    return Permissions(AgentSettings(whitelist_actions=rules or ("ls", "git (status|log)", "cat src/"))).allows(
        sh(line)
    )


@pytest.mark.parametrize(
    "line",
    [
        "ls",
        "ls -la 'a b' \"c\" *.py",
        "ls && git status; git log | cat src/x",
        "ls\nls # note",
        "ls '$(x)' 汉",
        "ls \\;",
        'ls my\\ notes "a\nb"',
    ],
)
def test_a_chain_of_allowed_commands_is_allowed(line):
    assert allows(line)


@pytest.mark.parametrize(
    "line",
    [
        *["", "lsof", "ls/x", "ls-files", "git push", "ls || rm x", "ls | sh", "ls &", "ls `x`", 'ls "$(x)"', "ls $X"],
        *["ls <(x)", "ls < x", "ls 2>&1", "ls <<E\n$(x)\nE", "PATH=. ls", "(ls)", "ls() { x; }; ls", "ls 'open"],
        *["ls\n\\\nrm x", "ls\rx", "ls\\\nof", "if ls; then ls; fi", "ls \\ #;x", "ls " + "&& ls " * 3000 + "&& x"],
        *["ls [[\\ #&`x`", "ls ]\\ #>x", "ls &&\\ ls", "ls\xa0x", "\ufeffls", "ls\x0bx"],
    ],
    ids=lambda line: line[:20],
)
def test_anything_else_needs_approval(line):
    assert not allows(line)


PIECES = [*" \t\n\r;&|<>()`$\\'\"#{}[]=!*~-", "ls", " ls ", "ls ", "x", " x", "&&", "$(", "\\\n", "==", "\xa0"]
PIECES += ["\\ ", "\\ #", "#;x", "[[", "&&ls"]


@settings(max_examples=1500)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=8))
def test_bash_runs_nothing_but_what_was_allowed(pieces, tmp_path_factory):
    line = "ls " + "".join(pieces)
    if allows(line, "ls"):
        folder = tmp_path_factory.mktemp("line")
        watch = f"ls() {{ :; }}; command_not_found_handle() {{ : > {folder}/ran; }}; PATH=/nowhere\n"
        subprocess.run(["bash", "-c", watch + line], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
        assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("approved", "also", "but_not"),
    [
        ("git status -s | head", "git status; head -3 x", "git push"),
        ("pytest -q", "pytest tests/x.py", "pytest-watch"),
        ("python -c 'print(1)'", "python -c 'print(1)'", "python -c 'import os'"),
        ("sed -n 1p x", "sed -n 1p x", "sed -n '1e id' x"),
        ("rm build/x", "rm build/x", "rm build/x -r ."),
        ("rm x …", "rm x …", "rm x -r ."),
        ("/usr/bin/git status", "/usr/bin/git status -s", "/usr/bin/git push"),
        ("npm exec tsc", "npm exec tsc", "npm exec other"),
        ("docker exec db ls", "docker exec db ls", "docker exec db rm x"),
    ],
)
def test_allowing_such_commands_stays_narrow(approved, also, but_not):
    permissions = Permissions(AgentSettings())
    permissions.allow_like(sh(approved))
    assert permissions.allows(sh(also)) and not permissions.allows(sh(but_not))


def test_a_command_that_is_not_plain_has_no_kind():
    assert kinds_of(sh("make > log")) == []


def test_a_question_may_run_what_only_looks():
    looking = ["cat pre-exec.sh | wc -l", "git diff --no-ext-diff", "find . -name '*.py'"]
    changing = ["find . -del''ete", "find . -{delete,}", "git diff --output=x", "cat a > b", "git stash"]
    assert [line for line in looking + changing if only_looks(sh(line))] == looking

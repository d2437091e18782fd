import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.endpoint import Endpoint, Reply, in_order
from support.runner import git

from treadle.workspace.instructions import project_instructions


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    git(tmp_path, "init", "project")
    return tmp_path / "project"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def skill(place, name, description):
    write(place / f".agents/skills/{name}/SKILL.md", f"---\nname: {name}\ndescription: {description}\n---\nThe body.\n")


def test_a_project_without_any_says_nothing(root):
    write(root / "AGENTS.md", "\n")
    assert project_instructions(root) == ""


def test_files_come_from_the_root_down_to_the_folder_and_no_further(root):
    for name in ("../AGENTS.md", "AGENTS.md", "a/b/AGENTS.md", "a/b/c/AGENTS.md", "other/AGENTS.md"):
        write(root / name, f"rule of {name}")
    rules = [line for line in project_instructions(root / "a/b").splitlines() if line.startswith("rule")]
    assert rules == ["rule of AGENTS.md", "rule of a/b/AGENTS.md"]


def test_outside_a_repository_only_the_folder_counts(root):
    write(root.parent / "AGENTS.md", "above")
    write(root.parent / "plain/AGENTS.md", "right here")
    text = project_instructions(root.parent / "plain")
    assert "right here" in text and "above" not in text


def test_a_huge_file_is_cut_and_does_not_crowd_out_a_nearer_one(root):
    write(root / "AGENTS.md", "x" * 5_000_000)
    write(root / "a/AGENTS.md", "near rule")
    text = project_instructions(root / "a")
    assert len(text) < 65_000 and "near rule" in text and "The file goes on" in text


@pytest.mark.parametrize("target", ["../private.md", ".env", ".git/config", "AGENTS.md", "pipe.md", "missing.md"])
def test_a_link_pulls_in_nothing_private(root, target):
    write(root.parent / "private.md", "secret")
    write(root / ".env", "secret")
    os.mkfifo(root / "pipe.md")
    (root / "AGENTS.md").symlink_to(target)
    skill(root.parent / "elsewhere", "hidden", "secret")
    (root / ".agents").symlink_to("../elsewhere/.agents")
    assert project_instructions(root) == ""


def test_a_link_to_another_page_of_the_project_is_followed(root):
    write(root / "docs/rules.md", "Use tabs.")
    (root / "AGENTS.md").symlink_to("docs/rules.md")
    assert "Use tabs." in project_instructions(root)


def test_skills_are_listed_without_their_bodies_and_the_nearest_wins(root):
    skill(root, "deploy", ">\n  Ships the\n  service.")
    skill(root, "colons", "Use when: a release is due")
    skill(root.parent / "home", "deploy", "Mine.")
    skill(root.parent / "home", "notes", "Takes notes.")
    write(root / ".agents/skills/broken/SKILL.md", "No front matter.")
    assert project_instructions(root).splitlines()[1:] == [
        f"- colons: Use when: a release is due ({root}/.agents/skills/colons/SKILL.md)",
        f"- deploy: Ships the service. ({root}/.agents/skills/deploy/SKILL.md)",
        f"- notes: Takes notes. ({root.parent}/home/.agents/skills/notes/SKILL.md)",
    ]


def test_files_from_windows_or_pasted_from_the_web_read_like_any_other(root):
    write(root / "AGENTS.md", "\ufeff用制表符\r\n缩进\r\n")
    write(root / ".agents/skills/a/SKILL.md", "\ufeff\r\n--- \r\nname: a\r\ndescription:\xa0Größe\r\n---\r\n")
    text = project_instructions(root)
    assert ">\n用制表符\n缩进\n<" in text and "- a: Größe (" in text


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text() | st.lists(st.sampled_from(['"\\ud800"', '"\\UFFFFFFFF"', *"[]{}&*!:a \n"])).map("".join))
def test_no_front_matter_stops_the_start(root, description):
    skill(root, "fuzzed", description)
    assert len(project_instructions(root).encode().splitlines()) in (0, 2)


def test_the_model_is_given_them_as_text_unless_they_are_turned_off(cli):
    write(cli.work / "AGENTS.md", "Indent with {{ tabs }} only.")
    skill(cli.work, "deploy", "Ships {% it %}.")
    with Endpoint(in_order(Reply("Hello."), Reply("Hello."))) as endpoint:
        cli.run(endpoint, cli.task_args())
        cli.run(endpoint, cli.task_args("agent.project_instructions=false"))
    given, off = (request.text for request in endpoint.requests)
    assert "Indent with {{ tabs }} only." in given and "Ships {% it %}." in given and "Indent" not in off

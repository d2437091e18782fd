"""Taking a turn back from the command line."""

import time

import pytest
from support.endpoint import Endpoint, Reply, bash, in_order
from support.runner import commit_all, git, wait_for


def files(cli):
    return {path.name: path.read_text() for path in cli.work.iterdir() if path.is_file()}


def turn(cli, task, *commands):
    replies = iter([*map(bash, commands), Reply("Done.")])
    with Endpoint(lambda _: next(replies)) as endpoint:
        run = cli.run(endpoint, [*cli.task_args(task=task), "-s", "s"])
    assert run.code == 0, run.output
    return run, endpoint.requests[0].text


def repository(cli):
    (cli.work / "tracked").write_text("committed\n")
    commit_all(cli.work)
    (cli.work / "untracked").write_text("an hour of work\n")


def test_turns_are_undone_and_redone_one_by_one(cli):
    repository(cli)
    states, status = [files(cli)], git(cli.work, "status", "--porcelain")
    for task, command in [("First.", "echo changed > tracked; rm untracked"), ("Second.", "echo new > added")]:
        turn(cli, task, command)
        states.append(files(cli))
    assert "+new" in cli.run(None, ["diff", "s"]).stdout
    for command, state in [("undo", 1), ("undo", 0), ("redo", 1), ("redo", 2), ("undo", 1), ("undo", 0)]:
        assert cli.run(None, [command, "s"]).code == 0 and files(cli) == states[state]
    assert git(cli.work, "status", "--porcelain") == status


def test_undo_takes_back_the_conversation_and_names_what_it_left_alone(cli):
    repository(cli)
    turn(cli, "A regrettable task.", "echo new > added; rm untracked")
    (cli.work / "added").write_text("edited since\n")
    assert cli.run(None, ["undo", "s"]).stdout.splitlines() == [
        "In s, took back “A regrettable task.”",
        "  restored    untracked",
        "  left alone  added (changed since, or too large to keep)",
    ]
    assert files(cli) == {"tracked": "committed\n", "untracked": "an hour of work\n", "added": "edited since\n"}
    assert "regrettable" not in turn(cli, "Another.")[1]


def test_the_user_is_told_of_a_file_that_undo_could_not_bring_back(cli):
    repository(cli)
    (cli.work / "huge.bin").write_bytes(bytes(11 * 2**20))
    assert "huge.bin" in turn(cli, "Go.", "touch added")[0].stderr


def test_a_turn_goes_on_when_no_checkpoint_can_be_taken(cli):
    repository(cli)
    (cli.work / ".git/index").write_text("damaged")
    run, _ = turn(cli, "Go.", "touch added")
    assert "git status" in run.stderr and "added" in files(cli)


def test_undo_says_when_it_cannot_bring_files_back(cli):
    turn(cli, "Outside git.", "touch added")
    said = cli.run(None, ["undo", "s"]).stdout
    assert "“Outside git.”" in said and "stays changed" in said and "added" in files(cli)


@pytest.mark.parametrize("resumed", [False, True])
def test_what_the_user_changed_after_a_kill_is_left_alone(cli, resumed):
    repository(cli)
    with Endpoint(in_order(bash("touch added"), bash("touch ../began; sleep 60"), Reply("Done."))) as endpoint:
        process = cli.start(endpoint, [*cli.task_args(), "-s", "s"])
        assert wait_for((cli.root / "began").exists)
        process.kill()
        process.wait()
        time.sleep(0.05)  # files are stamped by a coarser clock than events
        (cli.work / "untracked").write_text("another hour\n")
        assert not resumed or cli.run(endpoint, ["resume", "s", "-y"]).code == 0
    said = cli.run(None, ["undo", "s"]).stdout
    assert "left alone  untracked" in said and files(cli) == {"tracked": "committed\n", "untracked": "another hour\n"}


def test_a_file_that_the_user_changed_in_the_middle_of_a_turn_is_left_alone_whole(cli):
    repository(cli)
    with Endpoint(
        in_order(bash("echo 1 >> tracked"), bash("echo 3 >> tracked; touch new"), Reply("Done."))
    ) as endpoint:
        cli.run(endpoint, [*cli.task_args("agent.step_limit=1"), "-s", "s"])
        (cli.work / "tracked").write_text("committed\n1\n2\n")
        assert cli.run(endpoint, ["resume", "s", "-y", "-c", "agent.step_limit=9"]).code == 0
    assert "left alone  tracked" in cli.run(None, ["undo", "s"]).stdout
    assert files(cli) == {"tracked": "committed\n1\n2\n3\n", "untracked": "an hour of work\n"}
    cli.run(None, ["redo", "s"])
    assert "redone" in cli.run(None, ["sessions", "show", "s"]).stdout and "new" in files(cli)

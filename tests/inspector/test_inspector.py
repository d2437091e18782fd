"""The inspector in a real terminal."""

from contextlib import closing

import pytest
from support.histories import answered, eventful, hostile, step

from treadle import Journal
from treadle.core import events as e
from treadle.formats.trajectory import write_trajectory
from treadle.journal.session import Session


def store(cli, **sessions):
    with Journal() as journal:
        for name, events in sessions.items():
            journal.create(name, events, cli.work.resolve())


def counting(steps):
    return answered("Count.", *(step(n, f"echo {n}", f"result-{n}.") for n in range(1, steps + 1)))


def test_steps_show_their_reasoning_tokens_and_cost(cli, inspect):
    store(cli, run=eventful())
    viewer = inspect().shows("Submitted", "3 steps", "$1.00", "Be brief.", "step 0/3")
    viewer.press("l", "Step 1  1,000 in (800 cached) · 20 out · $0.2500", "Where to begin?", "$ ls", "a.txt")
    viewer.press("r", "Looking.", without="Where to begin?")
    viewer.press("l", "It was cut off.", "Use pytest.", "step 2/3")
    viewer.press("$", "exit 1", "+new", "step 3/3").press("h", "step 2/3").press("0", "step 0/3")


@pytest.mark.parametrize("keys", ["q", "\x03", "o\x03", "/\x03"])
def test_quitting_leaves_the_terminal_as_it_was(cli, inspect, keys):
    store(cli, run=counting(1))
    viewer = inspect().shows("step 0/2").press(keys)
    assert viewer.exit_code() == 0 and viewer.is_restored


def test_search_goes_round_the_matches_and_scrolls_to_each(cli, inspect):
    deep = step(2, output="filler\n" * 200 + "the Needle [x] is here")
    store(cli, run=answered("Go.", step(1), deep, step(3), step(4, output="needle [x] again")))
    viewer = inspect("run").shows("step 0/5")
    viewer.press("/needle [x]\r", "match 1/2", "step 2/5", "the Needle [x] is here")
    viewer.press("n", "step 4/5").press("n", "step 2/5").press("N", "step 4/5")
    viewer.press("/quartz\r", "not found")


def test_a_long_run_scrolls_in_both_panes(cli, inspect):
    store(cli, run=[*counting(2000), *answered("Again.", step(0, output="line\n" * 40 + "bottom"))])
    viewer = inspect("run").shows("step 0/2003")
    viewer.press("$h", "2000 $ echo 2000", "step 2002/2003", without="bottom").press("j" * 10, "bottom")


def test_runs_are_stepped_through_and_picked(cli, inspect):
    store(cli, first=answered("Feed the cat."), second=answered("Walk the dog."), third=answered("Sweep."))
    viewer = inspect("second").shows("second 2/3")
    viewer.press("L", "first 3/3", "Feed the cat.").press("HH", "third 1/3")
    viewer.press("o", "Type to filter").press("dog", "Walk the dog.", without="Feed the cat.").press("\r", "second 2/3")


def test_a_batch_is_followed_while_it_runs(cli, inspect):
    write_trajectory(cli.work / "batch/old/old.traj.json", answered("Only a file."))
    with (
        Journal(cli.work / "batch/journal.db") as journal,
        closing(Session(journal, "job", "default", cli.work)) as job,
    ):
        events = counting(3)
        for event in events[:4]:
            job.record(event)
        write_trajectory(cli.work / "batch/job/job.traj.json", events[:1])
        viewer = inspect("batch").shows("job 1/2", "Unfinished", "result-1.", "following")
        for event in events[4:7]:
            job.record(event)
        viewer.shows("result-2.").press("h", "step 1/2", without="following")
        for event in events[7:]:
            job.record(event)
        viewer.shows("Answered", "step 1/4").press("L", "old 2/2", "Only a file.")


def test_a_broken_file_says_why_and_is_shown_once_it_is_mended(cli, inspect):
    (cli.work / "run.traj.json").write_text('{"messages": [')
    viewer = inspect(".").shows("Cannot read run.traj.json")
    viewer.press("l$n/x\r", "not found")
    write_trajectory(cli.work / "run.traj.json", counting(1))
    viewer.shows("Answered", without="Cannot read")


def test_markup_and_control_characters_are_shown_as_text(cli, inspect):
    cli.extra_env["PAGER"] = "cat"
    store(cli, **{"[/run]": hostile()})
    viewer = inspect().shows("[/run]", "[bold]x[/nothing]", r"\x1b[2J")
    viewer.press("l", "step 1/2", r"\x9b\u202e").press("e$", "step 2/2").press("o", "Type to filter")
    assert '"type": "model_reply"' in viewer.raw
    assert not any(sequence in viewer.raw for sequence in ("\x1b]0;taken", "\x9b", "\u202e"))


@pytest.mark.parametrize(
    ("args", "words"), [(["rum"], "Did you mean 'run'?"), (["."], "no *.traj.json"), (["run"], "needs a terminal")]
)
def test_what_cannot_be_opened_is_explained(cli, args, words):
    store(cli, run=[e.TurnStarted("Go.")])
    run = cli.run(None, ["inspect", *args])
    assert run.code == 2 and words in run.stderr

"""A journal of each released format opens whole. The files in released/ are never edited."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from support.scripts import shown

from treadle import Agent, Journal, ScriptedModel
from treadle.journal.database import MIGRATIONS

RELEASED = Path(__file__).with_name("released")


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def stored(request):
    return RELEASED / f"format-{request.param}.db"


@pytest.fixture
def journal(stored, tmp_path):
    with Journal(shutil.copy(stored, tmp_path)) as journal:
        yield journal


def holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_every_event_is_as_it_was_written(stored, journal):
    sessions = [json.loads(line) for line in stored.with_suffix(".jsonl").read_bytes().splitlines()]
    assert len(sessions) == 4
    for session in sessions:
        assert holds(msgspec.to_builtins(journal.events(session["name"], session["user"])), session["events"])


def test_its_sessions_can_be_searched_and_continued(journal):
    assert [hit.session for hit in journal.search("退款", "second")] == ["窗口 1"]
    assert [hit.session for hit in journal.search("deploy")] == ["crashed"]
    for name, remembered in [("eventful", "So far, so good."), ("fork", "计算器"), ("crashed", "unknown")]:
        model = ScriptedModel(["Going on."])
        with Agent(model, tools=[], session=name, journal=journal) as agent:
            assert agent.run("And now?").text == "Going on."
        assert remembered in shown(model.prompts[0]) and "A turn to undo." not in shown(model.prompts[0])

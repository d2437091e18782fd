"""The manual agrees with the code."""

import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from treadle import events
from treadle.config.schema import all_keys

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {
    f"{path.stem}-{number}": code
    for path, text in PAGES.items()
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M), 1)
}


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_an_example_runs(code, tmp_path):
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_reference_has_every_key_and_no_other():
    rows = [line.split("|")[1] for line in PAGES[ROOT / "docs/configuration.md"].splitlines() if line.startswith("| `")]
    listed = {key for row in rows for key in re.findall(r"`([a-z]+\.[\w.]+)`", row)}
    assert listed == set(all_keys())


def test_no_page_or_message_names_a_key_that_does_not_exist():
    known = set(all_keys())
    for path, text in PAGES.items():
        for key in re.findall(r"(?:`|-c '?)((?:model|environment|context|run)\.[a-z_]+)(?=[`=:])", text):
            assert key in known | {"model.price", "context.cancel", "run.task"} or path.stem == "mini-swe-agent", path


def test_every_event_and_field_is_described():
    rows = {line.split("|")[1]: line for line in PAGES[ROOT / "docs/journal.md"].splitlines() if line.startswith("| `")}
    for kind in get_args(events.Event):
        [row] = [line for first, line in rows.items() if f"`{kind.__struct_config__.tag}`" in first]
        assert all(f"`{field}`" in row for field in kind.__struct_fields__ if field != "at"), kind


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", text):
            page = (path.parent / target).resolve() if target else path
            assert page.exists(), f"{path.name}: {target}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(page, ""), re.M)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                anchor
            )

"""The settings files that mini-swe-agent ships, read from its installed package."""

import ast
import json
import re
import subprocess
from pathlib import Path

import pytest
from support.endpoint import Endpoint, Reply, bash, in_order
from support.oracles import oracle
from support.runner import KEY, MARKER

from treadle.config.schema import all_keys

FORMS = {
    "calls": bash,
    "backticks": lambda command: Reply(f"THOUGHT: Next.\n\n```mswea_bash_command\n{command}\n```"),
    "xml": lambda command: Reply(f"THOUGHT: Next.\n\n<mswea_bash_command>{command}</mswea_bash_command>"),
}
FILES = {
    "default.yaml": "backticks",
    "mini.yaml": "calls",
    "mini_textbased.yaml": "backticks",
    "benchmarks/programbench.yaml": "calls",
    "benchmarks/swebench.yaml": "calls",
    "benchmarks/swebench_backticks.yaml": "backticks",
    "benchmarks/swebench_modal.yaml": "calls",
    "benchmarks/swebench_xml.yaml": "xml",
}


@pytest.fixture(scope="module")
def shipped():
    python = oracle("TEST_MINI_PYTHON")
    find = "from importlib.util import find_spec; print(find_spec('minisweagent').origin)"  # without running it
    return Path(subprocess.check_output([python, "-c", find], text=True).strip()).with_name("config")


def test_no_file_is_left_out(shipped):
    assert {path.relative_to(shipped).as_posix() for path in shipped.rglob("*.yaml")} == set(FILES)


@pytest.mark.parametrize("name", FILES)
def test_a_shipped_file_runs_unchanged_to_a_submission(cli, shipped, name):
    act, text = FORMS[FILES[name]], (shipped / name).read_text()
    files = ["benchmarks/swebench.yaml", name] if "modal" in name else [name]  # that one is an overlay
    flags = [word for file in files for word in ("-c", str(shipped / file))]
    if name.startswith("benchmarks/"):
        flags += ["--environment-class", "local", "-c", f"environment.cwd={cli.work}"]
    if "model_name:" not in text:
        flags += ["-m", "openai/gpt-4o"]
    script = in_order(
        act("echo 修好了 $TQDM_DISABLE > patch.txt; cat patch.txt; exit 3"),
        act("seq 100000"),
        Reply("I would rather talk."),
        Reply("I was about to", truncated=True),
        act(f"echo {MARKER} && cat patch.txt"),
    )
    with Endpoint(script) as endpoint:
        for gateway in ("OPENROUTER", "PORTKEY"):
            cli.extra_env |= {f"{gateway}_API_KEY": KEY, f"{gateway}_BASE_URL": f"{endpoint.url}/v1"}
        run = cli.run(endpoint, ["-y", "-t", "Mend the {{ loom }}.", "-o", str(cli.trajectory_path), *flags])
    assert (run.code, run.stdout, cli.exit_status) == (0, "修好了 1\n", "Submitted"), run.stderr
    assert len(endpoint.requests) == 5 and not endpoint.violations
    assert ("bash" in endpoint.requests[0].tools) == (FILES[name] == "calls")
    assert ("Mend the {{ loom }}." in endpoint.requests[0].text) == ("programbench" not in name)
    assert "bash_action" not in endpoint.requests[-1].text, "only the file's own format is taught"

    # The file's templates, and not our plain forms, shaped all that the model was told.
    failed, long, talked, cut = (request.history[-1][2] for request in endpoint.requests[1:])
    assert "<returncode>3</returncode>" in failed or '"returncode": 3' in failed
    assert "output_tail" in long and "100000" in long and len(long) < 16_000
    lines = {line.strip() for line in "".join((shipped / file).read_text() for file in files).splitlines()}
    assert lines & set(filter(None, talked.splitlines())) and talked != cut


def test_a_batch_takes_the_shipped_file(cli, shipped):
    specs = str(shipped / "benchmarks/swebench_backticks.yaml"), f"environment.cwd={cli.work}"
    with Endpoint(in_order(FORMS["backticks"](f"echo {MARKER} && echo mended"))) as endpoint:
        run = cli.run(endpoint, cli.batch_args([{"instance_id": "loom-1", "problem_statement": "Mend it."}], *specs))
    assert run.code == 0, run.stderr
    assert json.loads((cli.root / "batch/preds.json").read_text())["loom-1"]["model_patch"] == "mended\n"


@pytest.mark.parametrize("section", ["agent", "model", "environment"])
def test_every_key_of_its_classes_is_a_setting(shipped, section):
    nodes = (
        node for path in shipped.with_name(f"{section}s").rglob("*.py") for node in ast.parse(path.read_text()).body
    )
    classes = [node for node in nodes if isinstance(node, ast.ClassDef) and node.name.endswith("Config")]
    keys = {
        f"{section}.{field.target.id}" for node in classes for field in node.body if isinstance(field, ast.AnnAssign)
    }
    assert len(keys) > 5 and keys <= set(all_keys())


def test_every_variable_that_it_reads_is_on_our_page(shipped):
    source = "".join(path.read_text() for path in shipped.parent.rglob("*.py"))
    names = set(re.findall(r"""getenv\(\s*["'](MSWEA_\w+)""", source))
    page = (Path(__file__).parents[2] / "docs/mini-swe-agent.md").read_text()
    assert len(names) > 5 and {name for name in names if f"`{name}`" not in page} == set()

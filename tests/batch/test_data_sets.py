import contextlib
import csv
import io
import json
import os
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.batches import jobs, submit
from support.endpoint import Endpoint
from support.needs import need, need_module

from treadle.batch import plan, rows
from treadle.core.errors import ConfigError

ROWS = [
    {"instance_id": "a__b-1", "problem_statement": 'Fix "it", now;\n\n请修复 {{ this }}\u2028please'},
    {"instance_id": "задача-2", "problem_statement": "x" * 200_000},
]


def as_lines(table):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in table)


def as_csv(table, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(table[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(table)
    return text.getvalue()


def loaded(subset, split="test"):
    return [row.fields for row in rows.load(str(subset), split)]


def job_for(row, *specs, subset=None):
    config = plan.configure(specs, subset)
    return plan.make_jobs([rows.Row(row["instance_id"], "here", {"problem_statement": "Go.", **row})], config.settings)[
        0
    ]


@pytest.mark.parametrize("as_windows_saves_it", [False, True])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.jsonl", as_lines(ROWS)),
        ("lines.json", as_lines(ROWS)),
        ("list.json", json.dumps(ROWS, indent=2)),
        (
            "keyed.json",
            json.dumps({row["instance_id"]: {"problem_statement": row["problem_statement"]} for row in ROWS}),
        ),
        ("rows.csv", as_csv(ROWS)),
        ("semicolons.CSV", as_csv(ROWS, ";")),
        ("rows.tsv", as_csv(ROWS, "\t")),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_every_text_format_gives_the_same_rows(tmp_path, name, text, as_windows_saves_it):
    if as_windows_saves_it:
        text = "\ufeff" + f"\n{text}\n\n".replace("\n", "\r\n")
    (tmp_path / name).write_bytes(text.encode())
    assert loaded(tmp_path / name) == ROWS
    assert loaded(tmp_path, "dev") == ROWS


def test_a_folder_is_read_by_split(tmp_path):
    (tmp_path / "data").mkdir()
    for name, table in {"train.jsonl": jobs(1), "test-00000.jsonl": ROWS[:1], "test-00001.jsonl": ROWS[1:]}.items():
        (tmp_path / "data" / name).write_text(as_lines(table))
    assert loaded(tmp_path) == ROWS
    with pytest.raises(ConfigError, match=r"no split 'dev'.*train\.jsonl"):
        loaded(tmp_path, "dev")


def test_what_the_datasets_package_writes_is_read(tmp_path):
    need_module("datasets")
    import datasets

    table = datasets.Dataset.from_list(ROWS)
    table.to_parquet(tmp_path / "rows.parquet")
    datasets.DatasetDict(test=table).save_to_disk(tmp_path / "saved")
    assert loaded(tmp_path / "rows.parquet") == loaded(tmp_path / "saved") == ROWS
    with pytest.raises(ConfigError, match="no split 'dev'"):
        loaded(tmp_path / "saved", "dev")
    (tmp_path / "rows.parquet").write_text("not Parquet")
    with pytest.raises(ConfigError, match="not a Parquet file"):
        loaded(tmp_path / "rows.parquet")


def test_a_known_name_goes_to_the_datasets_package_under_its_current_id(cli):
    """That package takes a folder of the same name before the hub, so no network is needed."""
    need_module("datasets")
    arguments = ["batch", "--subset", "verified", "--split", "test", "-o", "out", "--environment-class", "local", "-y"]
    arguments += cli.options("environment.cwd=.")
    with Endpoint(lambda _: submit("echo patch")) as endpoint:
        offline = cli.run(endpoint, arguments, seconds=120)
        (cli.work / "SWE-bench/SWE-bench_Verified").mkdir(parents=True)
        (cli.work / "SWE-bench/SWE-bench_Verified/test.jsonl").write_text(as_lines(jobs(2)))
        run = cli.run(endpoint, arguments, seconds=120)
    assert offline.code == 2 and "SWE-bench/SWE-bench_Verified" in offline.stderr and "Traceback" not in offline.stderr
    assert run.code == 0 and list(json.loads((cli.work / "out/preds.json").read_text())) == ["job-0", "job-1"]


def test_programbench_brings_its_own_rows_profile_and_images():
    need_module("programbench")
    config = plan.configure([], "programbench")
    made = plan.make_jobs(rows.load("programbench", "dev"), config.settings)
    assert len(made) > 100 and all(job.environment["image"].endswith(":task_cleanroom_v6") for job in made)
    assert (config.settings.run.prediction, config.settings.environment.network) == ("archive", False)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("{oops", "one JSON object"),
        ("[1]", "must be an object"),
        ('{"id": "x", "problem_statement": "Go."}', "instance_id must be"),
        ('{"instance_id": "x"}', "problem_statement is missing"),
        ('{"instance_id": "x", "problem_statement": ["Go."]}', "must be text"),
        ('{"instance_id": "JOB-0", "problem_statement": "Go."}', "line 1"),
        ('{"instance_id": "../up", "problem_statement": "Go."}', "not safe"),
        ('{"instance_id": "preds.json", "problem_statement": "Go."}', "own files"),
    ],
)
def test_a_bad_row_is_refused_by_line_before_anything_is_spent(cli, batch, line, complaint):
    arguments = batch.args([])
    (cli.root / "rows.jsonl").write_text(f"{as_lines(jobs(1))}\n{line}\n")
    run = cli.run(None, arguments)
    assert run.code == 2 and "rows.jsonl, line 3" in run.stderr and complaint in run.stderr
    assert not batch.folder.exists()


@pytest.mark.parametrize(
    "name", [".", "..", "a/b", "a\\b", "a:b", "-rf", "nul", "a ", "a\n", "\x1b[2J", "x" * 201, True]
)
def test_an_id_that_is_no_plain_folder_name_is_refused(tmp_path, name):
    (tmp_path / "rows.json").write_text(json.dumps([{"instance_id": name}]))
    with pytest.raises(ConfigError, match="row 1"):
        loaded(tmp_path / "rows.json")


def test_a_fault_in_a_table_names_the_line_where_its_row_begins(tmp_path):
    (tmp_path / "rows.csv").write_text('instance_id,problem_statement\na,"two\nlines"\nb,one, two\n')
    with pytest.raises(ConfigError, match="line 4: there are more cells"):
        loaded(tmp_path / "rows.csv")


def test_a_table_may_have_a_space_after_each_comma(tmp_path):
    (tmp_path / "rows.csv").write_text('instance_id, problem_statement\na, "one, two"\n')
    assert loaded(tmp_path / "rows.csv") == [{"instance_id": "a", "problem_statement": "one, two"}]


def test_a_template_that_fails_on_one_row_names_it(batch):
    run = batch.run(None, [*jobs(1, repo="a"), jobs(2)[1]], "run.env_startup_command=echo {{repo}}")
    assert run.code == 2 and "line 2" in run.stderr and "'repo' is undefined" in run.stderr


PIECES = ['"instance_id"', "instance_id", '"a"', "1", "null", *'{}[]:,;"\n\r\t\\\0é', '"\\ud800"']


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    st.sampled_from(["a.json", "a.jsonl", "a.csv"]),
    st.binary(max_size=30) | st.lists(st.sampled_from(PIECES)).map(lambda pieces: "".join(pieces).encode()),
)
def test_any_file_is_read_or_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with contextlib.suppress(ConfigError):
        assert all((tmp_path / row["instance_id"]).parent == tmp_path for row in loaded(tmp_path / name))


def test_the_same_flags_pick_the_same_instances_as_in_mini(tmp_path):
    need(python := os.environ.get("TEST_MINI_PYTHON"), "mini-swe-agent")
    (tmp_path / "rows.json").write_text(json.dumps(jobs(40)))
    script = (
        "import json; from minisweagent.run.benchmarks.swebench import filter_instances as pick\n"
        "chosen = pick(json.load(open('rows.json')), filter_spec='job-[12]', slice_spec='2:-3', shuffle=True)\n"
        "json.dump(chosen, open('chosen.json', 'w'))"
    )
    variables = {"HOME": str(tmp_path), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run([python, "-c", script], cwd=tmp_path, env=variables, check=True, capture_output=True)
    ours = rows.select(rows.load(str(tmp_path / "rows.json"), "dev"), "job-[12]", "2:-3", shuffle=True)
    assert [row.fields for row in ours] == json.loads((tmp_path / "chosen.json").read_text())


@pytest.mark.parametrize(
    "flags", [["--slice", "a:b"], ["--slice", "::0"], ["--filter", "("], ["--filter", "x"], ["-i", "x"]]
)
def test_a_selection_that_cannot_work_is_refused(batch, flags):
    run = batch.run(None, jobs(2), flags=flags)
    assert run.code == 2 and flags[0] in run.stderr


@pytest.mark.parametrize(
    ("row", "specs", "image"),
    [
        ({}, [], "docker.io/swebench/sweb.eval.x86_64.own_1776_name-1:latest"),
        ({"image": "new", "image_name": "old"}, [], "new"),
        ({"image": None, "image_name": "old"}, ["environment.image=mine"], "old"),
        ({"image": " ", "docker_image": "older "}, [], "older"),
        ({"lang": "go"}, ["environment.image=mine/{{lang}}"], "mine/go"),
        ({"image_name": "host:5000/x"}, ["programbench"], "host:5000/x:task_cleanroom_v6"),
        ({"image": "unused"}, ["environment.environment_class=local"], None),
    ],
)
def test_each_row_gets_its_own_image(row, specs, image):
    assert job_for({"instance_id": "Own__Name-1", **row}, *specs).environment.get("image") == image


def test_a_bare_setting_keeps_the_swebench_profile_and_a_file_replaces_it(tmp_path):
    (tmp_path / "own.yaml").write_text("agent:\n  step_limit: 7\n")
    kept = plan.configure(["agent.step_limit=7"], None).settings
    own = plan.configure([str(tmp_path / "own.yaml")], None).settings
    assert (kept.environment.cwd, kept.agent.step_limit, kept.run.hide_future_commits) == ("/testbed", 7, True)
    assert (own.environment.cwd, own.agent.instance_template, own.agent.finish) == ("", None, "submit")
    assert kept.environment.environment_class == own.environment.environment_class == "docker"

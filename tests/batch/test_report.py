import json
import re
from itertools import combinations

import pytest
from support.batches import job_of, jobs, submit
from support.endpoint import Endpoint, error

from treadle.batch.statistics import pass_at, sign_test, wilson


def run_into(batch, name, solves, down=()):
    """`solves` says, for each instance, how many of its two attempts pass."""
    rows = [row | {"solves": count} for row, count in zip(jobs(len(solves)), solves, strict=True)]
    batch.folder = batch.cli.root / name
    specs = "run.check_command=test {{attempt}} -le {{solves}}", "model.retries=0"
    specs += ('model.price={"input": 0, "output": 50000}',)
    with Endpoint(lambda request: error(500, "<script>down") if job_of(request) in down else submit()) as endpoint:
        batch.run(endpoint, rows, *specs, workers=4, flags=["--attempts", "2"])
    return str(batch.folder)


def test_a_report_sums_up_and_compares(cli, batch):
    folders = run_into(batch, "old", [2, 1, 0, 0, 0], down=[4]), run_into(batch, "new", [1, 2, 2, 0, 2])
    report = json.loads(cli.run(None, ["report", *folders, "--json"]).stdout)
    old, [comparison] = report["runs"][0], report["comparisons"]
    assert (old["statuses"], old["unfinished"], old["judged"]) == ({"Submitted": 8, "ModelError": 2}, 2, 4)
    assert (old["pass_rate"], old["pass_at"], old["cost"]) == (0.375, {"1": 0.375, "2": 0.5}, pytest.approx(8))
    assert (old["usage"]["output_tokens"], old["cache_share"]) == (160, 0)
    assert (comparison["shared"], comparison["better"], comparison["worse"]) == (4, ["job-1", "job-2"], ["job-0"])

    text = cli.run(None, ["report", *folders]).stdout
    assert re.search(r"Pass rate +37\.5% +70\.0%", text) and "+25.0 points" in text and "worse: job-0" in text
    page = (cli.root / "old/report.html").read_text()
    assert page.count("<svg") == 3 and "1 of 2 passed" in page and "&lt;script&gt;down" in page
    assert (page.count("Submitted, passed, 1 step"), page.count("Submitted, 1 step")) == (10, 8)
    assert not re.search(r"<script|<link|<img|src=|href=|url\(", page)


def test_a_batch_with_no_check_or_no_result_has_no_pass_rate(cli, batch):
    with Endpoint(lambda _: submit()) as endpoint:
        batch.run(endpoint, jobs(3), flags=["--total-call-limit", "1"])
    text = cli.run(None, ["report", str(batch.folder)]).stdout
    assert re.search(r"Pass rate +no check", text) and re.search(r"Not run +2", text)
    (batch.folder / "job-0/result.json").unlink()
    assert re.search(r"Not run +3", cli.run(None, ["report", str(batch.folder)]).stdout)


def test_a_folder_that_is_no_batch_is_refused(cli):
    run = cli.run(None, ["report", "."])
    assert run.code == 2 and "holds no batch" in run.stderr and not list(cli.work.iterdir())


@pytest.mark.parametrize(
    ("passed", "count", "interval"), [(5, 10, (0.2366, 0.7634)), (0, 20, (0, 0.1611)), (81, 263, (0.2553, 0.3662))]
)
def test_the_interval_is_wilsons(passed, count, interval):
    assert wilson(passed / count, count) == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize("passed", range(6))
def test_pass_at_k_is_the_share_of_draws_that_hold_a_pass(passed):
    for k in range(1, 6):
        draws = list(combinations([n < passed for n in range(5)], k))
        assert pass_at(k, passed, 5) == pytest.approx(sum(map(any, draws)) / len(draws))


def test_the_sign_test_is_exact_and_two_sided():
    assert [sign_test(*split) for split in ((0, 0), (3, 3), (5, 0), (1, 9))] == [1, 1, 2 / 32, 22 / 1024]
    assert 0 < sign_test(5200, 4800) < 0.001

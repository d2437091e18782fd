import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.batches import files_in, jobs, patched_clone, repository, steps, submit
from support.endpoint import Endpoint, Reply, error
from support.needs import need
from support.runner import KEY, git

from treadle.batch import patches
from treadle.core.secrets import Secrets

FILES = {
    "crlf.txt": b"one\r\ntwo\r\n",
    "latin.txt": "café\ntwo\n".encode("latin-1"),
    "typed/latin.py": "é\ntwo\n".encode("latin-1"),
    "logo.bin": b"\0\1\2two\n",
    "no end.txt": b"two",
    "名前.txt": b"two\n",
    "gone.txt": b"old\n",
    ".gitattributes": b"*.py diff=python\n",
    ".gitignore": b"build/\n",
}
EDITS = (
    "LC_ALL=C sed -i s/two/2/ *.txt typed/* logo.bin; rm gone.txt; chmod +x crlf.txt; "
    r"printf 'na\357ve\n' > new.txt; printf '\351' > tiny.txt; : > empty.txt"
)


@pytest.mark.parametrize(
    "ending", ["limit", "git add -A && git diff --cached", "git add -A && git diff --cached --binary"]
)
def test_every_kind_of_file_comes_through_git_apply(cli, batch, tmp_path, ending):
    repository(cli.work, FILES)
    with Endpoint(steps(EDITS, "true" if ending == "limit" else submit(ending))) as endpoint:
        run = batch.run(endpoint, jobs(1), "agent.step_limit=2")
    assert run.code == 0, run.output
    result = batch.result()
    assert (result["status"], result["applies"]) == ("LimitsExceeded" if ending == "limit" else "Submitted", True)
    for name, patch in {"diff": batch.diff(), "prediction": batch.patches["job-0"].encode()}.items():
        clone = patched_clone(cli.work, tmp_path / name, patch)
        assert files_in(clone) == files_in(cli.work) and os.access(clone / "crlf.txt", os.X_OK)
    assert "-two\r\n+2\r\n" in batch.patches["job-0"]


def test_a_file_that_git_is_told_is_text_still_comes_through(cli, batch, tmp_path):
    repository(cli.work, {"latin.txt": FILES["latin.txt"], ".gitattributes": "*.txt text diff\n"})
    with Endpoint(steps("LC_ALL=C sed -i s/two/2/ latin.txt", submit("git diff"))) as endpoint:
        batch.run(endpoint, jobs(1))
    clone = patched_clone(cli.work, tmp_path / "clone", batch.patches["job-0"].encode())
    assert files_in(clone) == files_in(cli.work)


def test_the_diff_is_against_where_the_model_began_whatever_it_committed(cli, batch):
    repository(cli.work, {"a.txt": "a\n", "b.txt": "b\n"})
    (cli.work / "b.txt").write_text("dirty\n")
    git(cli.work, "config", "diff.noprefix", "true")
    git(cli.work, "config", "color.ui", "always")
    commit = "echo new > a.txt; git -c user.name=m -c user.email=m@example.com commit -qam all"
    with Endpoint(steps(commit, submit())) as endpoint:
        batch.run(endpoint, jobs(1), "run.env_startup_command=echo x > set-up.txt")
    assert [patches.file_of(part) for part in patches.sections(batch.diff())] == ["a.txt"]
    assert batch.diff().endswith(b"-a\n+new\n")
    assert batch.result()["flags"] == ["the submission is empty, though files changed"]


def test_collecting_leaves_no_trace_that_git_would_show(cli, batch):
    repository(cli.work, {"a.txt": "a\n"})
    (cli.work / "untracked.txt").write_text("mine\n")
    index = (cli.work / ".git/index").read_bytes()
    with Endpoint(steps("echo b > a.txt", submit())) as endpoint:
        batch.run(endpoint, jobs(1))
    assert (cli.work / ".git/index").read_bytes() == index
    assert git(cli.work, "status", "--short") == " M a.txt\n?? untracked.txt\n"


def test_build_products_and_the_batch_itself_stay_out_of_the_diff(cli, batch):
    repository(cli.work, FILES)
    batch.folder = cli.work / "runs/first"
    litter = "mkdir build __pycache__; touch build/x __pycache__/a.pyc notes.md kept.txt; git init -q nested"
    with Endpoint(steps(litter, "true")) as endpoint:
        batch.run(endpoint, jobs(1), "agent.step_limit=2", 'run.exclude=["**/__pycache__/**", "*.md"]')
    assert [patches.file_of(part) for part in patches.sections(batch.diff())] == ["kept.txt"]
    assert batch.result()["left_out"] == ["__pycache__/a.pyc", "notes.md"]


def test_instances_in_folders_of_one_repository_get_their_own_diffs(cli, batch):
    repository(cli.work, {"job-0/a.txt": "a\n", "job-1/a.txt": "a\n"})
    with Endpoint(steps("echo b > a.txt", "true")) as endpoint:
        batch.run(endpoint, jobs(2), "agent.step_limit=2", "environment.cwd={{instance_id}}", workers=2)
    for name, patch in batch.patches.items():
        assert [patches.file_of(part) for part in patches.sections(patch.encode())] == [f"{name}/a.txt"]
        assert batch.result(name)["applies"]


@pytest.mark.parametrize("spoiled", ["git diff | sed s/-a/-z/", "git diff | head -c -1", "echo I fixed it"])
def test_a_submission_that_does_not_apply_is_kept_and_flagged(cli, batch, spoiled):
    repository(cli.work, {"a.txt": "a\n"})
    with Endpoint(steps("echo b > a.txt", submit(spoiled))) as endpoint:
        run = batch.run(endpoint, jobs(1))
    assert batch.result()["applies"] is False and "does not apply" in run.stderr
    assert batch.patches["job-0"] == subprocess.check_output(spoiled, shell=True, cwd=cli.work, text=True)


def test_a_large_patch_is_whole_and_checked(cli, batch):
    repository(cli.work, {"a.txt": "a\n"})
    with Endpoint(steps("""seq -f "%g 'it' \\$HOME \\\\" 30000 > a.txt""", submit("git diff"))) as endpoint:
        batch.run(endpoint, jobs(1))
    assert batch.patches["job-0"] == git(cli.work, "diff") and batch.result()["applies"]


def test_a_failure_of_the_service_saves_the_diff_and_predicts_nothing(cli, batch):
    repository(cli.work, {"a.txt": "a\n"})
    with Endpoint(steps("echo b > a.txt", error(500, "down"))) as endpoint:
        run = batch.run(endpoint, jobs(1), "model.retries=0")
    assert run.code == 1 and b"+b\n" in batch.diff() and batch.patches == {}


def test_a_diff_that_cannot_be_taken_is_not_an_empty_patch(cli, batch):
    repository(cli.work, {"a.txt": "a\n"})
    with Endpoint(steps("echo b > a.txt; rm -rf .git")) as endpoint:
        run = batch.run(endpoint, jobs(1), "agent.step_limit=1")
    assert batch.patches == {} and "repository is gone" in run.stderr


@pytest.mark.parametrize("why", ["not a git repository", "ignores this folder", "bad config line"])
def test_a_folder_that_git_cannot_follow_gives_no_empty_patch(cli, batch, why):
    (cli.work / "task").mkdir()
    if why != "not a git repository":
        repository(cli.work, {".gitignore": "task/\n"})
    if why == "bad config line":
        (cli.work / ".git/config").write_text("[")
    with Endpoint(steps("echo b > a.txt")) as endpoint:
        refused = batch.run(endpoint, jobs(1), "environment.cwd=task", "run.prediction=diff")
        assert refused.code == 1 and why in refused.stderr and not endpoint.requests
        batch.run(endpoint, jobs(1), "environment.cwd=task", "agent.step_limit=1")
    assert batch.patches == {} and why in batch.result()["flags"][0]


@pytest.mark.parametrize("sandbox", [False, True])
def test_the_manuals_start_up_command_spares_the_repository_around_it(cli, batch, tmp_path, sandbox):
    need(not sandbox or shutil.which("bwrap"), "bubblewrap")
    sandboxed = ["environment_class=bubblewrap", 'writable=[".git"]', f'readable=["{cli.work}"]']
    manual = (Path(__file__).parents[2] / "docs/batches.md").read_text()
    (tmp_path / "tasks.yaml").write_text(manual.split("```yaml")[1].split("```")[0])
    repository(cli.work, {"a.txt": "a\n"})
    (cli.work / "a.txt").write_text("not yet committed\n")
    rows = jobs(2, repo=str(cli.work), check_command="true")
    rows[0]["repo"] = "missing"
    with Endpoint(steps("echo b > a.txt", submit())) as endpoint:
        batch.run(endpoint, rows, str(tmp_path / "tasks.yaml"), *(f"environment.{key}" for key in sandboxed * sandbox))
    assert list(batch.patches) == ["job-1"] and batch.patches["job-1"].endswith("-a\n+b\n")
    assert (cli.work / "a.txt").read_text() == "not yet committed\n"


def test_the_diff_is_taken_in_a_sandbox_whose_repository_is_read_only(cli, batch):
    need(shutil.which("bwrap"), "bubblewrap")
    repository(cli.work, {"a.txt": "a\n"})
    (cli.work / "dirty.txt").write_text("before\n")
    with Endpoint(steps("echo b > a.txt")) as endpoint:
        run = batch.run(endpoint, jobs(1), "agent.step_limit=1", environment="bubblewrap")
    assert batch.patches["job-0"].endswith("-a\n+b\n") and b"dirty" not in batch.diff(), run.output
    assert batch.result()["network_off"] and not batch.result()["future_commits_hidden"]


@pytest.mark.parametrize("prediction", ["diff", "archive"])
def test_a_key_reaches_no_file(cli, batch, tmp_path, prediction):
    repository(cli.work, {"a.txt": "a\n"})
    leak = r'printf "%s\n" "$OPENAI_API_KEY" > a.txt; printf "\0%s" "$OPENAI_API_KEY" > b.bin'
    specs = 'environment.forward_env=["OPENAI_API_KEY"]', "run.check_command=cat a.txt", f"run.prediction={prediction}"
    with Endpoint(steps(leak, submit("git diff"))) as endpoint:
        batch.run(endpoint, jobs(1), *specs)
    assert all(path.parent == cli.work for path in cli.files_holding(KEY))
    assert files_in(patched_clone(cli.work, tmp_path / "clone", batch.diff())) == {"a.txt": b"[redacted]\n"}
    assert batch.result()["left_out"] == ["b.bin"]
    if prediction == "archive":
        with tarfile.open(batch.folder / "job-0/submission.tar.gz") as archive:
            assert archive.extractfile("./a.txt").read() == b"*" * len(KEY) + b"\n"


@pytest.mark.parametrize(
    ("profile", "form"),
    [
        ("swebench_backticks", "```bash_action\n{}\n```"),
        ("swebench_xml.yaml", "<mswea_bash_command>{}</mswea_bash_command>"),
    ],
)
def test_the_text_profiles_teach_the_form_that_they_read(batch, profile, form):
    with Endpoint(lambda _: Reply(form.format(submit("echo patch").calls[0][1]["command"]))) as endpoint:
        batch.run(endpoint, jobs(1), profile, "environment.cwd=.")
    assert batch.patches == {"job-0": "patch\n"}
    assert not endpoint.requests[0].tools and form.split("{}")[0].strip() in endpoint.requests[0].text


def test_the_official_package_reads_the_predictions(cli, batch):
    need(python := os.environ.get("TEST_SWEBENCH_PYTHON"), "the swebench package")
    repository(cli.work, FILES)
    with Endpoint(steps(EDITS, "true")) as endpoint:
        batch.run(endpoint, jobs(1), "agent.step_limit=2")
    script = (
        "import json, sys; from pathlib import Path\n"
        "from swebench.harness.utils import get_predictions_from_file\n"
        "from swebench.harness.reporting import make_run_report\n"
        "[read] = get_predictions_from_file('preds.json', 'unused', 'test')\n"
        "Path('patch.diff').write_text(read['model_patch'])\n"
        "make_run_report({'job-0': read | {'model_patch': ''}}, [{'instance_id': 'job-0'}], 'first')\n"
    )
    variables = {"HOME": str(cli.home), "HF_HUB_OFFLINE": "1", "LANG": "C.UTF-8"}
    subprocess.run([python, "-c", script], cwd=batch.folder, env=variables, check=True)
    clone = patched_clone(cli.work, cli.root / "clone", (batch.folder / "patch.diff").read_bytes())
    assert files_in(clone) == files_in(cli.work)
    [summary] = json.loads(cli.run(None, ["report", str(batch.folder), "--json"]).stdout)["runs"]
    assert (summary["judged"], summary["pass_rate"]) == (1, 0)


@given(
    st.lists(st.sampled_from([b"diff --git a/x b/x", b"literal 3", b"\n", b"\r", b"\xff", b"Zc$", b"+text"])).map(
        b"".join
    )
)
def test_a_patch_with_nothing_to_mend_is_never_altered(patch):
    assert b"".join(patches.sections(patch)) == patch
    assert patches.without_keys(patch, Secrets([KEY])) == (patch, [])
    assert patches.repaired(patch, b"diff --git a/x b/x\nother\n") == patch

"""Two real Ray nodes. A head looks for cloud metadata services, so the cluster lives where there is only loopback.

The first test starts pytest again in such a namespace, where the others run.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

import pytest
from support.batches import job_of, jobs, steps, submit
from support.endpoint import Endpoint, error
from support.needs import need, need_module
from support.runner import KEY, SYSTEM_PATH, wait_for

from treadle.journal.store import Journal

NO_OUTWARD_ADDRESS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
OWN_REPOSITORY = (
    "environment.cwd={{root}}/{{instance_id}}",
    "run.env_startup_command=rm -rf .git *; git init -q && echo a > a.txt && git add .",
)


@pytest.mark.timeout(900)
def test_a_cluster_in_a_namespace_of_its_own(tmp_path):
    need_module("ray")
    need(shutil.which("ip") and shutil.which("unshare") and os.geteuid() == 0, "ip, unshare and root")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 1\nprovider: {type: local}\n")
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    fence = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-ec"]
    fence += ['ip link set lo up; mount --bind "$HOME/resolv.conf" /etc/resolv.conf; "$@"', "sh"]
    inner = [sys.executable, "-m", "pytest", __file__, "-qx", "-p", "no:cacheprovider"]
    with tempfile.TemporaryDirectory(prefix="ray-") as sockets:
        variables = {"PATH": f"{SYSTEM_PATH}:/usr/sbin", "HOME": str(tmp_path), "RAY_TMPDIR": sockets}
        inner += ["-o", "python_functions=fenced_", "--basetemp", str(tmp_path / "inner")]
        done = subprocess.run(fence + inner, env=variables | NO_OUTWARD_ADDRESS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def cluster():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    from ray.cluster_utils import Cluster

    size = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 * 2**20}
    started = Cluster(initialize_head=True, head_node_args={"include_dashboard": False, **size})
    try:
        started.second = started.add_node(**size)
        started.wait_for_nodes()
        yield started
    finally:
        started.shutdown()


@pytest.fixture
def on_ray(cli, batch, cluster):
    """The nodes were started without the key and the model's address, and cannot know of the batch's folder."""
    cli.extra_env |= NO_OUTWARD_ADDRESS | {"RAY_TMPDIR": os.environ["RAY_TMPDIR"]}
    cli.extra_env["RAY_AUTH_TOKEN_PATH"] = str(Path.home() / ".ray/auth_token")

    def start(endpoint, count, *specs, workers=2, flags=()):
        rows, flags = jobs(count, root=str(cli.work)), ["--ray", cluster.address, *flags]
        return batch.start(endpoint, rows, *OWN_REPOSITORY, *specs, workers=workers, flags=flags)

    return start


def fenced_a_missing_token_is_explained(cli, on_ray):
    del cli.extra_env["RAY_AUTH_TOKEN_PATH"]
    run = cli.finish(on_ray(None, 1), 100)
    assert run.code == 2 and "ray get-auth-token" in run.stderr and "Traceback" not in run.stderr, run.output


def fenced_the_call_limit_and_the_back_off_hold_across_nodes(cli, batch, on_ray):
    both = threading.Barrier(2)

    def script(request):
        if request.index < 2:
            both.wait(100)
        if request.index == 0:
            return error(429, "Slow down.", "rate_limit_exceeded", retry_after="4")
        if request.index == 1:
            wait_for(lambda: "Trying again" in (batch.folder / "minisweagent.log").read_text())
        return steps("echo 1", "echo 2", "echo 3", submit())(request)

    with Endpoint(script) as endpoint:
        run = cli.finish(on_ray(endpoint, 4, flags=["--total-call-limit", "5"]), 200)
    assert run.code == 3 and len(endpoint.requests) == 1 + 5, run.output
    assert all(request.arrived - endpoint.requests[0].answered > 3.9 for request in endpoint.requests[2:])


def fenced_stopping_brings_the_work_home_and_withdraws_queued_tasks(cli, batch, on_ray):
    with Endpoint(steps("echo b > a.txt", "sleep 200")) as endpoint:
        process = on_ray(endpoint, 4, workers=4)
        assert wait_for(lambda: len(endpoint.requests) == 4, 150)
        os.killpg(process.pid, signal.SIGTERM)
        run = cli.finish(process, 100)
    assert run.code == 143 and len(endpoint.requests) == 4, run.output
    assert [path.read_text()[-6:] for path in batch.folder.glob("*/*.diff")] == ["-a\n+b\n"] * 2


def fenced_a_lost_nodes_instance_runs_again(cli, batch, on_ray, cluster):
    killed = threading.Event()

    def script(request):
        if len(request.results) == 1:
            killed.wait(150)
        return steps(f"echo {job_of(request)} > a.txt", submit("git diff"))(request)

    with Endpoint(script) as endpoint:
        process = on_ray(endpoint, 3, "run.check_command=grep [0-9] a.txt")
        assert wait_for(lambda: len(endpoint.requests) == 4, 150)
        with Journal(batch.folder / "journal.db") as journal:
            replies = "SELECT count(*) FROM events WHERE type = 'model_reply'"
            assert wait_for(lambda: journal.database.query(replies) == [(2,)])
        cluster.remove_node(cluster.second, allow_graceful=False)
        assert wait_for(lambda: "Lost its worker" in (batch.folder / "minisweagent.log").read_text(), 100)
        killed.set()
        run = cli.finish(process, 200)
    assert run.code == 0, run.output
    assert sorted(Counter(map(job_of, endpoint.requests)).values()) == [2, 2, 4]
    for n in range(3):
        name = f"job-{n}"
        assert batch.patches[name].endswith(f"-a\n+{n}\n") and batch.diff(name).endswith(b"-a\n+%d\n" % n)
        assert batch.result(name)["passed"] and json.loads(Path(batch.folder, name, f"{name}.traj.json").read_text())
    assert sum(bool(batch.result(name)["discarded_cost"]) for name in batch.patches) == 1
    assert not cli.files_holding(KEY)


def fenced_no_address_starts_a_cluster_or_hangs(cli, batch):
    cli.extra_env |= NO_OUTWARD_ADDRESS
    for address in ("local", "", f"127.0.0.1:{cli.closed_port.getsockname()[1]}"):
        run = batch.run(None, jobs(1), flags=["--ray", address])
        assert run.code == 2 and "Cannot reach a Ray cluster" in run.stderr

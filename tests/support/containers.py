"""A private Docker daemon or podman store, and images that are built from this machine's own programs.

Import the fixtures `docker` and `podman` into a conftest. Benchmarks use `start_docker` directly.
"""

import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support.needs import need
from support.runner import wait_for

# What `build_rootfs` takes to add Debian's own git or Python to an image.
GIT = ("/usr/bin/git", "/usr/share/git-core/templates")
PYTHON = ("/usr/bin/python3", os.path.realpath("/usr/bin/python3").replace("/bin/", "/lib/"))


def build_rootfs(folder, copies=(), files=None, bash=True):
    """busybox and bash, plus `copies` of this machine's files with the libraries they need, plus `files` of text."""
    need(os.path.exists("/bin/busybox") and os.path.exists("/bin/bash-static"), "busybox-static and bash-static")
    for name in ("bin", "tmp", "etc", "proc", "dev", "sys", "work", "root", "var/tmp"):
        (folder / name).mkdir(parents=True)
    (folder / "tmp").chmod(0o1777)
    shutil.copy("/bin/busybox", folder / "bin")
    for applet in set(subprocess.check_output(["/bin/busybox", "--list"], text=True).split()) - {"busybox"}:
        (folder / "bin" / applet).symlink_to("busybox")
    if bash:
        shutil.copy("/bin/bash-static", folder / "bin/bash")
    for source in map(Path, [*copies, *_libraries(copies)]):
        target = folder / source.relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(
                source, target, ignore=shutil.ignore_patterns("test", "config-*"), ignore_dangling_symlinks=True
            )
        else:
            shutil.copy(source, target)
    accounts = {"etc/passwd": "root:x:0:0:root:/root:/bin/sh\n", "etc/group": "root:x:0:\n"}
    for name, text in (accounts | (files or {})).items():
        path = folder / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    return folder


def _libraries(copies):
    programs = [p for copy in map(Path, copies) for p in (copy.rglob("*.so") if copy.is_dir() else [copy])]
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout if programs else ""
    return sorted(set(re.findall(r"(/\S+) \(0x", listed)))


@dataclass
class Engine:
    name: str
    root: Path
    variables: dict  # what a client needs in its environment to find this engine
    built: set = field(default_factory=set)

    def __call__(self, *arguments, check=True):
        done = subprocess.run([self.name, *arguments], env=os.environ | self.variables, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip()

    def image(self, name="small", changes=(), prepare=None, **content):
        """Built once for each name. `changes` are Dockerfile lines, and `prepare` may edit the root folder."""
        tag = f"localhost/{name}:test"
        if tag not in self.built:
            rootfs = build_rootfs(self.root / f"{name}-rootfs", **content)
            if prepare:
                prepare(rootfs)
            with tarfile.open(self.root / f"{name}.tar", "w") as archive:
                archive.add(rootfs, ".")
            self("import", *(f"--change={line}" for line in changes), str(self.root / f"{name}.tar"), tag)
            self.built.add(tag)
        return tag

    def containers(self):
        return self("ps", "--all", "--quiet").split()

    def remove_all(self):
        if left := self.containers():
            self("rm", "--force", *left, check=False)


@contextmanager
def _scratch():
    root = Path(tempfile.mkdtemp(prefix="engine-"))  # short, since it holds sockets
    try:
        yield root
    finally:
        mounted = re.findall(rf"(?m)^\S+ ({re.escape(str(root))}\S*)", Path("/proc/mounts").read_text())
        for path in sorted(mounted, reverse=True):
            subprocess.run(["umount", "--lazy", path], capture_output=True)
        shutil.rmtree(root, ignore_errors=True)


@contextmanager
def start_docker():
    """Its containers have no network, and it leaves the machine's own daemon and firewall alone."""
    dockerd = shutil.which("dockerd", path=f"{os.environ['PATH']}:/usr/sbin")
    need(dockerd and shutil.which("docker") and os.geteuid() == 0, "dockerd, and root to start it")
    with _scratch() as root, (root / "log").open("wb") as log:
        off = dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False)
        places = {"data-root": f"{root}/data", "exec-root": f"{root}/exec", "pidfile": f"{root}/pid"}
        engine = Engine("docker", root, {"DOCKER_HOST": f"unix://{root}/docker.sock"})
        hosts = [engine.variables["DOCKER_HOST"]]
        (root / "daemon.json").write_text(json.dumps({"hosts": hosts, "bridge": "none", **places, **off}))
        daemon = subprocess.Popen([dockerd, "--config-file", root / "daemon.json"], stdout=log, stderr=log)
        try:
            wait_for(lambda: daemon.poll() is not None or engine("version", "-f", "{{.Server.Os}}", check=False), 90)
            assert daemon.poll() is None, (root / "log").read_text()
            yield engine
        finally:
            engine.remove_all()
            daemon.terminate()
            daemon.wait(60)


@contextmanager
def start_podman():
    need(shutil.which("podman") and os.geteuid() == 0, "podman, and root")
    with _scratch() as root:
        (root / "containers.conf").write_text(
            '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\nnetns = "none"\n'
            f'[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\ntmp_dir = "{root}/tmp"\n'
        )
        (root / "storage.conf").write_text(
            f'[storage]\ndriver = "overlay"\ngraphroot = "{root}/data"\nrunroot = "{root}/run"\n'
        )
        files = {"CONTAINERS_CONF": f"{root}/containers.conf", "CONTAINERS_STORAGE_CONF": f"{root}/storage.conf"}
        engine = Engine("podman", root, files)
        try:
            yield engine
        finally:
            engine.remove_all()


@pytest.fixture(scope="session")
def docker():
    with start_docker() as engine:
        yield engine


@pytest.fixture(scope="session")
def podman():
    with start_podman() as engine:
        yield engine

"""Other people's programs, which run where loopback is the only network."""

import os
import shutil
import subprocess

from support.needs import need


def oracle(variable):
    need(os.environ.get(variable), f"${variable}")
    return os.environ[variable]


def run_offline(*command, **options):
    """Its standard output, once it has succeeded."""
    need(shutil.which("unshare") and shutil.which("ip"), "unshare and ip")
    offline = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    done = subprocess.run([*offline, *map(str, command)], capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

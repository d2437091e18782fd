"""A small file system that a test can fill."""

import subprocess
from contextlib import contextmanager

from support.needs import need


@contextmanager
def small_disk(folder, megabytes):
    folder.mkdir(parents=True)
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "none", folder])
    need(mount.returncode == 0, "the right to mount")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)

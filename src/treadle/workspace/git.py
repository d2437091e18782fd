"""The two things that git does for checkpoints: tell which files belong to a work tree, and compare texts.

Neither writes to the user's repository or runs a program that its config names.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO

from treadle.core.errors import TreadleError

Version = tuple[bytes, int, bytes]  # a path, its mode as git writes it, and its content

_IN_SCRATCH = (
    *("--git-dir=.", "-c", "core.quotePath=false"),
    *("-c", f"core.attributesFile={os.devnull}", "-c", f"core.hooksPath={os.devnull}"),
    *("-c", "core.compression=0", "-c", "core.fsync=none", "-c", "fastimport.unpackLimit=0"),
)


class Listing:
    """The files of one repository, which git works out in the background until `wait` is called."""

    def __init__(self, top: bytes) -> None:
        folder = os.fsdecode(top)
        # Listing runs no hook or filter. That leaves the file monitor, and the fetch of a partial clone.
        command = ["-c", "core.fsmonitor=", "--git-dir=.git", "--work-tree=.", "ls-files", "-z", "--exclude-standard"]
        self._wanted = _start(folder, *command, "--cached", "--others")
        self._ignored = _start(folder, *command, "--others", "--ignored", "--directory")

    def wait(self) -> tuple[list[bytes], list[bytes], list[bytes]]:
        """The files that are tracked or not ignored, what is ignored, and the folders that cannot be read.

        The name of a folder ends in a slash.
        """
        with self._wanted, self._ignored:
            (wanted, warnings), (ignored, _) = _finish(self._wanted), _finish(self._ignored)
        # git also names a folder that merely holds nothing but ignored files, right before those files.
        pairs = pairwise(ignored.split(b"\0"))
        return (
            wanted.split(b"\0")[:-1],
            [name for name, following in pairs if not (name.endswith(b"/") and following.startswith(name))],
            re.findall(rb"could not open directory '(.+/)'", warnings),
        )


def compare(before: Iterable[Version], after: Iterable[Version], *options: str) -> bytes:
    """What `git diff-tree` says of two sets of files, which are put in a scratch repository for it."""
    with tempfile.TemporaryDirectory(prefix="treadle-") as scratch:
        _finish(_start(scratch, "init", "--bare", "--template="))
        with _import_stream(before, after) as stream:
            _finish(_start(scratch, *_IN_SCRATCH, "fast-import", "--quiet", stdin=stream))
        return _finish(_start(scratch, *_IN_SCRATCH, "diff-tree", "-r", "--no-renames", *options, "before", "after"))[0]


@contextmanager
def _import_stream(before: Iterable[Version], after: Iterable[Version]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as stream:
        for branch, versions in ((b"before", before), (b"after", after)):
            stream.write(b"commit refs/heads/%s\ncommitter treadle <> 0 +0000\ndata 0\n" % branch)
            for path, mode, content in versions:
                quoted = re.sub(rb'["\\\n]', lambda found: b"\\%03o" % ord(found[0]), path)
                stream.write(b'M %o inline "%s"\ndata %d\n%s\n' % (mode, quoted, len(content), content))
        stream.seek(0)
        yield stream


def _start(folder: str, *arguments: str, stdin: IO[bytes] | int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
    # Inside a git hook, variables such as GIT_INDEX_FILE point into the user's repository.
    variables = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG_|EXEC_)", name)}
    return subprocess.Popen(
        ["git", "-C", folder, *arguments],
        env=variables | {"GIT_ALLOW_PROTOCOL": "", "LC_ALL": "C"},
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the turn, whose last checkpoint must still be taken
    )


def _finish(process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    output, errors = process.communicate()
    if process.returncode:
        reason = errors.decode(errors="replace").strip()
        raise TreadleError(f"Checkpoints need git, which failed: {reason}. Check that `git status` works here.")
    return output, errors

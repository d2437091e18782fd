"""The two things that git does for checkpoints: tell which files belong to a work tree, and compare texts.

Neither writes to the user's repository or runs a program that its config names.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from treadle.core.errors import TreadleError

Version = tuple[bytes, int, bytes]  # a path, its mode as git writes it, and its content


class Listing:
    """The files of one repository, which git works out in the background until `wait` is called."""

    def __init__(self, top: bytes) -> None:
        folder = os.fsdecode(top)
        # Listing runs no hook or filter. That leaves the file monitor, and the fetch of a partial clone.
        command = ["-c", "core.fsmonitor=", "--git-dir=.git", "--work-tree=.", "ls-files", "-z", "--exclude-standard"]
        self._wanted = _start(folder, *command, "--cached", "--others")
        self._ignored = _start(folder, *command, "--others", "--ignored", "--directory")

    def wait(self) -> tuple[list[bytes], list[bytes]]:
        """Those that are tracked or not ignored, and the ignored. A folder that is ignored whole ends in a slash."""
        with self._wanted, self._ignored:
            wanted, ignored = (_finish(process).split(b"\0")[:-1] for process in (self._wanted, self._ignored))
        # git also names a folder that merely holds nothing but ignored files, right before those files.
        following = [*ignored[1:], b""]
        pairs = zip(ignored, following, strict=False)
        return wanted, [name for name, after in pairs if not (name.endswith(b"/") and after.startswith(name))]


def compare(before: Iterable[Version], after: Iterable[Version], *options: str) -> bytes:
    """What `git diff-tree` says of two sets of files, which are put in a scratch repository for it."""
    with tempfile.TemporaryDirectory(prefix="treadle-") as scratch:
        _finish(_start(scratch, "init", "--bare", "--template="))
        with _import_stream(before, after) as stream:
            _finish(_start(scratch, "--git-dir=.", "-c", "core.compression=0", "fast-import", "--quiet", stdin=stream))
        settings = ["--git-dir=.", "-c", "core.quotePath=false", "-c", f"core.attributesFile={os.devnull}"]
        return _finish(_start(scratch, *settings, "diff-tree", "-r", "--no-renames", *options, "before", "after"))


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
        env=variables | {"GIT_ALLOW_PROTOCOL": ""},
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the turn, whose last checkpoint must still be taken
    )


def _finish(process: subprocess.Popen[bytes]) -> bytes:
    output, errors = process.communicate()
    if process.returncode:
        reason = errors.decode(errors="replace").strip()
        raise TreadleError(f"Checkpoints need git, which failed: {reason}. Check that `git status` works here.")
    return output

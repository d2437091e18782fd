"""The files of a work tree as checkpoints see them: exact bytes and modes, and never through a link."""

import hashlib
import os
import stat
from contextlib import suppress
from typing import NamedTuple

LARGEST_FILE = 10 * 2**20


class Entry(NamedTuple):
    """What is at a path."""

    mode: int  # as in stat, or one of the three below
    digest: bytes = b""

    @property
    def saved(self) -> bool:
        return self.mode > 0


ABSENT = Entry(0)
IGNORED = Entry(-1)
LEFT_OUT = -2  # too large, unreadable, or neither a file nor a link


class WorkTree:
    """Good for one pass over the tree, since it remembers which folders are real. Paths start from the root."""

    def __init__(self, root: bytes) -> None:
        self.root = os.path.join(root, b"")
        self._reachable = {b"": True}

    def reachable(self, folder: bytes) -> bool:
        """No link leads to it, so what is in it is truly in this tree."""
        if folder not in self._reachable:
            parent, _, name = folder.rpartition(b"/")
            real = name != b".." and self.reachable(parent) and not os.path.islink(self.root + folder)
            self._reachable[folder] = real
        return self._reachable[folder]

    def status(self, path: bytes) -> os.stat_result | None:
        """None if nothing is there."""
        try:
            return os.lstat(self.root + path) if self.reachable(path.rpartition(b"/")[0]) else None
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read(self, path: bytes, status: os.stat_result | None) -> tuple[Entry, bytes]:
        """A folder counts as absent: only what is in it is saved."""
        if status is None or stat.S_ISDIR(status.st_mode):
            return ABSENT, b""
        try:
            if stat.S_ISLNK(status.st_mode):
                return _with_entry(stat.S_IFLNK, os.readlink(self.root + path))
            if stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_FILE:
                with open(self.root + path, "rb", buffering=0) as file:
                    return _with_entry(status.st_mode, file.readall())
        except FileNotFoundError:
            return ABSENT, b""
        except PermissionError:
            pass
        return Entry(LEFT_OUT, b"%d %d" % (status.st_size, status.st_mtime_ns)), b""

    def remove(self, path: bytes, keep: bytes) -> None:
        """Remove the file, and the folders that this leaves empty, but never the folder `keep`."""
        os.unlink(self.root + path)
        self._reachable = {b"": True}  # it may have been a link
        with suppress(OSError):
            while (path := path.rpartition(b"/")[0]) and self.root + path != keep:
                os.rmdir(self.root + path)

    def write(self, path: bytes, mode: int, content: bytes) -> bool:
        """Put the file in place, in one step. False if another file, a link or a folder with files is in the way."""
        target, folder = self.root + path, path.rpartition(b"/")[0]
        if not self.reachable(folder):
            return False
        try:
            os.makedirs(self.root + folder, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            return False
        if os.path.isdir(target) and not os.path.islink(target) and not _remove_if_bare(target):
            return False
        draft = os.path.join(self.root + folder, b".%s.tmp" % os.urandom(6).hex().encode())
        try:
            if stat.S_ISLNK(mode):
                os.symlink(content, draft)
            else:
                with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                    file.write(content)
                os.chmod(draft, stat.S_IMODE(mode))
            os.replace(draft, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
        return True


def _with_entry(mode: int, content: bytes) -> tuple[Entry, bytes]:
    return Entry(mode, hashlib.sha256(content).digest()), content


def _remove_if_bare(top: bytes) -> bool:
    """Remove a folder that holds nothing but folders."""
    try:
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)
    except OSError:
        return False
    return True

"""Checkpoints of a git work tree, by which a turn's changes are shown and taken back.

`find` is on the start-up path, so the modules that do the work are imported by the methods that use them.
"""

import os
import stat
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from treadle.core.errors import TreadleError
from treadle.core.events import Checkpointed
from treadle.core.text import one_line
from treadle.system import config_folder, data_folder
from treadle.workspace.repository import repository_root

if TYPE_CHECKING:
    from treadle.workspace.files import Entry, WorkTree
    from treadle.workspace.git import Version
    from treadle.workspace.store import Store

    Differences = list[tuple[bytes, Entry, Entry]]


class Change(Struct, frozen=True):
    path: str  # from the top of the work tree
    kind: Literal["added", "modified", "deleted"]
    added: int  # lines; 0 for a binary or oversized file
    removed: int


class Restored(Struct, frozen=True):
    restored: list[str]
    left_alone: list[str]  # changed since, or not held by one of the two checkpoints
    task: str = ""  # of the turn
    caveat: str = ""

    def report(self, done: str) -> str:
        """Which turn it was and what became of each file, for the user."""
        lines = [f"{done} “{one_line(self.task, 60)}”"]
        lines += [f"  restored    {path}" for path in self.restored]
        lines += [f"  left alone  {path} (changed since, or too large to keep)" for path in self.left_alone]
        return "\n".join([*lines, self.caveat]).rstrip()


class Checkpoints:
    def __init__(self, root: Path, folder: Path, store: Path) -> None:
        self.root, self._folder, self._store = root, folder, store

    @classmethod
    def find(cls, folder: Path, store: Path) -> "Checkpoints | None":
        """None outside a git work tree, or where there is no git. `store` is a folder for checkpoints alone."""
        root = repository_root(folder)
        programs = (os.path.join(place, name) for place in os.get_exec_path() for name in ("git", "git.exe"))
        return cls(root, folder.resolve(), store) if root and any(map(os.path.isfile, programs)) else None

    def take(self) -> Checkpointed:
        """Save every file that git does not ignore. An unchanged tree keeps its name."""
        from treadle.workspace.survey import Survey

        own = (folder.resolve() for folder in (self._store, data_folder(), config_folder()))
        inside = [folder.relative_to(self.root).as_posix() + "/" for folder in own if self.root in folder.parents]
        with self._open() as (tree, store):
            Survey(tree, store, tuple(map(os.fsencode, inside))).record()
            return Checkpointed(store.seal(), tuple(map(_shown, store.left_out())))

    def changed_since(self, moment: float, before: str, after: str) -> tuple[str, ...]:
        """Of the files that differ between the two checkpoints, those that last changed after that time."""
        with self._open() as (tree, store):
            found = ((path, tree.status(path)) for path, _, _ in store.differences(before, after))
            return tuple(_shown(path) for path, status in found if status and _touched(status) > moment)

    def changes(self, before: str, after: str) -> list[Change]:
        from treadle.workspace.files import ABSENT, IGNORED

        with self._open() as (_, store):
            differences = store.differences(before, after)
            rows = (row.split(b"\t", 2) for row in _compare(store, differences, "--numstat", "-z").split(b"\0")[:-1])
        lines = {path: (int(added), int(removed)) for added, removed, path in rows if added != b"-"}
        return [
            Change(
                _shown(path),
                "added" if old == ABSENT else "deleted" if new == ABSENT else "modified",
                *lines.get(path, (0, 0)),
            )
            for path, old, new in differences
            if IGNORED not in (old, new)
        ]

    def diff(self, before: str, after: str) -> bytes:
        """A patch in git's format. Binary files are only named."""
        with self._open() as (_, store):
            return _compare(store, store.differences(before, after), "--patch")

    def restore(self, moves: Sequence[tuple[str, str]], spared: Container[str] = ()) -> Restored:
        """Move from checkpoint to checkpoint, but not a file that changed between moves or since. Safe to repeat."""
        from treadle.workspace.files import ABSENT, IGNORED

        outcome: dict[bytes, bool] = {}
        with self._open() as (tree, store):
            differences, interrupted = _chained(store.differences(*move) for move in moves)
            # Removals go first, which clears the way where a file and a folder have changed places.
            for path, old, new in sorted(differences, key=lambda row: row[2] != ABSENT):
                if {old, new} == {ABSENT, IGNORED}:
                    continue
                found, _ = tree.read(path, tree.status(path))
                if found == new:
                    outcome[path] = True
                elif found != old or not _both_known(old, new) or path in interrupted or _shown(path) in spared:
                    outcome[path] = False
                elif new == ABSENT:
                    tree.remove(path, keep=os.fsencode(self._folder))
                    outcome[path] = True
                else:
                    outcome[path] = tree.write(path, new.mode, store.content(new))
        paths = sorted(outcome)
        return Restored([_shown(p) for p in paths if outcome[p]], [_shown(p) for p in paths if not outcome[p]])

    @contextmanager
    def _open(self) -> Iterator[tuple["WorkTree", "Store"]]:
        from hashlib import sha256

        from treadle.workspace.files import WorkTree
        from treadle.workspace.store import open_store

        root = os.fsencode(self.root)
        try:
            with open_store(self._store / f"{sha256(root).hexdigest()[:24]}.checkpoints") as store:
                yield WorkTree(root), store
        except OSError as error:
            place = _shown(os.fsencode(error.filename2 or error.filename or self.root))
            raise TreadleError(
                f"Checkpoints cannot work on {place}: {error.strerror}. "
                "Check its permissions and the disk's free space, then try again."
            ) from error


def _chained(moves: Iterable["Differences"]) -> tuple["Differences", set[bytes]]:
    """What the moves come to, and the paths that something else changed between two of them."""
    ends: dict[bytes, tuple[Entry, Entry]] = {}
    interrupted = set()
    for path, old, new in (row for differences in moves for row in differences):
        first, last = ends.get(path, (old, old))
        if last != old:
            interrupted.add(path)
        ends[path] = first, new
    return [(path, *pair) for path, pair in ends.items()], interrupted


def _compare(store: "Store", differences: "Differences", *options: str) -> bytes:
    from treadle.workspace.git import compare

    known = [row for row in differences if _both_known(row[1], row[2])]
    before = (_version(store, path, old) for path, old, _ in known if old.saved)
    after = (_version(store, path, new) for path, _, new in known if new.saved)
    return compare(before, after, *options) if known else b""


def _version(store: "Store", path: bytes, entry: "Entry") -> "Version":
    mode = 0o120000 if stat.S_ISLNK(entry.mode) else 0o100755 if entry.mode & stat.S_IXUSR else 0o100644
    return path, mode, store.content(entry)


def _both_known(old: "Entry", new: "Entry") -> bool:
    """Each is either saved or known to be absent."""
    return min(old.mode, new.mode) >= 0


def _touched(status: os.stat_result) -> float:
    return max(status.st_mtime, status.st_ctime)  # on Windows the latter is the time of creation


def _shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")

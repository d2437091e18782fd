"""Taking a checkpoint: find the files that may have changed since the last, and save those that did."""

import os
import stat
import time
from pathlib import Path

from treadle.core.errors import TreadleError
from treadle.stamps import UNSETTLED, outdated, stamp
from treadle.workspace.files import ABSENT, IGNORED, LARGEST_FILE, LEFT_OUT, Entry, WorkTree
from treadle.workspace.git import Listing
from treadle.workspace.repository import is_repository
from treadle.workspace.store import Store

_MOST_NEW_BYTES = 2 * 2**30
_IGNORED_STAMP = 1


class Survey:
    def __init__(self, tree: WorkTree, store: Store, own_folders: tuple[bytes, ...]) -> None:
        self._tree, self._store, self._own_folders = tree, store, own_folders
        self._began = time.time_ns()
        self._unchanged: dict[bytes, int] = {}
        self._stamps: dict[bytes, int] = {}
        self._suspects: dict[bytes, os.stat_result] = {}
        self._unseen: dict[bytes, Entry] = {}

    def record(self) -> None:
        listing = Listing(self._tree.root)
        known = self._store.stamps()
        self._unchanged = known.copy()
        for path in outdated(self._tree.root, known, os.lstat):  # while git is at work
            del self._unchanged[path]
        self._sort(b"", listing)
        self._drop_behind_links([path for path in (*self._suspects, *self._unseen) if path not in known])
        self._refuse_too_much()
        for path, status in self._suspects.items():
            entry, content = self._tree.read(path, status)
            self._store.put(path, entry, content)
            self._stamps[path] = stamp(status, self._began)
        for path, entry in self._unseen.items():
            self._stamps[path] = _IGNORED_STAMP if entry == IGNORED else UNSETTLED
            if not known.get(path) == self._stamps[path] == _IGNORED_STAMP:
                self._store.put(path, entry)
        if self._stamps != known:
            for path in known.keys() - self._stamps.keys():
                self._store.put(path, ABSENT)
            self._store.set_stamps(self._stamps)

    def _sort(self, folder: bytes, listing: Listing) -> None:
        wanted, ignored, unreadable = listing.wait()
        self._unseen.update((folder + name, IGNORED) for name in ignored)
        self._unseen.update((folder + name, Entry(LEFT_OUT)) for name in unreadable)
        for path in [folder + name for name in wanted] if folder else wanted:
            if old := self._unchanged.get(path):
                self._stamps[path] = old
            elif not path.startswith(self._own_folders):
                self._examine(path.rstrip(b"/"))

    def _examine(self, path: bytes) -> None:
        try:
            status = self._tree.status(path)
        except PermissionError:
            self._unseen[path] = Entry(LEFT_OUT)
            return
        if status and not stat.S_ISDIR(status.st_mode):
            self._suspects[path] = status
        elif status and is_repository(Path(os.fsdecode(self._tree.root + path))):
            try:
                self._sort(path + b"/", Listing(self._tree.root + path))
            except TreadleError:
                self._unseen[path + b"/"] = Entry(LEFT_OUT)

    def _drop_behind_links(self, newcomers: list[bytes]) -> None:
        """A folder that was moved, with a link left in its place, has files that look untouched."""
        if self._stamps and not all(self._tree.reachable(path.rstrip(b"/")) for path in newcomers):
            reachable = self._tree.reachable
            self._stamps = {path: old for path, old in self._stamps.items() if reachable(path.rpartition(b"/")[0])}

    def _refuse_too_much(self) -> None:
        size = sum(status.st_size for status in self._suspects.values() if status.st_size <= LARGEST_FILE)
        if size > _MOST_NEW_BYTES:
            raise TreadleError(
                f"A checkpoint of {os.fsdecode(self._tree.root)} would copy {size / 2**30:.1f} GB, and the limit is "
                f"{_MOST_NEW_BYTES // 2**30} GB. Put folders of data or build products in .gitignore."
            )

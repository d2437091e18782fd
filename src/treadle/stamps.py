"""Telling that a file is unchanged without reading it."""

import os
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import AnyStr

UNSETTLED = 0
_COARSEST_CLOCK = 2_000_000_000  # nanoseconds; FAT keeps times to two seconds
_FINE_CLOCK = 50_000_000
_telling = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")


def stamp(status: os.stat_result, now: int) -> int:
    """A number that changes with the file. `now` is `time.time_ns()` from before the file was looked at.

    A file that changed a moment ago could change again within one tick of its clock, so it is `UNSETTLED`.
    """
    changed = status.st_ctime_ns
    if now - changed < _COARSEST_CLOCK and (now - changed < _FINE_CLOCK or changed % 10_000_000 == 0):
        return UNSETTLED
    return hash(_telling(status))


def outdated(root: AnyStr, stamps: Mapping[AnyStr, int], look: Callable[[AnyStr], os.stat_result]) -> list[AnyStr]:
    """The names whose stamps no longer hold. `look` is `os.stat` or `os.lstat`, whichever made them."""
    names = []
    for name, old in stamps.items():
        try:
            if hash(_telling(look(root + name))) != old:
                names.append(name)
        except OSError:
            names.append(name)
    return names

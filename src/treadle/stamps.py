"""Telling that a file is unchanged without reading it."""

import os

UNSETTLED = 0
_COARSEST_CLOCK = 2_000_000_000  # nanoseconds; FAT keeps times to two seconds
_FINE_CLOCK = 50_000_000


def stamp(status: os.stat_result, now: int) -> int:
    """A number that changes with the file. `now` is `time.time_ns()` from before the file was looked at.

    A file that changed a moment ago could change again within one tick of its clock, so it is `UNSETTLED`.
    """
    changed = status.st_ctime_ns
    if now - changed < _COARSEST_CLOCK and (now - changed < _FINE_CLOCK or changed % 10_000_000 == 0):
        return UNSETTLED
    return hash((changed, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode))

"""Ends the commands that this process has started itself: when asked, and when the process dies."""

import os
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache

from treadle.core.cancel import Cancel
from treadle.environments.jobs import new_tag, script
from treadle.environments.link import ProcessLink

# Each line of input replaces the last, and an empty one dismisses the shell.
# One that was cut short is a syntax error, which leaves the tag to go by.
_WATCH = """\
_last=$(sed -n -e '/^$/q' -e '$p')
[ -n "$_last" ] || exit
trap 'end_jobs "$1" "$_left" "$_running"' EXIT
eval "$_last"
"""


class Reaper:
    """One shell for all the environments of a process. It waits for its input to close, as kill -9 makes it do."""

    def __init__(self) -> None:
        self.tag = new_tag()  # each environment's own tag begins with it
        self._users: set[str] = set()
        self._groups: dict[str, tuple[Collection[int], Collection[int]]] = {}
        self._link: ProcessLink | None = None
        self._lock = threading.RLock()  # the garbage collector may close an environment at any point

    @property
    def user_count(self) -> int:
        return len(self._users)

    def join(self, user: str) -> None:
        """Call it before each command, since the last one may have killed the shell."""
        with self._lock:
            self._users.add(user)
            if not (self._link and self._link.alive()):
                if self._link:
                    self._link.close()
                self._link = _shell(_WATCH, self.tag)
                self._tell()

    def note(self, user: str, left: Collection[int], running: Collection[int] = ()) -> None:
        """The process groups that the user's finished commands have left, and that of its running one."""
        with self._lock:
            self._groups[user] = left, running
            if not (left or running):
                del self._groups[user]
            self._tell()

    def leave(self, user: str) -> None:
        with self._lock:
            self.note(user, ())
            self._users.discard(user)
            if (link := self._link) and not self._users:
                self._link = None
                link.send(b"\n\n", Cancel())  # some seds read a line ahead
                link.close()

    def _tell(self) -> None:
        groups = list(self._groups.values())
        left, running = (_words(group for pair in groups for group in pair[side]) for side in (0, 1))
        if self._link:
            self._link.send(f"_left='{left}' _running='{running}'\n".encode(), Cancel())


@cache
def reaper_of(process_id: int) -> Reaper:
    """A forked child has its own."""
    return Reaper()


def start_ending(tag: str, left: Iterable[int] = (), running: Iterable[int] = ()) -> ProcessLink:
    """Closing the link waits until the jobs are ended."""
    return _shell('end_jobs "$@"', tag, _words(left), _words(running))


def may_have_strays(tag: str) -> bool:
    """A job that left its group was adopted by an ancestor. To look only there is far quicker than ending.sh."""
    try:
        adopters = [os.getpid()]
        while adopters[-1] != 1:  # under `docker exec` the line of parents ends in 0, and process 1 adopts all the same
            adopters.append(int(_about(adopters[-1], "stat").rpartition(b")")[2].split()[1]) or 1)
        adopted = b" ".join(_about(pid, f"task/{pid}/children") for pid in adopters)  # orphans go to the first thread
    except OSError:
        return True
    for process in map(int, adopted.split()):
        with suppress(OSError):
            if tag.encode() in _about(process, "environ"):
                return True
    return False


def system_path() -> dict[str, str]:
    """The system's own utilities come first, since a command may have written others."""
    return {"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])}


def _shell(code: str, *arguments: str) -> ProcessLink:
    """The code is in a variable, where `pkill -f` does not look. The tag must not be."""
    code = f"exec >/dev/null 2>&1; trap '' HUP INT TERM; cd /\n{script('ending.sh')}{code}"
    return ProcessLink(["/bin/sh", "-c", 'eval "$CODE"', "sh", *arguments], {**system_path(), "CODE": code})


def _about(process: int, name: str) -> bytes:
    with open(f"/proc/{process}/{name}", "rb", 0) as file:
        return file.readall()


def _words(numbers: Iterable[int]) -> str:
    return " ".join(map(str, numbers))

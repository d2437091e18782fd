"""The calls that differ between Linux, macOS and Windows, and treadle's own folders."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

from treadle.core.cancel import Cancel


def config_folder() -> Path:
    return _folder("user_config_dir")


def data_folder() -> Path:
    return _folder("user_data_dir")


def _folder(kind: str) -> Path:
    if home := os.environ.get("TREADLE_HOME"):
        return Path(home).expanduser().absolute()
    import platformdirs

    return Path(getattr(platformdirs, kind)("treadle", appauthor=False))


def private_folder(path: Path) -> Path:
    """Create the folder, and any missing parent, for this user alone."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def open_private(path: Path, flags: int = os.O_RDWR) -> int:
    """A descriptor of the file, which is created for this user alone if it is missing."""
    private_folder(path.parent)
    return os.open(path, flags | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old content or the new, never a part. Links are followed, and devices are written to."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    path = path.resolve()
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(open_private(draft), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync_file(path: str) -> None:
    """Wait until what has been written to it, through any descriptor, is on the disk."""
    descriptor = os.open(path, os.O_RDWR)
    try:
        getattr(os, "fdatasync", os.fsync)(descriptor)
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Take an exclusive lock that ends when the descriptor is closed or the process dies."""
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, 4096, os.SEEK_SET)  # past the text, which others must still be able to read
            try:
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            finally:
                os.lseek(descriptor, 0, os.SEEK_SET)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def allow_open_files(wanted: int) -> int:
    """Raise the limit on open files toward `wanted`, and return how many of those may be opened."""
    if sys.platform == "win32":
        return min(wanted, 8192)  # the C runtime's table of descriptors
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    with suppress(ValueError, OSError):  # macOS has a ceiling below an unlimited hard limit
        raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def name() -> str:
    if sys.platform == "win32":
        return "Windows (Git Bash)"
    return {"Darwin": "macOS"}.get(os.uname().sysname, os.uname().sysname)


def is_root() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0


def find_program(program: str, path: str | None) -> str | None:
    import shutil

    return shutil.which(program, path=path)


def find_bash(path: str | None) -> str | None:
    if sys.platform == "win32":  # the bash.exe on PATH is usually the door to WSL
        git = find_program("git", path)
        beside_git = (folder / "bin" / "bash.exe" for folder in Path(git).parents) if git else ()
        return next((str(bash) for bash in beside_git if bash.is_file()), None)
    return find_program("bash", path)


def spawn_detached(
    command: Sequence[str],
    variables: Mapping[str, str],
    folder: str | None = None,
    stdin: int = subprocess.PIPE,
    stdout: int = subprocess.PIPE,
) -> "subprocess.Popen[bytes]":
    """A child with no terminal, out of reach of Ctrl-C, with pipes for `write_pipe` and `read_pipe`."""
    options: dict[str, Any] = {"stdin": stdin, "stdout": stdout, "stderr": subprocess.STDOUT, "cwd": folder}
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
        return subprocess.Popen(command, 0, env=variables, creationflags=flags, **options)
    # A shell cannot undo the ignoring that it inherits, as it does from an agent that was started with `&`.
    ignored = [number for number in (signal.SIGINT, signal.SIGQUIT) if signal.getsignal(number) == signal.SIG_IGN]
    restore = (lambda: [signal.signal(number, signal.SIG_DFL) for number in ignored]) if ignored else None
    process = subprocess.Popen(command, 0, env=variables, start_new_session=True, preexec_fn=restore, **options)
    if process.stdin:
        os.set_blocking(process.stdin.fileno(), False)
    return process


def can_mind_children() -> bool:
    """It takes process groups, and exit codes, which a program that ignores or handles SIGCHLD may lose."""
    return sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL


def has_members(group: int) -> bool:
    """Whether the process group has one that we may signal."""
    return _signal_group(group, 0)


def kill_group(group: int) -> None:
    _signal_group(group, 9)


def _signal_group(group: int, number: int) -> bool:
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(group, number)
            return True
    return False


def close_in_forks(file: IO[bytes]) -> None:
    _not_for_forks().add(file)


@cache
def _not_for_forks() -> "WeakSet[IO[bytes]]":
    files: WeakSet[IO[bytes]] = WeakSet()
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: [file.close() for file in list(files)])
    return files


def read_pipe(descriptor: int, cancel: Cancel) -> bytes:
    """Wait for some bytes. There are none when the last writer has gone."""
    cancel.check()
    _await_pipe(descriptor, cancel, writing=False)
    return os.read(descriptor, 65536)


def read_pipe_now(descriptor: int) -> bytes | None:
    """All that the pipe holds, or None if that is nothing so far. Not for Windows."""
    if sys.platform != "win32":
        import select

        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        if poll.poll(0):
            return os.read(descriptor, 1 << 20)
    return None


def write_pipe(descriptor: int, data: bytes, cancel: Cancel) -> None:
    """The token matters only if the pipe is full."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            _await_pipe(descriptor, cancel, writing=True)


def _await_pipe(descriptor: int, cancel: Cancel, *, writing: bool) -> None:
    if sys.platform == "win32":  # writes block there, and a pipe cannot be waited on
        import _winapi
        import msvcrt

        with suppress(BrokenPipeError):
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]:
                cancel.sleep(0.005)
    else:
        import select

        poll = select.poll()
        poll.register(descriptor, select.POLLOUT if writing else select.POLLIN)
        if poll.poll(min(cancel.remaining(), 0.03) * 1000):  # most waits are too short to need waking
            return
        woken, waker = os.pipe()
        with open(woken, "rb", 0), open(waker, "wb", 0) as alarm:

            def wake() -> None:
                with suppress(ValueError):  # it came just as the wait ended
                    alarm.write(b"!")

            poll.register(woken, select.POLLIN)
            with cancel.on_cancel(wake):
                while descriptor not in dict(poll.poll(cancel.remaining() * 1000)):
                    cancel.check()

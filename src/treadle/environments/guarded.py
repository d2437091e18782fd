"""The paths in a working folder that the host runs programs from unasked. The sandbox keeps them read-only."""

import os
import re
import stat
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PLACEHOLDER = stat.S_ISVTX  # the sticky bit tells our empty folders from the user's, even after a hard kill


def guarded_paths(folder: Path, variables: Mapping[str, str]) -> set[Path]:
    """A shell's prompt or an editor runs git, git runs what its config names, and checkpoints run the git on PATH."""
    on_path = (folder / entry for entry in variables.get("PATH", "").split(":"))
    paths = [*on_path, Path(sys.prefix), *_submodules(folder, variables)]
    for git in (folder / ".git", *folder.glob("*/.git")):
        paths += _with_target(git)
    return {_first_vacant(folder, path) for path in map(real, paths) if folder in path.parents}


@contextmanager
def reserved(path: Path) -> Iterator[None]:
    """Only what exists can be mounted, so an empty folder holds a missing path's place while any sandbox needs it."""
    with ExitStack() as held:
        if sys.platform == "linux":
            import fcntl

            def give_up(descriptor: int) -> None:
                with suppress(OSError):  # another sandbox holds it, or the user has filled it
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.rmdir()

            with suppress(OSError):  # where we cannot make a folder, neither can a command
                while _is_vacant(path):  # again if its last holder has just removed it
                    path.mkdir(0o755 | _PLACEHOLDER, exist_ok=True)
                    with suppress(FileNotFoundError):
                        held.callback(os.close, descriptor := os.open(path, os.O_DIRECTORY))
                        fcntl.flock(descriptor, fcntl.LOCK_SH)
                        if os.path.samestat(os.fstat(descriptor), path.stat()):
                            held.callback(give_up, descriptor)
                            break
        yield


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def named_in(file: Path) -> Path | None:
    """Where one of git's pointer files leads."""
    with suppress(OSError):
        if file.is_file() and (text := os.fsdecode(file.read_bytes()).replace("\0", "")):
            return real(file.parent / text.removeprefix("gitdir:").strip())
    return None


def _first_vacant(folder: Path, path: Path) -> Path:
    return next((up for up in reversed(path.parents) if folder in up.parents and _is_vacant(up)), path)


def _is_vacant(path: Path) -> bool:
    try:
        return bool(path.stat().st_mode & _PLACEHOLDER) and not os.listdir(path)
    except OSError:
        return True


def _with_target(git: Path) -> list[Path]:
    return [git, *filter(None, [named_in(git)])]


def _submodules(folder: Path, variables: Mapping[str, str]) -> Iterator[Path]:
    """`git status` enters each that the index lists, whatever `.gitmodules` says."""
    harmless = ("-c", "core.fsmonitor=", "-c", "safe.bareRepository=explicit")
    only = {name: variables[name] for name in ("PATH", "HOME") if name in variables} | {"GIT_ALLOW_PROTOCOL": ""}
    try:
        command = ["git", "-C", str(folder), *harmless, "ls-files", "--stage", "-z"]
        index = subprocess.run(command, env=only, stdin=subprocess.DEVNULL, capture_output=True).stdout
    except FileNotFoundError:
        return
    for name in re.findall(rb"\x00160000 [^\t]*\t([^\x00]+)", b"\0" + index):
        module = folder / os.fsdecode(name)
        if not os.path.exists(module / ".git"):
            yield module  # git fails on an empty .git here, so all of it is read-only
        elif real(folder) in real(module).parents:
            yield from (*_with_target(module / ".git"), *_submodules(module, variables))

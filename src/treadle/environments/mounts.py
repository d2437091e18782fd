"""What the sandbox shows of the host's files. It starts from nothing, so what is not named here is not there."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from treadle.core.errors import ConfigError
from treadle.environments.guarded import named_in, real
from treadle.environments.host import Host
from treadle.environments.settings import EnvironmentSettings
from treadle.environments.toolchains import toolchain_paths

Access = Literal["read", "write", "hide"]  # a hidden folder is empty, and can be written to as scratch
Mounts = dict[Path, Access]

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store", "/gnu/store")
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")


def plan_mounts(folder: Path, home: Path, guarded: Iterable[Path], settings: EnvironmentSettings, host: Host) -> Mounts:
    """`folder` and `home` have no links in them."""
    mounts: Mounts = {Path(path): "read" for path in _SYSTEM if os.path.exists(path)}
    mounts |= {Path("/tmp"): "hide", Path("/var/tmp"): "hide", folder: "write"}
    if home != Path("/"):
        mounts[home] = "hide"
    tools = toolchain_paths(host.variables, folder, home, lambda path: _access(mounts, path) != "hide")
    resolver = [Path("/etc/resolv.conf")] if settings.network else []
    for path in sorted({*tools, *resolver, *_enclosing_repository(folder, home)}):
        for place in {path, real(path)}:
            if _access(mounts, place) == "hide" and not home.is_relative_to(real(path)) and place.exists():
                mounts.setdefault(place, "read")
    mounts |= dict.fromkeys(guarded, "read")
    opened = _opened("readable", settings.readable, folder, "read")
    opened |= _opened("writable", settings.writable, folder, "write")
    mounts |= opened
    for path in map(real, (*host.hidden, *map(Path, _SYSTEM_SECRETS), *_sockets())):
        access = _access(mounts, path)
        if path not in opened and (access == "write" or (access == "read" and os.path.exists(path))):
            mounts[path] = "hide"
    return _pinned(mounts)


def mount_arguments(mounts: Iterable[tuple[Path, Access]]) -> Iterator[str]:
    for path, access in sorted(mounts):  # a folder before what is in it
        if access != "hide":
            yield from ("--bind" if access == "write" else "--ro-bind-try", str(path), str(path))
        elif os.path.exists(path) and not os.path.isdir(path):
            yield from ("--ro-bind", "/dev/null", str(path))
        else:
            yield from ("--tmpfs", str(path))


def _access(mounts: Mounts, path: Path) -> Access:
    return next((mounts[place] for place in (path, *path.parents) if place in mounts), "hide")


def _opened(key: str, names: Iterable[str], folder: Path, access: Access) -> Mounts:
    paths = [real(folder / os.path.expanduser(name)) for name in names]
    if missing := next((path for path in paths if not os.path.exists(path)), None):
        raise ConfigError(f"environment.{key} names {missing}, which does not exist. Create it, or take it out.")
    return dict.fromkeys(paths, access)


def _pinned(mounts: Mounts) -> Mounts:
    """A mount cannot be renamed, but a plain folder above it can, which would let a command put its own in place."""
    guarded = (path for path, access in mounts.items() if access != "write")
    above = {up for path in guarded for up in path.parents if _access(mounts, up) == "write" and up.exists()}
    return {path: mounts.get(path, "write") for path in (*above, *mounts)}


def _enclosing_repository(folder: Path, home: Path) -> Iterator[Path]:
    """What git needs when the folder is part of a repository, a submodule or a linked work tree."""
    for top in (folder, *folder.parents):
        if home.is_relative_to(top):
            return
        if os.path.isfile(top / ".git/HEAD"):
            yield top
            return
        if private := named_in(top / ".git"):
            yield top
            if named_in(private / "gitdir") == top / ".git":  # it points back, so it is ours
                yield named_in(private / "commondir") or private
                return


def _sockets() -> Iterator[Path]:
    """A read-only mount does not stop a connection to a socket in it."""
    with suppress(OSError):
        names = re.findall(rb"(?m)^\S+(?: +\S+){6} (/.*)$", Path("/proc/net/unix").read_bytes())
        paths = (real(os.fsdecode(name)) for name in set(names))
        yield from (path for path in paths if os.path.exists(path) and path.is_socket())

"""The files that the programs on PATH need, without the credentials that often lie beside them."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

_PROGRAM_FOLDERS = {"bin", "sbin", "shims", "condabin"}
_BESIDE_PROGRAMS = {
    *("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share"),
    *("pyvenv.cfg", "conda-meta", "envs", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"),  # Python
    *("version", "versions", "shims", "plugins", "installs", "tools"),  # pyenv, rbenv, asdf, mise, volta
    *("registry", "pkg", "VERSION", "go.env", "jmods", "release"),  # cargo, Go, Java
}
_IF_MARKED = {"go.env": "src", "jmods": "conf"}  # names too common to show unless the first is there too


def toolchain_paths(variables: Mapping[str, str], folder: Path, home: Path, shown: Callable[[Path], bool]) -> set[Path]:
    """`shown` tells which paths are in the sandbox anyway."""
    on_path = [Path(os.path.normpath(entry)) for entry in variables.get("PATH", "").split(":") if entry[:1] == "/"]
    pending = [*on_path, folder / ".venv/bin", folder / "venv/bin"]
    found = {Path(variables.get("RUSTUP_HOME") or home / ".rustup"), home / ".tool-versions"}
    seen: set[Path] = set()
    while pending:
        if (programs := pending.pop()) in seen or home.is_relative_to(os.path.realpath(programs)):
            continue
        seen.add(programs)
        # Commands can write links in the working folder, so there only a virtual environment's Python is followed.
        planted = programs.is_relative_to(folder)
        if not planted:
            found.update(_installation(programs, home))
        for target in _link_targets(programs, "python" if planted else ""):
            if shown(target) or not found.isdisjoint(target.parents):
                continue
            if target.parent.name in _PROGRAM_FOLDERS:
                pending.append(target.parent)
            elif not planted:
                found.add(target)
    return {path for path in found if os.path.exists(path)}


def _installation(programs: Path, home: Path) -> Iterator[Path]:
    yield programs
    for place in {programs, Path(os.path.realpath(programs))}:
        if place.name in _PROGRAM_FOLDERS and not home.is_relative_to(prefix := place.parent):
            names = _BESIDE_PROGRAMS | {name for mark, name in _IF_MARKED.items() if os.path.exists(prefix / mark)}
            yield from (prefix / name for name in names if prefix / name != home / ".local/share")


def _link_targets(programs: Path, start_of_name: str) -> Iterator[Path]:
    """Where the folder's links to programs lead: the next step, and the end."""
    with suppress(OSError), os.scandir(programs) as entries:
        for entry in entries:
            if entry.is_symlink() and entry.name.startswith(start_of_name) and os.access(entry, os.X_OK):
                steps = os.path.normpath(programs / os.readlink(entry)), os.path.realpath(entry)
                yield from (p for p in map(Path, steps) if p.name.startswith(start_of_name) and os.path.isfile(p))

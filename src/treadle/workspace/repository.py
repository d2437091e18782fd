"""Finding the user's git work tree."""

from os.path import isfile
from pathlib import Path


def repository_root(folder: Path) -> Path | None:
    """The nearest folder, from this one up, that is the top of a git work tree."""
    folder = folder.resolve()
    return next((place for place in (folder, *folder.parents) if is_repository(place)), None)


def is_repository(folder: Path) -> bool:
    """In a linked work tree or a submodule, `.git` is a file."""
    return isfile(folder / ".git" / "HEAD") or isfile(folder / ".git")

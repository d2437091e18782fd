"""Records of containers and folders that we made. Their owner holds a lock on each, so a free record is a leftover."""

import os
import re
import shutil
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, EnvironmentLost, StorageError, TreadleError
from treadle.core.events import Json
from treadle.environments.programs import run_program
from treadle.plugins import needs_extra

_ALREADY_GONE = re.compile("no such container|no container with|already in progress", re.IGNORECASE)


class Resource(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["container", "folder", "modal sandbox", "snapshot"]
    target: str
    engine: str = ""
    connection: dict[str, str] = {}  # the variables that tell the engine's client which daemon to ask
    server: Json = {}  # how to reach a SWE-ReX server inside; it holds a token, so it stays out of the journal


class Claim:
    """The ownership of one resource. If it is dropped, or Python exits, the resource is removed."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.name, self._descriptor = path.name, descriptor
        self._finalizer = weakref.finalize(self, _remove_quietly, path, descriptor, os.getpid())

    @classmethod
    def new(cls) -> "Claim":
        while True:  # a prune may be looking at the new, empty record
            path = _records() / f"treadle-{os.urandom(6).hex()}"
            try:
                if (descriptor := _lock(path, create=True)) is not None:
                    return cls(path, descriptor)
            except OSError as error:
                raise StorageError(f"Cannot write {path}: {error.strerror}. Set TREADLE_HOME elsewhere.") from error

    @classmethod
    def resume(cls, identity: Json, kind: str) -> "Claim":
        """An identity may come from anywhere, so it counts only as the name of a record of ours."""
        for path in _records().glob("treadle-*"):
            if path.name == identity.get("name") and kind == identity.get("kind"):
                if (descriptor := _lock(path)) is None:
                    raise EnvironmentLost(f"The {kind} {path.name} is in use by another run. Wait for that to end.")
                return cls(path, descriptor)
        raise EnvironmentLost(f"The {kind} that this turn ran in is gone, with its files. Start a new turn.")

    @property
    def resource(self) -> Resource:
        if (resource := _read(self._descriptor)) is None:
            raise EnvironmentLost(f"The record of {self.name} is damaged. Start a new turn.")
        return resource

    @property
    def identity(self) -> Json:
        return {"kind": self.resource.kind, "name": self.name}

    def record(self, resource: Resource) -> None:
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        os.write(self._descriptor, msgspec.json.encode(resource) + b"\n")

    def release(self) -> None:
        """Leave the resource as it is, for a later resume."""
        if self._finalizer.detach():
            os.close(self._descriptor)

    def remove(self) -> None:
        """What cannot be removed now keeps its record, for a later prune."""
        self._finalizer()


def prune(*, dry_run: bool = False) -> Iterator[tuple[Resource, str]]:
    """Remove each resource whose owner has died. Yields it, with the reason if it could not be removed."""
    for path in sorted(_records().glob("treadle-*")):
        if (descriptor := _lock(path)) is None:
            continue
        resource, problem = _read(descriptor), ""
        if dry_run or resource is None:
            os.close(descriptor)
        else:
            try:
                _remove(path, descriptor)
            except TreadleError as error:
                problem = str(error)
        if resource:
            yield resource, problem


def _records() -> Path:
    return system.data_folder() / "environments"


def _lock(path: Path, *, create: bool = False) -> int | None:
    with suppress(FileNotFoundError):
        descriptor = system.open_private(path) if create else os.open(path, os.O_RDWR)
        if system.try_lock(descriptor):
            return descriptor
        os.close(descriptor)
    return None


def _read(descriptor: int) -> Resource | None:
    os.lseek(descriptor, 0, os.SEEK_SET)
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(os.read(descriptor, 4096).partition(b"\n")[0], type=Resource)
    return None


def _remove_quietly(path: Path, descriptor: int, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked copy
        with suppress(TreadleError):
            _remove(path, descriptor)


def _remove(path: Path, descriptor: int) -> None:
    try:
        if (resource := _read(descriptor)) and resource.kind in _REMOVERS:
            _REMOVERS[resource.kind](resource)
    finally:
        os.close(descriptor)
    path.unlink(missing_ok=True)


def _remove_container(resource: Resource) -> None:
    command = [resource.engine, "rm", "--force", "--volumes", resource.target]
    try:
        code, said = run_program(command, {**os.environ, **resource.connection}, Cancel(60))
    except Cancelled:
        raise TreadleError(f"{resource.engine} does not answer.") from None
    if code and not _ALREADY_GONE.search(said):
        raise TreadleError(said)


def _remove_folder(resource: Resource) -> None:
    try:
        for parent, folders, _ in os.walk(resource.target):  # tools such as Go leave folders that are read-only
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(0o700)
        with suppress(FileNotFoundError):
            shutil.rmtree(resource.target)
    except OSError as error:
        raise TreadleError(str(error)) from error


def _end_sandbox(resource: Resource) -> None:
    with needs_extra("modal"):
        import modal

    try:
        with suppress(modal.exception.NotFoundError):
            modal.Sandbox.from_id(resource.target).terminate()
    except modal.Error as error:
        raise TreadleError(f"Modal: {error}") from error


_REMOVERS = {"container": _remove_container, "folder": _remove_folder, "modal sandbox": _end_sandbox}

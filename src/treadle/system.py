"""The calls that differ between Linux, macOS and Windows, and treadle's own folders."""

import os
import sys
from pathlib import Path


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

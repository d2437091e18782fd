"""One writer a session, held by a lock that dies with the process."""

import os
import socket
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from treadle.core.errors import SessionBusy
from treadle.system import open_private, try_lock


class SessionLock:
    def __init__(self, journal: Path, user: str, name: str) -> None:
        self._path = journal.with_name(f"{journal.name}-locks") / sha256(f"{user}\0{name}".encode()).hexdigest()[:32]
        while True:
            self._file = open(open_private(self._path), "r+b", buffering=0)  # noqa: SIM115
            if not try_lock(self._file.fileno()):
                with self._file:
                    holder = self._file.read(200).decode(errors="replace") or "another process"
                raise SessionBusy(f"Session {name!r} is in use by {holder}. Wait for it, stop it, or fork the session.")
            if os.fstat(self._file.fileno()).st_nlink:  # or else its last holder removed it as we opened it
                break
            self._file.close()
        with suppress(OSError):  # on a full disk the lock still holds, and deleting a session must still work
            self._file.truncate()
            self._file.write(f"process {os.getpid()} on {socket.gethostname()} since {time.strftime('%F %T')}".encode())

    def close(self) -> None:
        if not self._file.closed:
            with suppress(OSError):
                self._path.unlink()
            self._file.close()

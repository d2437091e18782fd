"""Exact bytes out of any environment, through nothing but `run`."""

import binascii
import os
from shlex import quote

from treadle.core.cancel import Cancel
from treadle.core.errors import TreadleError
from treadle.core.text import shorten
from treadle.environments.base import Environment

LIMIT = 512 * 2**20


class TransferError(TreadleError):
    """The command failed, or its output is too large."""


def capture(environment: Environment, command: str, cancel: Cancel, *, limit: int = LIMIT) -> bytes:
    """The command's standard output, without its errors or what start-up files print.

    The bytes travel as base64 between two random marks, so they survive an environment that carries only text.
    """
    mark = os.urandom(12).hex()
    produce = f'{{ (eval {quote(command)}) 2>&5 4>&- 5>&-; echo " $?" >&5; }}'
    # The mark is spelt in two parts, so that a shell that traces its commands does not print it.
    script = f"""{{ set +ex; }} 2>/dev/null; _edge={mark[:12]}''{mark[12:]}; echo $_edge
        {{ _report=$( {{ {produce} | base64 >&4; }} 5>&1 2>&1 ) || _report="$_report 1"; }} 4>&1
        printf '%s\\n' $_edge "$_report" $_edge"""
    received = bytearray()

    def keep(data: bytes) -> None:
        received.extend(data)
        if len(received) > limit * 1.4 + 2**20:  # base64 with its line ends, and room for chatter
            raise _too_large(command, limit)

    code = environment.run(script, keep, cancel)
    parts = received.split(mark.encode())
    if len(parts) != 4:
        raise _failed(command, code, parts[0])
    errors, _, status = parts[2].rstrip().rpartition(b" ")
    if status != b"0":
        raise _failed(command, status.decode(errors="replace"), errors)
    output = binascii.a2b_base64(parts[1])
    if len(output) > limit:
        raise _too_large(command, limit)
    return output


def read_file(environment: Environment, path: str, cancel: Cancel, *, limit: int = LIMIT) -> bytes:
    return capture(environment, f"cat < {quote(path)}", cancel, limit=limit)


def read_archive(environment: Environment, folder: str, cancel: Cancel, *, limit: int = LIMIT) -> bytes:
    """The folder's content as a gzipped tar file, with paths relative to the folder."""
    return capture(environment, f"tar -czf - -C {quote(folder)} .", cancel, limit=limit)


def _failed(command: str, code: object, said: bytearray) -> TransferError:
    words = shorten(said.decode(errors="replace").strip(), 2000)
    return TransferError(f"`{shorten(command, 200)}` failed with exit code {code}. {words}".strip())


def _too_large(command: str, limit: int) -> TransferError:
    return TransferError(f"The output of `{shorten(command, 200)}` is over the limit of {limit:,} bytes.")

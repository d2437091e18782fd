"""Takes an instance's work out of its environment: the diff, the prediction and the archive."""

import gzip
import io
from pathlib import Path

from treadle.batch import patches
from treadle.batch.outcome import Outcome
from treadle.batch.repository import Repository
from treadle.core.cancel import Cancel
from treadle.core.secrets import REDACTED, Secrets
from treadle.core.text import one_line
from treadle.environments.base import Environment
from treadle.environments.transfer import TransferError, read_archive
from treadle.formats.files import write_file

ARCHIVE = "submission.tar.gz"
_LARGEST_ARCHIVE = 2 * 2**30
_MOST_NAMES = 100


def save_diff(
    repository: Repository, start: str, path: Path, outcome: Outcome, secrets: Secrets, cancel: Cancel
) -> str:
    """Write the exact bytes, and return the same change as text."""
    if why := repository.absence(cancel):
        raise TransferError(f"The repository is gone: {why}")
    end = repository.snapshot(cancel)
    exact, with_keys = patches.without_keys(repository.diff(start, end, cancel), secrets)
    write_file(path, exact)
    outcome.left_out = [*with_keys, *repository.excluded(start, end, cancel)][:_MOST_NAMES]
    if with_keys or REDACTED.encode() in exact:
        outcome.flags.append("a key was taken out of the diff")

    def in_binary() -> bytes:
        return patches.without_keys(repository.diff(start, end, cancel, binary=True), secrets)[0]

    return patches.as_text(exact, in_binary).decode(errors="replace")


def vet_prediction(repository: Repository, start: str, diff: str, outcome: Outcome, cancel: Cancel) -> None:
    """Mend what the shell's output could not carry, and flag a patch that does not apply."""
    if not (given := outcome.prediction) or not given.strip():
        outcome.flags += ["the submission is empty, though files changed"] if diff else []
        return
    outcome.prediction = patch = patches.repaired(given.encode(), diff.encode()).decode()
    if patch != given:
        outcome.flags.append("files that are not UTF-8 were taken from the diff")
    if "\ufffd" in patch and "\ufffd" not in diff:
        outcome.flags.append("the patch has lost bytes that are not UTF-8; the diff has them")
    objection = "it holds a NUL" if "\0" in patch else repository.objection(start, patch, cancel)
    outcome.applies = not objection
    if objection:
        outcome.flags.append(f"the patch does not apply: {one_line(objection, 300)}")


def save_archive(environment: Environment, path: Path, secrets: Secrets, cancel: Cancel) -> None:
    archive = read_archive(environment, ".", cancel, limit=_LARGEST_ARCHIVE)
    keys = [value.encode() for value in secrets.values]
    if keys and _holds_any(archive, keys):
        tar = gzip.decompress(archive)
        for key in keys:
            tar = tar.replace(key, b"*" * len(key))  # a member's size must stay as its header says
        archive = gzip.compress(tar)
    write_file(path, archive)


def _holds_any(archive: bytes, keys: list[bytes]) -> bool:
    window, overlap = b"", max(map(len, keys))
    with gzip.open(io.BytesIO(archive)) as tar:
        while piece := tar.read(2**20):
            window = window[-overlap:] + piece
            if any(key in window for key in keys):
                return True
    return False

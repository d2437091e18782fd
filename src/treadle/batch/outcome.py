"""How a job came out, as `<id>/result.json` holds it."""

from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from treadle.batch.plan import job_name
from treadle.core.events import Usage

Record = TypeVar("Record")

RESULT = "result.json"


class Outcome(Struct):
    instance_id: str
    attempt: int
    status: str
    finished: bool = False  # the model had its chance. Anything else is taken up again, and has no prediction
    error: str = ""  # the kind of a ModelError, or "budget"
    message: str = ""

    model: str = ""
    session: str = ""
    steps: int = 0
    seconds: float = 0.0
    usage: Usage = Usage()
    cost: float | None = 0.0  # None when a price is unknown
    discarded_cost: float = 0.0  # of earlier starts that could not be resumed, or were redone

    passed: bool | None = None  # None without a check
    applies: bool | None = None  # None if there is no patch, or no repository to try it on
    flags: list[str] = []
    left_out: list[str] = []
    future_commits_hidden: bool = False
    network_off: bool = False
    settings_digest: str = ""

    prediction_from: str = ""  # submission, diff or archive
    prediction: str | None = None

    @property
    def name(self) -> str:
        return job_name(self.instance_id, self.attempt)


def read_record(path: Path, kind: type[Record]) -> Record | None:
    """None if it is missing or damaged. The journal has what it takes to write it again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def attempt_folder(root: Path, attempt: int) -> Path:
    """Each attempt has the layout of a whole batch."""
    return root if attempt == 1 else root / f"attempt-{attempt}"


def read_outcomes(root: Path) -> dict[str, Outcome]:
    paths = [*root.glob(f"*/{RESULT}"), *root.glob(f"attempt-*/*/{RESULT}")]
    return {outcome.name: outcome for path in sorted(paths) if (outcome := read_record(path, Outcome))}

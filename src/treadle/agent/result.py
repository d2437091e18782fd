"""How a turn came out."""

from msgspec import Struct

from treadle.core.events import COMPLETED, Status, Usage
from treadle.journal.session import Session

_EXIT_CODES: dict[Status, int] = {"LimitsExceeded": 3, "TimeExceeded": 3, "ApprovalNeeded": 4, "Interrupted": 130}


class Result(Struct, frozen=True):
    status: Status
    text: str  # the answer, the submission, or what went wrong
    cost: float | None  # dollars for the turn; None when a price is unknown
    usage: Usage
    steps: int
    session: str
    error: str = ""  # the kind of a ModelError

    @property
    def ok(self) -> bool:
        return self.status in COMPLETED

    @property
    def exit_code(self) -> int:
        return 0 if self.ok else _EXIT_CODES.get(self.status, 1)


def result_of(session: Session) -> Result:
    turn = session.state.turn
    assert turn.ended, "only a turn that has ended has a result"
    ended = turn.ended
    return Result(ended.status, ended.text, turn.spent.cost, turn.spent.usage, turn.steps, session.name, ended.error)

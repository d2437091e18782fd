"""The limits on a whole batch, which every model call must pass."""

import threading
from collections.abc import Callable

from msgspec import Struct

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled
from treadle.core.events import Event, Live, ModelReply, Show
from treadle.core.prompt import Prompt
from treadle.formats.outline import reply_in
from treadle.journal.store import Journal
from treadle.models.base import Model

Admit = Callable[[Cancel], bool]


class Bill(Struct, frozen=True):
    calls: int = 0
    cost: float = 0.0
    unpriced: int = 0  # calls whose cost is unknown


def bill_of(journal: Journal, session: str | None = None) -> Bill:
    """Of one session, or of them all."""
    cost = "coalesce(json_extract(data, '$.cost'), json_extract(data, '$.reply.cost'))"
    sql = f"""SELECT count(*), total({cost}), count(*) - count({cost})
        FROM events WHERE (type = 'model_reply' OR type = 'compacted' AND json_type(data, '$.reply') = 'object')"""
    if session is None:
        return Bill(*journal.database.query(sql)[0])
    found = journal.find(session)
    return Bill(*journal.database.query(f"{sql} AND session = ?", (found.id,))[0]) if found else Bill()


class Budget:
    """A call is counted before it is sent, so that limit is exact. Its cost is known only once it is answered."""

    def __init__(self, limit: Bill, spent: Bill) -> None:
        self.limit, self.spent = limit, spent
        self._admitted = spent.calls
        self._lock = threading.Lock()

    @property
    def exhausted(self) -> bool:
        return 0 < self.limit.calls <= self._admitted or 0 < self.limit.cost <= self.spent.cost

    def admit(self) -> bool:
        with self._lock:
            admitted = not self.exhausted
            self._admitted += admitted
            return admitted

    def observe(self, item: Event | Live) -> None:
        if not isinstance(item, Live) and (reply := reply_in(item)):
            with self._lock:
                spent = self.spent
                self.spent = Bill(
                    spent.calls + 1, spent.cost + (reply.cost or 0), spent.unpriced + (reply.cost is None)
                )


class Metered(Model):
    """Stops the turn before a call that the batch cannot afford, so that no answer is paid for and then lost."""

    def __init__(self, model: Model, admit: Admit) -> None:
        self.name, self.refused = model.name, False
        self._model, self._admit = model, admit

    def reply(self, prompt: Prompt, cancel: Cancel, show: Show) -> ModelReply:
        if not self._admit(cancel):
            self.refused = True
            raise Cancelled
        return self._model.reply(prompt, cancel, show)

    def context_window(self) -> int | None:
        return self._model.context_window()

    def close(self) -> None:
        self._model.close()

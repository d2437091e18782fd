"""The one place where a request is sent again after a passing fault."""

import time
from collections.abc import Callable

from treadle.core.cancel import Cancel
from treadle.core.errors import ModelError
from treadle.core.events import ModelReply, Progress, Retrying, Show
from treadle.core.text import counted
from treadle.models.settings import ModelSettings
from treadle.models.transport import Unreachable

PASSING = ("rate_limit", "overloaded", "connection")

_RETRIES = 8
_FEW_RETRIES = 2  # where a fallback is waiting, or the address has never answered and is probably wrong
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0

# By address and model, for the whole process, so that a batch's workers back off together.
_closed_until: dict[str, float] = {}
_reached: set[str] = set()


def with_retries(
    ask: Callable[[], ModelReply], service: str, settings: ModelSettings, cancel: Cancel, show: Show
) -> ModelReply:
    attempt = 0
    while True:
        attempt += 1
        if (wait := _closed_until.get(service, 0.0) - time.monotonic()) > 0:
            show(Progress(f"Waiting {wait:.1f} s for a rate limit that another request ran into."))
            cancel.sleep(_spread(wait))
        try:
            reply = ask()
            _reached.add(service)
            return reply
        except ModelError as error:
            if error.kind not in PASSING:
                raise
            if not isinstance(error, Unreachable):
                _reached.add(service)
            wait = _next_wait(error, attempt, settings, patient=service in _reached and not settings.fallback)
            if error.kind == "rate_limit":
                _closed_until[service] = max(_closed_until.get(service, 0.0), time.monotonic() + wait)
            wait = _spread(wait)
            show(Retrying(attempt, wait, error.kind, str(error)))
        cancel.sleep(wait)


def _next_wait(error: ModelError, attempt: int, settings: ModelSettings, patient: bool) -> float:
    """Raises the error, with the reason for giving up, once the budget is spent."""
    usual = _RETRIES if patient else _FEW_RETRIES
    if attempt > (usual if settings.retries is None else settings.retries):
        reason = f"Gave up after {counted(attempt, 'attempt')} (model.retries)."
    elif (error.retry_after or 0) > settings.max_retry_wait:
        reason = f"It asks for a wait of {error.retry_after:,.0f} s, more than model.max_retry_wait. Resume later."
    elif error.retry_after:
        return error.retry_after
    else:
        return min(_FIRST_WAIT * 2.0 ** min(attempt - 1, 16), _LONGEST_WAIT, settings.max_retry_wait)
    raise ModelError(error.kind, f"{error}\n{reason}", retry_after=error.retry_after) from error


def _spread(seconds: float) -> float:
    """Never sooner than asked, and not all workers at once."""
    from random import uniform

    return seconds * uniform(1.0, 1.2)

"""Calls into other projects' asynchronous clients, from synchronous code and under a token."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled

T = TypeVar("T")

_LOOP = asyncio.new_event_loop()
threading.Thread(target=_LOOP.run_forever, name="remote environments", daemon=True).start()


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start the work on the one loop that all remote environments share."""
    return asyncio.run_coroutine_threadsafe(work, _LOOP)


def wait_for(work: Coroutine[Any, Any, T], cancel: Cancel) -> T:
    """If the wait is cut short, the work is cancelled."""
    outcome = submit(work)
    try:
        return _result(outcome, cancel)
    finally:
        outcome.cancel()


def in_thread(work: Callable[[], T], cancel: Cancel, abandoned: Callable[[], object]) -> T:
    """For work that blocks. If it fails or the wait is cut short, `abandoned` is called once it has ended."""
    outcome: Future[T] = Future()

    def perform() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=perform, daemon=True).start()
    try:
        return _result(outcome, cancel)
    except BaseException:
        outcome.add_done_callback(lambda _: abandoned())
        raise


def _result(outcome: Future[T], cancel: Cancel) -> T:
    waiting = cancel.within()
    outcome.add_done_callback(lambda _: waiting.cancel())
    with suppress(Cancelled):
        while True:
            waiting.sleep(3600)
    if not outcome.done():
        raise Cancelled
    return outcome.result()

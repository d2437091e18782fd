"""The one way from the synchronous core into async code, and the one way back."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled

T = TypeVar("T")

_UNWINDING_SECONDS = 2.0
_starting = threading.Lock()
_background: asyncio.AbstractEventLoop | None = None


def background_loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole process, so that clients and pools made in one call still work in the next."""
    global _background
    with _starting:
        if _background is None:
            _background = asyncio.new_event_loop()
            threading.Thread(target=_background.run_forever, name="treadle-async", daemon=True).start()
        return _background


def run_coroutine(
    coroutine: Coroutine[Any, Any, T], cancel: Cancel, loop: asyncio.AbstractEventLoop | None = None
) -> T:
    """Run it on `loop`, or on the background loop, and wait for its result. Call this from any other thread.

    When `cancel` ends, the coroutine is cancelled and given a moment to clean up, and `Cancelled` is raised.
    One that finishes all the same gives its result.
    """
    if cancel.ended:
        coroutine.close()
        raise Cancelled
    loop = loop or background_loop()
    outcome: Future[T] = Future()
    woken: SimpleQueue[None] = SimpleQueue()
    outcome.add_done_callback(lambda _: woken.put(None))
    running = asyncio.run_coroutine_threadsafe(_settle(coroutine, outcome), loop)
    try:
        with cancel.on_cancel(lambda: woken.put(None)), suppress(Empty):
            woken.get(timeout=cancel.remaining())
    finally:
        if not outcome.done():
            running.cancel()
            with suppress(TimeoutError, CancelledError):
                outcome.exception(_UNWINDING_SECONDS)
    if not outcome.done() or outcome.cancelled():
        raise Cancelled
    return outcome.result()


async def run_blocking(work: Callable[[], T], cancel: Cancel) -> T:
    """Run it on a thread of its own. If the waiting task is cancelled, so is `cancel`, and the work is waited for."""
    thread = ThreadPoolExecutor(1, "treadle-turn")
    running = asyncio.wrap_future(thread.submit(copy_context().run, work))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancel.cancel()
        await asyncio.gather(running, return_exceptions=True)
        raise


async def _settle(coroutine: Coroutine[Any, Any, T], outcome: Future[T]) -> None:
    try:
        outcome.set_result(await coroutine)
    except asyncio.CancelledError:
        outcome.cancel()
    except BaseException as error:  # a SystemExit left to asyncio would stop the loop for everyone
        outcome.set_exception(error)

"""Turns a blocking turn and its listener into an iterator."""

import threading
from collections.abc import Callable, Generator
from contextvars import copy_context
from queue import Queue

from treadle.core.cancel import Cancel
from treadle.core.events import Event, Listener, Live


def stream(work: Callable[[Cancel], object], listeners: list[Listener], cancel: Cancel) -> Generator[Event | Live]:
    """The work waits while the reader holds an item, as a generator would. A reader who leaves interrupts it."""
    items: Queue[Event | Live | BaseException | None] = Queue()

    def hand_over(item: Event | Live) -> None:
        items.put(item)
        if not cancel.cancelled:
            items.join()

    def run() -> None:
        listeners.append(hand_over)
        try:
            work(cancel)
        except BaseException as error:
            items.put(error)
        finally:
            listeners.remove(hand_over)
            items.put(None)

    worker = threading.Thread(target=copy_context().run, args=(run,), name="treadle-turn", daemon=True)
    worker.start()
    item: Event | Live | BaseException | None = Exception()
    try:
        while (item := items.get()) is not None:
            try:
                if isinstance(item, BaseException):
                    raise item
                yield item
            except BaseException:
                cancel.cancel()
                raise
            finally:
                items.task_done()
    finally:
        cancel.cancel()
        while item is not None:
            item = items.get()
            items.task_done()
        worker.join()

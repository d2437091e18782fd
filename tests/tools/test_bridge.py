import asyncio
import sys

import pytest

from treadle.bridge import run_coroutine
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled


def test_results_and_exceptions_come_back_and_the_loop_lives_on():
    async def leave():
        sys.exit(3)

    with pytest.raises(SystemExit):
        run_coroutine(leave(), Cancel())
    assert run_coroutine(asyncio.sleep(0, "done"), Cancel()) == "done"


def test_a_cancel_reaches_the_coroutine_and_waits_for_its_clean_up():
    cancel, steps = Cancel(), []

    async def work():
        try:
            cancel.cancel()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            steps.append("cleaned up")

    with pytest.raises(Cancelled):
        run_coroutine(work(), cancel)
    assert steps == ["cleaned up"]


def test_the_deadline_holds_on_the_caller_s_own_loop():
    async def main():
        await asyncio.to_thread(run_coroutine, asyncio.Event().wait(), Cancel(0.05), asyncio.get_running_loop())

    with pytest.raises(Cancelled):
        asyncio.run(main())

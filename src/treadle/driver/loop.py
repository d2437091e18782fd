"""The loop."""

import math

from treadle.core.cancel import Cancel
from treadle.core.decide import AskModel, Compact, Correct, RunCalls, SkipCalls, Stop, Warn, decide
from treadle.core.errors import Cancelled, EnvironmentLost, ModelError
from treadle.core.events import Noted
from treadle.driver import asking, calls
from treadle.driver.attach import attach
from treadle.driver.parts import Parts


def drive(parts: Parts, cancel: Cancel) -> Stop:
    """Take the session's latest turn, new or resumed, as far as it goes."""
    session, limit = parts.session, parts.settings.wall_time_limit_seconds
    try:
        attach(parts, cancel)
        cancel = cancel.within(limit - session.state.turn.seconds if limit else math.inf)
        while True:
            match decide(session.state, parts.settings, parts.context, parts.window()):
                case AskModel():
                    asking.ask(parts, cancel)
                case RunCalls():
                    calls.run_next(parts, cancel)
                case SkipCalls():
                    calls.skip_pending(session)
                case Correct(reply, complaint):
                    session.record(Noted("format", parts.reword(reply, complaint)))
                case Warn(text):
                    session.record(Noted("repetition", text))
                case Compact(window):
                    asking.compact(parts, window, cancel)
                case Stop() as stop:
                    return stop
    except Cancelled:
        if cancel.ended and not cancel.cancelled:
            return Stop("TimeExceeded", f"The turn ran out of time{' (agent.wall_time_limit_seconds)' * bool(limit)}.")
        return Stop("Interrupted", "The turn was interrupted.")
    except ModelError as error:
        return Stop("ModelError", str(error), error.kind)
    except EnvironmentLost as error:
        return Stop("EnvironmentLost", str(error))
    except calls.ApprovalNeeded as error:
        return Stop("ApprovalNeeded", str(error))

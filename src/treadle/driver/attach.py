"""Finds the file system that a turn works on."""

from contextlib import suppress

from treadle.core import wording
from treadle.core.cancel import Cancel
from treadle.core.errors import EnvironmentLost
from treadle.core.events import EnvironmentAttached, Json, Noted
from treadle.driver.parts import Parts
from treadle.environments.base import Environment
from treadle.journal.session import Session


def attach(parts: Parts, cancel: Cancel) -> None:
    """A resumed turn gets its own file system back or stops. A new turn may have a fresh one, and is told so."""
    session, environment = parts.session, parts.environment
    if environment is None:
        return
    if session.state.turn.attached:
        _reattach(session, environment, cancel)
        return
    previous, identity = session.state.environment, start(session, environment, cancel)
    session.record(EnvironmentAttached(identity, session.id))
    if previous and previous.identity != identity and len(session.state.context.instructions) > 1:
        session.record(Noted("environment", wording.FRESH_ENVIRONMENT))


def start(session: Session, environment: Environment, cancel: Cancel) -> Json:
    """The session's last file system if it is still there, or else a new one."""
    if session.state.environment:
        with suppress(EnvironmentLost):
            return _reattach(session, environment, cancel)
    return environment.start(None, cancel, session.show)


def _reattach(session: Session, environment: Environment, cancel: Cancel) -> Json:
    previous = session.state.environment
    if previous and previous.identity and previous.owner != session.id and environment.folder is None:
        raise EnvironmentLost("This turn's environment belongs to the session that was forked. Start a new turn.")
    return environment.start(previous.identity if previous else None, cancel, session.show)

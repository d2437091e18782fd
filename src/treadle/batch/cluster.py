"""Jobs as tasks on an existing Ray cluster. The nodes share no files with this machine: all comes back through Ray."""

import logging
import socket
import threading
from contextlib import closing
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from treadle import __version__
from treadle.batch.budget import Budget
from treadle.batch.instance import Worksite, forget, job_folder, unused_session
from treadle.batch.node import Desk, Order, run_on_node
from treadle.batch.outcome import Outcome
from treadle.batch.plan import Job
from treadle.config.layers import Config
from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError, EnvironmentLost, TreadleError
from treadle.core.events import Listener, Live, Progress
from treadle.formats.files import write_file
from treadle.journal.rows import DEFAULT_USER
from treadle.journal.session import Session
from treadle.models.factory import make_model
from treadle.plugins import needs_extra

with needs_extra("ray"):
    import ray
    from ray.exceptions import AuthenticationError, RayActorError, RayError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_MOST_STARTS = 4


class Cluster:
    def __init__(self, address: str, cpus: float, site: Worksite, budget: Budget, draining: Cancel) -> None:
        self._site, self._draining = site, draining
        self._variables = _variables_in_use(site.config)
        self._sessions: dict[str, Session] = {}
        self._mirroring, self._closed = threading.Lock(), threading.Event()
        _connect(address)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        desk: Any = ray.remote(Desk)
        self._desk = desk.options(num_cpus=0, scheduling_strategy=here).remote(budget.limit, budget.spent)
        task: Any = ray.remote(run_on_node)
        self._task = task.options(num_cpus=cpus, max_retries=0, scheduling_strategy="SPREAD")
        self._pump = threading.Thread(target=self._keep_mirroring, daemon=True)
        self._pump.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._pump.join(5)
        ray.shutdown()

    def execute(self, job: Job, listener: Listener) -> Outcome | None:
        """A job whose node or worker is lost starts afresh on another."""
        for _ in range(_MOST_STARTS):
            try:
                return self._start(job, listener)
            except RayTaskError as error:
                raise error.cause from error
            except RayActorError as error:
                raise EnvironmentLost(f"The Ray cluster has gone: {error}") from error
            except RayError as error:
                listener(Progress(f"Lost its worker ({type(error).__name__}), and starts again."))
        raise EnvironmentLost(f"Its Ray worker was lost {_MOST_STARTS} times. See whether the nodes run out of memory.")

    def _start(self, job: Job, listener: Listener) -> Outcome | None:
        site = self._site
        name = unused_session(site.journal, job)
        with closing(Session(site.journal, name, DEFAULT_USER, Path.cwd())) as session:
            session.listeners.append(listener)
            self._sessions[name] = session
            try:
                returned = self._await(Order(__version__, site.config.values, self._variables, job, name))
            finally:
                self._mirror(last_for=name)
        if returned is None:
            return None
        outcome, files = returned
        forget(site.root, job)
        for file, data in files.items():
            write_file(job_folder(site.root, job) / file, data)
        return outcome

    def _await(self, order: Order) -> tuple[Outcome, dict[str, bytes]] | None:
        ticket = ray.get(self._desk.issue.remote())
        pending, has_begun = self._task.remote(order, self._desk, ticket), False
        while not ray.wait([pending], timeout=0.5)[0]:
            if self._draining.cancelled and not has_begun:
                has_begun = not ray.get(self._desk.redeem.remote(ticket))
                if not has_begun:
                    ray.cancel(pending)
                    return None
        returned: tuple[Outcome, dict[str, bytes]] | None = ray.get(pending)
        return returned

    def _keep_mirroring(self) -> None:
        while not self._closed.wait(0.25):
            try:
                self._mirror()
            except (RayError, TreadleError):  # each job meets the same fault at its end, and reports it
                self._closed.wait(1)

    def _mirror(self, last_for: str = "") -> None:
        """Copy what has happened on the nodes into the folder's journal."""
        with self._mirroring:
            try:
                for name, item in ray.get(self._desk.exchange.remote(self._site.cancel.cancelled)):
                    if session := self._sessions.get(name):
                        session.show(item) if isinstance(item, Live) else session.record(item)
            finally:
                self._sessions.pop(last_for, None)


def _connect(address: str) -> None:
    """Given no address, or "local", Ray would start a cluster. Given a dead one, it would try for minutes."""
    cure = "Give the HOST:PORT of a running cluster's head, or `auto` on one of its nodes."
    try:
        if address != "auto":
            where = urlsplit(address if "://" in address else f"//{address}")
            if not (where.hostname and where.port):
                raise ValueError("it has no port")
            socket.create_connection((where.hostname, where.port), timeout=10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except AuthenticationError as error:  # its words name the cure
        raise ConfigError(f"The Ray cluster at {address!r} does not let this user in: {error}") from error
    except (OSError, ValueError, RuntimeError) as error:
        raise ConfigError(f"Cannot reach a Ray cluster at {address!r}: {error}. {cure}") from error


def _variables_in_use(config: Config) -> dict[str, str]:
    """The nodes are sent the model's own key and address, and what is forwarded, and no other variable."""
    asked = set(config.settings.environment.forward_env)

    class Noting(dict[str, str]):
        def get(self, name: str, default: Any = None) -> Any:
            asked.add(name)
            return super().get(name, default)

    make_model(config.settings.model, Noting(config.variables)).close()
    return {name: value for name, value in config.variables.items() if name in asked}

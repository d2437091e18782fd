"""Requests that a cancel can break off at any point, over connections that the whole process shares.

It stands on http.client, which takes a sixth of urllib3's time to import.
"""

import http.client
import os
import socket
import ssl
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from queue import Empty, SimpleQueue
from urllib.parse import SplitResult, unquote, urlsplit

from treadle import __version__
from treadle.core.cancel import Cancel
from treadle.core.errors import ModelError

Body = Sequence[bytes | bytearray]

_CONNECT_SECONDS = 20.0
_KEEP_SECONDS = 50.0  # after longer, a router may have forgotten the connection without a word
_DRAIN_SECONDS = 0.05
_MOST_BYTES = 512 * 2**20
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_FAULTS = (OSError, http.client.HTTPException, UnicodeError)

_idle: defaultdict[tuple[int, str, str], deque[tuple[float, http.client.HTTPConnection]]] = defaultdict(deque)
_tls_lock = threading.Lock()


class Unreachable(ModelError):
    """No connection came about."""


class _Broken(ModelError):
    """The connection ended too soon."""


class Exchange:
    """One request and its response. Every wait ends with the token, or after `silence` seconds."""

    response: http.client.HTTPResponse

    def __init__(self, connection: http.client.HTTPConnection, place: str, silence: float, cancel: Cancel) -> None:
        self._connection, self._place, self._silence, self._cancel = connection, place, silence, cancel
        self._socket: socket.socket = connection.sock

    def send(self, target: str, headers: dict[str, str], body: Body) -> None:
        # A server may refuse, and say why, before it has read all.
        with self._waiting(), suppress(ConnectionError, ssl.SSLEOFError):
            self._connection.request("POST" if body else "GET", target, body, headers)
        with self._waiting():
            self.response = self._connection.getresponse()

    def chunks(self) -> Iterator[bytes]:
        size = 0
        while size < _MOST_BYTES:
            with self._waiting():
                chunk = self.response.read1(65536)
                if not chunk and self.response.length:
                    raise http.client.IncompleteRead(b"")
            if chunk:
                yield chunk
            if not chunk or self.response.isclosed():
                return
            size += len(chunk)
        raise ModelError("bad_request", f"The reply ran past {size >> 20} MB. Set model.max_output_tokens.")

    def drained(self) -> bool:
        """Read what follows the last event, so that the connection can serve again."""
        with suppress(*_FAULTS):
            if not self.response.isclosed():
                self._socket.settimeout(_DRAIN_SECONDS)
                self.response.read(4096)
        return self.response.isclosed() and not self.response.will_close

    def wake(self) -> None:
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS, whose state is the reader's

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._cancel.check()
        try:
            if (seconds := min(self._silence, self._cancel.remaining() + 0.001)) != self._socket.gettimeout():
                self._socket.settimeout(seconds)  # a system call
            yield
        except _FAULTS as error:
            self._cancel.check()
            if isinstance(error, TimeoutError):
                silence = f"{self._place} sent nothing for {self._silence:g} s."
                raise ModelError("connection", f"{silence} If the model is that slow, raise model.timeout.") from error
            raise _Broken("connection", f"The connection to {self._place} broke: {error!r}") from error
        self._cancel.check()


@contextmanager
def request(
    url: SplitResult, headers: dict[str, str], body: Body, silence: float, cancel: Cancel
) -> Iterator[Exchange]:
    """A POST, or with no body a GET. Faults of the network come out as `ModelError`."""
    proxy = _proxy(url.scheme, url.netloc, url.hostname or "")
    plain_proxy = proxy if url.scheme == "http" else None
    target = url.geturl() if plain_proxy else url._replace(scheme="", netloc="", fragment="").geturl()
    headers = {
        "content-type": "application/json",
        "content-length": str(sum(map(len, body))),
        "user-agent": f"treadle/{__version__}",
        **_proxy_headers(plain_proxy),
        **headers,
    }
    pool = _idle[os.getpid(), url.scheme, url.netloc]  # a forked child must not read its parent's replies
    for reused in (_take(pool), None):
        connection = reused or _connect(url, proxy, min(silence, _CONNECT_SECONDS), cancel)
        exchange, reusable = Exchange(connection, url.netloc, silence, cancel), False
        try:
            with cancel.on_cancel(exchange.wake):
                try:
                    exchange.send(target, headers, body)
                except _Broken:
                    if reused:
                        continue  # the server had closed it
                    raise
                yield exchange
                reusable = exchange.drained()
                return
        finally:
            if reusable and not cancel.cancelled:
                pool.append((time.monotonic(), connection))
            else:
                connection.close()


def _take(pool: deque[tuple[float, http.client.HTTPConnection]]) -> http.client.HTTPConnection | None:
    with suppress(IndexError):
        while True:
            since, connection = pool.popleft()
            if time.monotonic() - since < _KEEP_SECONDS:
                return connection
            connection.close()
    return None


def _connect(url: SplitResult, proxy: SplitResult | None, seconds: float, cancel: Cancel) -> http.client.HTTPConnection:
    """In a thread of its own, since nothing can interrupt the look-up of a name."""
    cancel.check()
    address = (proxy or url).netloc.rpartition("@")[2]
    if url.scheme == "https":
        with _tls_lock:
            context = _tls_context(next(filter(None, map(os.environ.get, _BUNDLE_VARIABLES)), None))
        connection: http.client.HTTPConnection = http.client.HTTPSConnection(address, timeout=seconds, context=context)
        if proxy:
            connection.set_tunnel(url.netloc, headers=_proxy_headers(proxy))
    else:
        connection = http.client.HTTPConnection(address, timeout=seconds)
    outcome: SimpleQueue[Exception | None] = SimpleQueue()

    def connect() -> None:
        try:
            connection.connect()
            outcome.put(None)
        except Exception as error:
            connection.close()
            outcome.put(error)

    threading.Thread(target=connect, daemon=True).start()
    error: Exception | None = TimeoutError()
    with cancel.on_cancel(lambda: outcome.put(None)), suppress(Empty):
        error = outcome.get(timeout=cancel.remaining() + 0.001)
    cancel.check()
    if error is None:
        return connection
    where = f"{url.netloc} through the proxy {address}" if proxy else url.netloc
    cure = "Check the address and the network, and that the server is running."
    if isinstance(error, ssl.SSLCertVerificationError):
        cure = "If it uses a private certificate authority, name that authority's file in SSL_CERT_FILE."
    raise Unreachable("connection", f"Cannot reach {where}: {error}. {cure}") from error


@cache
def _tls_context(bundle: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=bundle)
    except OSError as error:
        raise ModelError("bad_request", f"Cannot read the certificates in {bundle}: {error}") from error


@cache
def _proxy(scheme: str, netloc: str, host: str) -> SplitResult | None:
    if host in ("localhost", "127.0.0.1", "::1") or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies, proxy_bypass

    address = getproxies().get(scheme) or getproxies().get("all")
    if not address or proxy_bypass(netloc):
        return None
    with suppress(ValueError):
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        if proxy.scheme == "http" and proxy.hostname:
            return proxy if proxy.port else proxy._replace(netloc=f"{proxy.netloc}:80")
    raise ModelError("bad_request", f"Set {scheme.upper()}_PROXY to http://host:port, or list {host} in NO_PROXY.")


def _proxy_headers(proxy: SplitResult | None) -> dict[str, str]:
    if not (proxy and proxy.username):
        return {}
    from base64 import b64encode

    login = unquote(f"{proxy.username}:{proxy.password or ''}")
    return {"proxy-authorization": f"Basic {b64encode(login.encode()).decode()}"}

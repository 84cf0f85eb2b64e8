"""Requests over a pool of kept-alive connections. Time limits are the caller's: cancelling closes the connection."""

from __future__ import annotations

import asyncio
import os
import ssl
from collections.abc import Mapping

from mas_runtime.net.address import Url, proxy_for, tls_context
from mas_runtime.net.connection import Connection, Head, Headers, HttpError, PlainConnection

# Room for a stream of 400,000 tokens, each in an event of its own. Callers set a lower limit on what they keep.
MAX_TRANSFER_BYTES = 128 << 20
# Load balancers and NATs forget idle connections without a word, and a request on one would hang.
_MAX_IDLE_S = 55.0


class Response:
    """Use it in a `with` block: leaving returns the connection to the pool, or closes it if the body is unread."""

    def __init__(self, head: Head, connection: Connection, pool: list[Connection]) -> None:
        self.status, self.read = head.status, connection.read
        self._head, self._connection, self._pool = head, connection, pool

    @property
    def headers(self) -> dict[str, str]:
        return dict(self._head.headers)

    async def body(self) -> bytes:
        parts = []
        while part := await self.read():
            parts.append(part)
        return b"".join(parts)

    def __enter__(self) -> Response:
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection.recycle():
            self._pool.append(self._connection)
        else:
            self._connection.close()


class HttpClient:
    """Opens as many connections as there are callers, and follows no redirect."""

    def __init__(self, env: Mapping[str, str], max_reply_bytes: int = MAX_TRANSFER_BYTES) -> None:
        self._env, self._limit = env, max_reply_bytes
        self._proxies: dict[tuple[str, str, int], Url | None] = {}
        self._idle: dict[tuple[asyncio.AbstractEventLoop, str, str, int], list[Connection]] = {}

    async def request(self, method: str, url: Url, headers: Headers, body: bytes = b"") -> Response:
        """Raises HttpError, or SetupError for a bad proxy or certificate setting."""
        origin = url.scheme, url.host, url.port
        if origin not in self._proxies:
            self._proxies[origin] = proxy_for(url, self._env)
        proxy, target = self._proxies[origin], url.target
        headers = [("Host", url.authority), ("Content-Length", str(len(body))), *headers]
        if proxy and url.scheme == "http":
            target = f"http://{url.authority}{target}"
            headers += _login(proxy)
        pool = self._idle.setdefault((asyncio.get_running_loop(), *origin), [])
        kept = _take(pool)
        while True:
            connection = kept or await self._connect(url, proxy)
            try:
                return Response(await connection.request(method, target, headers, body), connection, pool)
            except BaseException as error:
                connection.close()
                if not (kept and isinstance(error, HttpError) and not connection.received):
                    raise
                kept = None  # The server closed it while our request was on the way.

    async def _connect(self, url: Url, proxy: Url | None) -> Connection:
        peer = proxy or url
        kind = Connection if "https" in (url.scheme, peer.scheme) else PlainConnection
        try:
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: kind(self._limit),
                peer.host,
                peer.port,
                ssl=tls_context(self._env) if peer.scheme == "https" else None,
                happy_eyeballs_delay=None if peer.host[-1].isdigit() else 0.25,
            )
            if proxy and url.scheme == "https":
                await self._tunnel(connection, url, proxy)
        except ssl.SSLCertVerificationError as error:
            remedy = "To trust a private authority, set SSL_CERT_FILE to its certificate"
            cause = f"its certificate is not trusted ({error.verify_message}). {remedy}"
            raise HttpError(cause, passing=False) from error
        except ssl.SSLError as error:
            plain = error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
            hint = ". If the server has no TLS, use http://" if plain else ""
            raise HttpError(f"the TLS handshake failed ({error.reason}){hint}", passing=not plain) from error
        except OSError as error:
            whom = f"the proxy {proxy.host_and_port} (NO_PROXY bypasses it)" if proxy else url.host_and_port
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error)
            raise HttpError(f"cannot connect to {whom}: {why or type(error).__name__}") from error
        return connection

    async def _tunnel(self, connection: Connection, url: Url, proxy: Url) -> None:
        try:
            headers = [("Host", url.host_and_port), *_login(proxy)]
            status = (await connection.request("CONNECT", url.host_and_port, headers, b"")).status
            if status >= 300:
                hint = ". Put its user and password in the proxy's URL" if status == 407 else ""
                cause = f"the proxy {proxy.host_and_port} refused the connection with HTTP {status}{hint}"
                raise HttpError(cause, passing=status >= 500)
            secured = await connection.loop.start_tls(
                connection.transport, connection, tls_context(self._env), server_hostname=url.host
            )
            if secured is None:
                raise HttpError(f"the proxy {proxy.host_and_port} closed the connection")
            connection.transport = secured
        except BaseException:
            connection.close()
            raise

    async def aclose(self) -> None:
        for pool in self._idle.values():
            while pool:
                pool.pop().close()
        self._idle.clear()
        await asyncio.sleep(0)  # Transports close their sockets on the loop's next round.


def _login(proxy: Url) -> list[tuple[str, str]]:
    return [("Proxy-Authorization", proxy.basic_auth)] if proxy.basic_auth else []


def _take(pool: list[Connection]) -> Connection | None:
    while pool:
        connection = pool.pop()
        if not connection.closed and connection.loop.time() - (connection.idle_since or 0) < _MAX_IDLE_S:
            return connection
        connection.close()
    return None

"""The HTTP client: a thin asyncio layer over libcurl.

libcurl does the connecting, pooling, proxy tunnels, TLS and decompression. It imports quickly, works
in a forked process, and can tunnel through a proxy to an address that we choose, which the private-address guard needs.
Callers set their own time limits: cancelling a request closes its connection.
"""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pycurl

from mas_runtime.core.errors import SetupError
from mas_runtime.net.address import Url, ca_locations, proxy_for, unreadable_certificates

Headers = Sequence[tuple[str, str]]
_Options = dict[int, Any]

# Room for a stream of 400,000 tokens, each in an event of its own. Callers set a lower limit on what they keep.
MAX_TRANSFER_BYTES = 128 << 20
MAX_HEADER_BYTES = 64 << 10
_HEADERS_TOO_LARGE = f"the reply's headers pass the limit of {MAX_HEADER_BYTES >> 10} KB"
_E_WEIRD_SERVER_REPLY, _E_TOO_LARGE = 8, 100  # Error codes of libcurl that pycurl has no such names for.
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# libcurl adds these headers unless it is told not to.
_UNWANTED_DEFAULTS = ("accept", "content-type", "expect", "user-agent")
_COMMON_OPTIONS: _Options = {
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    pycurl.NOSIGNAL: True,
    pycurl.PATH_AS_IS: True,
    pycurl.UPLOAD_BUFFERSIZE: 16 << 10,  # Each open stream holds this buffer, which by default is four times as large.
    # Load balancers and NATs drop idle connections silently, and a request on one would hang.
    pycurl.MAXAGE_CONN: 55,
    # Whether to use a proxy is decided by the run's environment. Left unset, libcurl would read the process's.
    pycurl.PROXY: "",
    pycurl.NOPROXY: "",
    # This is what we ask for. libcurl also decompresses a reply that comes compressed all the same.
    pycurl.ACCEPT_ENCODING: "identity",
}


class HttpError(Exception):
    """A request failed. `retryable` says whether another attempt could succeed."""

    def __init__(self, cause: str, *, retryable: bool = True) -> None:
        super().__init__(cause)
        self.retryable = retryable


class ConnectError(HttpError):
    """The request failed before any of it was sent, so the server cannot have acted on it."""


class BodyTooLargeError(HttpError):
    """The reply's body, after decompression, is over the client's limit."""


class _Pool(pycurl.AsyncCurlMulti):
    """pycurl puts off its work whenever a request is added, so during a steady burst it would send none of them."""

    def _schedule_timer(self, timeout_ms: int) -> None:
        is_due = type(getattr(self, "_timer", None)) is asyncio.Handle  # One that waits is a TimerHandle.
        if not (is_due and timeout_ms == 0):
            super()._schedule_timer(timeout_ms)  # type: ignore[misc]


class HttpClient:
    """Sends requests over kept-alive connections, as many at once as there are callers. Redirects are not followed.

    `env` supplies the proxy and certificate variables. Any number of event loops can share one client.
    """

    def __init__(self, env: Mapping[str, str], max_reply_bytes: int = MAX_TRANSFER_BYTES) -> None:
        self.env, self.max_reply_bytes = env, max_reply_bytes
        self._origin_options: dict[tuple[str, str, int], _Options] = {}
        self._pools: dict[asyncio.AbstractEventLoop, pycurl.AsyncCurlMulti] = {}

    async def request(
        self,
        method: str,
        url: Url,
        headers: Headers,
        body: bytes = b"",
        *,
        connect_to: str | None = None,
        connect_timeout_s: float | None = None,
        resend: bool = True,
    ) -> Response:
        """Returns once the reply's headers have arrived.

        `connect_to` is an IP address to use in place of looking up the URL's host; a proxy is asked for a tunnel to it.
        `resend` lets the request be sent again if a reused connection closes without a reply. Turn it off for a request
        that must not take effect twice.

        Raises HttpError, or SetupError for a bad proxy or certificate setting.
        """
        options = self._options_for(url) | {pycurl.URL: url.with_query.encode(), pycurl.HTTPHEADER: _lines(headers)}
        if method == "HEAD":
            options[pycurl.NOBODY] = True
        elif body or method != "GET":
            options |= {pycurl.CUSTOMREQUEST: method, pycurl.POSTFIELDS: body}
        if connect_to:
            # The empty fields match any host and port, so no spelling of the URL can lead to a second lookup.
            options[pycurl.CONNECT_TO] = [f"::{url._replace(host=connect_to).host_and_port}"]
        if connect_timeout_s:
            options[pycurl.CONNECTTIMEOUT_MS] = int(connect_timeout_s * 1000)
        response = Response(self, url, self._pool(), options, resend)
        try:
            await response.wait_for_headers()
        except BaseException:
            response.close()
            raise
        return response

    async def aclose(self) -> None:
        """Closes the connections of this event loop, and of loops that have ended. libcurl is not thread-safe."""
        for loop in list(self._pools):
            if (loop is asyncio.get_running_loop() or loop.is_closed()) and (pool := self._pools.pop(loop, None)):
                await pool.aclose()

    def _pool(self) -> pycurl.AsyncCurlMulti:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            self._pools[loop] = _Pool()
            # By default the pool shrinks with the number of running requests, so each burst would connect anew.
            self._pools[loop].setopt(pycurl.M_MAXCONNECTS, 10_000)
        return self._pools[loop]

    def _options_for(self, url: Url) -> _Options:
        if url.origin not in self._origin_options:
            options, proxy = dict(_COMMON_OPTIONS), proxy_for(url, self.env)
            if proxy:
                options[pycurl.PROXY] = f"{proxy.scheme}://{proxy.host_and_port}"
                if proxy.basic_auth:
                    options[pycurl.PROXYHEADER] = [f"Proxy-Authorization: {proxy.basic_auth}"]
            if url.scheme == "https" or (proxy and proxy.scheme == "https"):
                file, folder = (path and os.fsencode(path) for path in ca_locations(self.env))
                options |= {pycurl.CAINFO: file, pycurl.CAPATH: folder}
                options |= {pycurl.PROXY_CAINFO: file, pycurl.PROXY_CAPATH: folder}
            self._origin_options[url.origin] = options
        return self._origin_options[url.origin]


def _lines(headers: Headers) -> list[bytes]:
    """Headers in libcurl's notation, where `Name;` sends an empty value and `Name:` removes a default header."""
    lines = [f"{name}: {value}" if value.strip() else f"{name};" for name, value in headers]
    if _CONTROL.search("".join(lines)):
        raise HttpError("a header of the request holds a line break or a control character", retryable=False)
    given = {name.lower() for name, _ in headers}
    lines += [f"{name}:" for name in _UNWANTED_DEFAULTS if name not in given]
    return [line.encode("utf-8", "replace") for line in lines]


class Response:
    """A reply whose body may still be arriving. Use it in a `with` block: leaving early closes the connection."""

    def __init__(
        self, client: HttpClient, url: Url, pool: pycurl.AsyncCurlMulti, options: _Options, resend: bool
    ) -> None:
        self.status = 0
        self.endless = False
        """Set this for a long-lived event stream: the size limit then counts only what has not been read yet."""
        self._client, self._url, self._pool, self._resend = client, url, pool, resend
        self._header_lines: list[bytes] = []
        self._unread: list[bytes] = []
        self._header_bytes = self._body_bytes = 0
        self._connected = self._sent = False
        self._error: Exception | None = None
        self._changed = asyncio.Event()
        self._curl = curl = pycurl.Curl()
        for option, value in options.items():
            curl.setopt(option, value)
        curl.setopt(pycurl.SOCKOPTFUNCTION, self._on_new_socket)
        curl.setopt(pycurl.PREREQFUNCTION, self._on_connected)
        curl.setopt(pycurl.HEADERFUNCTION, self._on_header_line)
        curl.setopt(pycurl.WRITEFUNCTION, self._on_body)
        self._transfer = pool.add_handle(curl)
        self._transfer.add_done_callback(self._on_done)

    @property
    def header_list(self) -> list[tuple[str, str]]:
        """Every header in order, with its name in lower case and its value read as Latin-1."""
        pairs = (line.partition(b":") for line in self._header_lines[1:])
        return [(name.decode("latin-1").lower(), value.strip().decode("latin-1")) for name, _, value in pairs]

    @property
    def headers(self) -> dict[str, str]:
        return dict(self.header_list)

    async def wait_for_headers(self) -> None:
        while not self.status:
            await self._wait()

    async def read(self) -> bytes:
        """The part of the body that has arrived since the last read, or b"" at its end."""
        # What arrived before a failure is returned first, since it may explain the failure.
        while not self._unread:
            if self._is_complete():
                return b""
            await self._wait()
        data = b"".join(self._unread)
        self._unread.clear()
        if self.endless:
            self._body_bytes = 0
        return data

    async def body(self) -> bytes:
        """The rest of the body."""
        parts = []
        while part := await self.read():
            parts.append(part)
        return b"".join(parts)

    def close(self) -> None:
        if not self._transfer.done():
            self._pool.remove_handle(self._curl)
        self._curl.close()

    def __enter__(self) -> Response:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_complete(self) -> bool:
        if not self._transfer.done() or self._transfer.cancelled():
            return False
        if (failure := self._transfer.exception()) is None:
            return True
        # A body of no stated length ends with its connection, and many servers close without saying so in TLS.
        has_length = self.headers.keys() & {"content-length", "transfer-encoding"}
        return failure.args[0] == pycurl.E_RECV_ERROR and not has_length

    async def _wait(self) -> None:
        """Waits for more of the reply, and raises if no more can come."""
        if self._transfer.done():
            raise self._error or self._explain()
        self._changed.clear()
        await self._changed.wait()

    # libcurl's callbacks. A header or body callback ends the transfer by returning 0.

    def _on_new_socket(self, *_: object) -> int:
        self._connected = False
        return pycurl.SOCKOPT_OK

    def _on_connected(self, *_: object) -> int:
        if self._sent and not self._resend:
            self._error = HttpError("the server closed the connection without a reply")
            return pycurl.PREREQFUNC_ABORT
        self._connected = self._sent = True
        return pycurl.PREREQFUNC_OK

    def _on_header_line(self, line: bytes) -> int | None:
        if not self._connected:
            return None  # A proxy's answer to CONNECT.
        self._header_bytes += len(line)
        if self._header_bytes > MAX_HEADER_BYTES:
            self._error = HttpError(_HEADERS_TOO_LARGE, retryable=False)
            return 0
        if self.status:
            return None  # Lines that come after the final status's headers are trailers.
        if line.strip():
            self._header_lines.append(line)
        else:
            status = int(self._header_lines[0].split()[1][:3])
            if status == 101:
                self._error = HttpError("the reply is not HTTP (it switches to another protocol)")
                return 0
            if status >= 200:
                self.status = status
                self._changed.set()
            else:
                self._header_lines.clear()
        return None

    def _on_body(self, data: bytes) -> int | None:
        self._body_bytes += len(data)
        if self._body_bytes > (limit := self._client.max_reply_bytes):
            self._unread.clear()
            self._error = BodyTooLargeError(f"the reply is larger than the limit of {limit >> 20} MB", retryable=False)
            return 0
        if data:
            self._unread.append(data)
            self._changed.set()
        return None

    def _on_done(self, transfer: asyncio.Future[Any]) -> None:
        if not transfer.cancelled():
            transfer.exception()  # Otherwise asyncio logs the failure of a reply that nobody read to its end.
        self._changed.set()

    def _explain(self) -> HttpError | SetupError:
        """The reason why the transfer ended early, with a remedy where there is one."""
        failure = None if self._transfer.cancelled() else self._transfer.exception()
        if failure is None:
            return HttpError("the connection broke before the reply was whole")
        code, detail = failure.args[0], str(failure.args[-1])
        if code == pycurl.E_SSL_CACERT_BADFILE:
            return unreadable_certificates(self._client.env, "it holds no certificate")
        if not self._sent:
            return self._explain_connect(code, detail)
        if code == _E_TOO_LARGE:  # libcurl's own limit, for a line that never ends.
            return HttpError(_HEADERS_TOO_LARGE, retryable=False)
        if code == pycurl.E_BAD_CONTENT_ENCODING:
            return HttpError(f"the reply's compression is broken ({detail})")
        if code in (pycurl.E_UNSUPPORTED_PROTOCOL, _E_WEIRD_SERVER_REPLY) or "hex" in detail:  # As in a chunk's size.
            return HttpError(f"the reply is not HTTP ({detail})")
        if not self._header_bytes:
            return HttpError("the server closed the connection without a reply")
        return HttpError(f"the connection broke before the reply was whole ({detail})")

    def _explain_connect(self, code: int, detail: str) -> ConnectError:
        proxy = proxy_for(self._url, self._client.env)
        if proxy and (status := self._curl.getinfo(pycurl.HTTP_CONNECTCODE)) >= 300:
            hint = ". Put its user and password in the proxy's URL" if status == 407 else ""
            cause = f"the proxy {proxy.host_and_port} refused a tunnel with HTTP {status}{hint}"
            return ConnectError(cause, retryable=status >= 500)
        if code == pycurl.E_PEER_FAILED_VERIFICATION:
            remedy = "To trust a private authority, set SSL_CERT_FILE to its certificate"
            return ConnectError(f"its certificate is not trusted ({detail}). {remedy}", retryable=False)
        if code == pycurl.E_SSL_CONNECT_ERROR:
            plain = "wrong version number" in detail or "record layer failure" in detail
            hint = ". If the server has no TLS, use http://" if plain else ""
            return ConnectError(f"the TLS handshake failed ({detail}){hint}", retryable=not plain)
        peer = f"the proxy {proxy.host_and_port} (NO_PROXY bypasses it)" if proxy else self._url.host_and_port
        errno = self._curl.getinfo(pycurl.OS_ERRNO)
        return ConnectError(f"cannot connect to {peer}: {os.strerror(errno) if errno else detail}")

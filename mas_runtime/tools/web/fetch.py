"""Fetches a URL, connecting only to addresses that the guard has seen."""

from __future__ import annotations

import asyncio
import os
import re
import ssl
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, urljoin

from mas_runtime.core.secrets import shorten
from mas_runtime.core.version import __version__
from mas_runtime.net.address import Url, parse_url, proxy_for, tls_context
from mas_runtime.net.connection import Connection, Headers, HttpError
from mas_runtime.tools.web.address_guard import Guard, RefusedError, WebError

USER_AGENT = f"Mozilla/5.0 (compatible; mas-ctl/{__version__})"
MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_PLAIN_HEADERS = (("user-agent", USER_AGENT), ("accept", "text/html,application/xhtml+xml,*/*;q=0.8"))
_OURS_TO_SET = ("host", "connection", "content-length", "accept-encoding", "transfer-encoding", "proxy-authorization")
_NEXT_ADDRESS_AFTER_S = 5.0
_SCHEMELESS = re.compile(r"(//)?([\w-]+(\.[\w-]+)+|localhost)(:\d+)?([/?#].*)?", re.S)


class Reply(NamedTuple):
    url: Url
    status: int
    headers: list[tuple[str, str]]
    body: bytes

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key == name), "")


def web_url(text: str) -> Url:
    """Models often leave out `https://`, or keep the brackets and quotes around a link."""
    text = text.strip().strip("<>\"'")
    url = parse_url("https://" + text.removeprefix("//") if _SCHEMELESS.fullmatch(text) else text)
    if url is None:
        raise RefusedError(f"{shorten(text, 200)!r} is not an http:// or https:// URL, and this tool fetches no other")
    return url


def spelled(url: Url) -> str:
    """With its query, and without its password."""
    return f"{url.scheme}://{url.authority}{url.target}"


@dataclass(frozen=True, slots=True)
class Fetcher:
    guard: Guard
    env: Mapping[str, str]
    max_bytes: int

    async def fetch(self, url: Url, method: str = "GET", headers: Headers = _PLAIN_HEADERS, body: bytes = b"") -> Reply:
        """Follows redirects. The time limit is the caller's. Raises WebError."""
        for _ in range(MAX_REDIRECTS + 1):
            reply = await self._exchange(url, method, headers, body)
            if reply.status not in _REDIRECTS or not reply.header("location"):
                return reply
            target = _redirect_target(reply)
            if target[:3] != url[:3]:
                headers = [each for each in headers if each[0] not in ("authorization", "cookie")]
            elif not target.basic_auth:
                target = target._replace(basic_auth=url.basic_auth)
            if reply.status < 307:
                method, body = "GET", b""
            url = target
        raise WebError(f"{url} redirects more than {MAX_REDIRECTS} times")

    async def _exchange(self, url: Url, method: str, headers: Headers, body: bytes) -> Reply:
        hosts = await self.guard.destinations(url)
        proxy = proxy_for(url, self.env)
        # A proxy that is given a name looks it up for itself, so it gets a tunnel to the address that was checked.
        forwarded = proxy is not None and url.scheme == "http" and hosts == [url.host]
        headers = [
            ("host", url.authority),
            ("connection", "close"),
            ("accept-encoding", "gzip"),
            *([("content-length", str(len(body)))] if method not in ("GET", "HEAD") else []),
            *([("authorization", url.basic_auth)] if url.basic_auth else []),
            *(_login(proxy) if forwarded else []),
            *(each for each in headers if each[0] not in _OURS_TO_SET),
        ]
        try:
            connection = await (self._dial(proxy) if proxy and forwarded else self._connect(url, hosts, proxy))
            try:
                head = await connection.request(method, spelled(url) if forwarded else url.target, headers, body)
                reply = Reply(url, head.status, head.headers, b"")
                if reply.status in _REDIRECTS and reply.header("location"):
                    return reply
                return reply._replace(body=await self._body(connection, reply))
            finally:
                connection.close()
        except (HttpError, OSError, zlib.error) as error:
            through = f" through the proxy {proxy.host_and_port}" if proxy else ""
            raise WebError(f"cannot fetch {url}{through}: {_cause(error)}") from error

    async def _connect(self, url: Url, hosts: list[str], proxy: Url | None) -> Connection:
        for host in hosts[:-1]:
            try:
                async with asyncio.timeout(_NEXT_ADDRESS_AFTER_S):
                    return await self._reach(url, host, proxy)
            except (HttpError, OSError):
                continue
        return await self._reach(url, hosts[-1], proxy)

    async def _reach(self, url: Url, host: str, proxy: Url | None) -> Connection:
        pinned = url._replace(host=host)
        if proxy is None:
            return await self._dial(pinned, url.host)
        connection = await self._dial(proxy)
        try:
            where = pinned.host_and_port
            status = (await connection.request("CONNECT", where, [("host", where), *_login(proxy)], b"")).status
            if status >= 300:
                raise HttpError(f"it refused a tunnel to {where} with HTTP {status}")
            if url.scheme == "https":
                secured = await connection.loop.start_tls(
                    connection.transport, connection, tls_context(self.env), server_hostname=url.host
                )
                connection.transport = secured or connection.transport
        except BaseException:
            connection.close()
            raise
        return connection

    async def _dial(self, peer: Url, certified_name: str = "") -> Connection:
        secure = peer.scheme == "https"
        _, connection = await asyncio.get_running_loop().create_connection(
            # Room for headers and chunk marks: `_body` keeps the real limit.
            lambda: Connection(2 * self.max_bytes + (16 << 20)),
            peer.host,
            peer.port,
            ssl=tls_context(self.env) if secure else None,
            server_hostname=(certified_name or peer.host) if secure else None,
        )
        return connection

    async def _body(self, connection: Connection, reply: Reply) -> bytes:
        coding = reply.header("content-encoding").strip().lower()
        if coding in ("br", "zstd", "compress"):
            raise HttpError(f"it came compressed as {coding}, which was not asked for")
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS) if coding in ("gzip", "x-gzip", "deflate") else None
        body = bytearray()
        while part := await connection.read():
            body += inflater.decompress(part, self.max_bytes + 1 - len(body)) if inflater else part
            if len(body) > self.max_bytes:
                raise HttpError(f"it is larger than the limit of {self.max_bytes:,} bytes (params.max_bytes)")
        return bytes(body)


def _redirect_target(reply: Reply) -> Url:
    # Servers put raw UTF-8 in this header, and headers are read as Latin-1.
    location = quote(reply.header("location").encode("latin-1"), safe="%/:=&?~+!$,;'@()*[]#")
    try:
        target = parse_url(urljoin(spelled(reply.url), location))
    except ValueError:
        target = None
    if target is None:
        raise RefusedError(
            f"{reply.url} redirects to {shorten(location, 200)!r}, which is not an http:// or https:// URL"
        )
    return target


def _login(proxy: Url | None) -> list[tuple[str, str]]:
    return [("proxy-authorization", proxy.basic_auth)] if proxy and proxy.basic_auth else []


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); SSL_CERT_FILE names a private authority"
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason})"
    if isinstance(error, OSError):
        return os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or repr(error)
    return "its compression is broken" if isinstance(error, zlib.error) else str(error)

"""Fetches a URL and follows its redirects, connecting only to addresses that the private-address guard has checked."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, urljoin

from mas_runtime.core.secrets import shorten
from mas_runtime.core.version import __version__
from mas_runtime.net.address import Url, parse_url, proxy_for
from mas_runtime.net.client import BodyTooLargeError, ConnectError, Headers, HttpClient, HttpError, Response
from mas_runtime.tools.web.address_guard import BlockedUrlError, Guard, WebError

USER_AGENT = f"Mozilla/5.0 (compatible; mas-ctl/{__version__})"
MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_DEFAULT_HEADERS = (("user-agent", USER_AGENT), ("accept", "text/html,application/xhtml+xml,*/*;q=0.8"))
_TRANSPORT_HEADERS = (
    "host",
    "connection",
    "content-length",
    "accept-encoding",
    "transfer-encoding",
    "proxy-authorization",
)
_NEXT_ADDRESS_AFTER_S = 5.0
_SCHEMELESS = re.compile(r"(//)?([\w-]+(\.[\w-]+)+|localhost)(:\d+)?([/?#].*)?", re.S)


class FetchedResponse(NamedTuple):
    """A complete HTTP reply, with its body decompressed."""

    url: Url
    status: int
    headers: list[tuple[str, str]]
    body: bytes

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key == name), "")

    @property
    def is_redirect(self) -> bool:
        return self.status in _REDIRECTS and bool(self.header("location"))


def web_url(text: str) -> Url:
    """Parses a URL that a model wrote. Models often omit `https://`, or keep brackets or quotes around it."""
    text = text.strip().strip("<>\"'")
    url = parse_url("https://" + text.removeprefix("//") if _SCHEMELESS.fullmatch(text) else text)
    if url is None:
        raise BlockedUrlError(
            f"{shorten(text, 200)!r} is not an http:// or https:// URL, and this tool fetches no other"
        )
    return url


@dataclass(frozen=True, slots=True)
class Fetcher:
    """Makes guarded requests. `env` supplies the proxy and certificate variables."""

    guard: Guard
    env: Mapping[str, str]
    max_bytes: int

    async def fetch(
        self, url: Url, method: str = "GET", headers: Headers = _DEFAULT_HEADERS, body: bytes = b""
    ) -> FetchedResponse:
        """Returns the reply at the end of any redirects, or raises WebError. The caller sets the time limit."""
        for _ in range(MAX_REDIRECTS + 1):
            reply = await self._exchange(url, method, headers, body)
            if not reply.is_redirect:
                return reply
            target = _redirect_target(reply)
            if target.origin != url.origin:
                headers = [each for each in headers if each[0] not in ("authorization", "cookie")]
            elif not target.basic_auth:
                target = target._replace(basic_auth=url.basic_auth)
            if reply.status < 307:
                method, body = "GET", b""
            url = target
        raise WebError(f"{url} redirects more than {MAX_REDIRECTS} times")

    async def _exchange(self, url: Url, method: str, headers: Headers, body: bytes) -> FetchedResponse:
        """One request, without following a redirect."""
        addresses = await self.guard.destinations(url)
        headers = [
            ("accept-encoding", "gzip"),
            *([("authorization", url.basic_auth)] if url.basic_auth else []),
            *(each for each in headers if each[0] not in _TRANSPORT_HEADERS),
        ]
        # A client of its own, so that no connection outlives the check of its address.
        client = HttpClient(self.env, self.max_bytes)

        async def send(address: str, timeout_s: float | None = None) -> Response:
            pinned = None if address == url.host else address
            return await client.request(method, url, headers, body, connect_to=pinned, connect_timeout_s=timeout_s)

        try:
            for address in addresses[:-1]:
                with contextlib.suppress(ConnectError):
                    return await _read(url, await send(address, _NEXT_ADDRESS_AFTER_S))
            return await _read(url, await send(addresses[-1]))
        except HttpError as error:
            proxy = proxy_for(url, self.env)
            through = f" through the proxy {proxy.host_and_port}" if proxy else ""
            too_large = f"it is larger than the limit of {self.max_bytes:,} bytes (params.max_bytes)"
            cause = too_large if isinstance(error, BodyTooLargeError) else error
            raise WebError(f"cannot fetch {url}{through}: {cause}") from error
        finally:
            await client.aclose()


async def _read(url: Url, response: Response) -> FetchedResponse:
    with response:
        reply = FetchedResponse(url, response.status, response.header_list, b"")
        return reply if reply.is_redirect else reply._replace(body=await response.body())


def _redirect_target(reply: FetchedResponse) -> Url:
    # Servers put raw UTF-8 in this header, and headers are read as Latin-1.
    location = quote(reply.header("location").encode("latin-1"), safe="%/:=&?~+!$,;'@()*[]#")
    try:
        target = parse_url(urljoin(reply.url.with_query, location))
    except ValueError:
        target = None
    if target is None:
        raise BlockedUrlError(
            f"{reply.url} redirects to {shorten(location, 200)!r}, which is not an http:// or https:// URL"
        )
    return target

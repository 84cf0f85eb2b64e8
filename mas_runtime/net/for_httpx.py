"""Adapters for the SDKs that use httpx or httpx2, so that they follow our proxy, certificate and size rules."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

from mas_runtime.net.address import Url, ca_locations, parse_url, proxy_for, tls_context
from mas_runtime.net.client import BodyTooLargeError, ConnectError, HttpClient, HttpError, Response

# These describe the body as it is on the wire, which is the HTTP client's business.
_FRAMING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


def network_options(url: Url, env: Mapping[str, str], proxy_class: Callable[..., object]) -> dict[str, Any]:
    """Arguments for a synchronous httpx client, which by itself would miss the settings in `.env` files."""
    proxy = proxy_for(url, env)
    login = {"proxy-authorization": proxy.basic_auth} if proxy and proxy.basic_auth else None
    through = proxy_class(str(proxy), headers=login) if proxy else None
    return {"proxy": through, "verify": tls_context(env), "trust_env": False}


def httpx_transport(
    httpx: ModuleType, url: Url, env: Mapping[str, str], max_bytes: int, too_large: str, *, endless_events: bool = False
) -> Any:
    """A transport for an `AsyncClient` of the module `httpx`, which sends its requests through `HttpClient`.

    httpx's own transport decompresses a chunk whole, before its size can be checked. Here a reply over `max_bytes`
    fails with the message `too_large`. With `endless_events`, an event stream may run to any length.
    """
    # Report a bad setting now: an SDK would bury the error of a later request.
    proxy_for(url, env)
    ca_locations(env)
    client = HttpClient(env, max_bytes)

    @contextlib.contextmanager
    def as_httpx_errors() -> Iterator[None]:
        try:
            yield
        except ConnectError as error:
            raise httpx.ConnectError(str(error)) from error
        except HttpError as error:
            raise httpx.ReadError(too_large if isinstance(error, BodyTooLargeError) else str(error)) from error
        except TimeoutError as error:
            raise httpx.ReadTimeout("timed out") from error

    class Body(httpx.AsyncByteStream):  # type: ignore[misc, name-defined]
        def __init__(self, response: Response, timeout_s: float | None) -> None:
            self._response, self._timeout_s = response, timeout_s

        async def __aiter__(self) -> AsyncIterator[bytes]:
            while True:
                with as_httpx_errors():
                    async with asyncio.timeout(self._timeout_s):
                        part = await self._response.read()
                if not part:
                    return
                yield part

        async def aclose(self) -> None:
            self._response.close()

    class Transport(httpx.AsyncBaseTransport):  # type: ignore[misc, name-defined]
        async def handle_async_request(self, request: Any) -> Any:
            if (target := parse_url(str(request.url))) is None:
                raise httpx.UnsupportedProtocol("it is not an http:// or https:// URL")
            timeouts, body = request.extensions.get("timeout", {}), await request.aread()
            headers = [each for each in request.headers.multi_items() if each[0] not in _FRAMING_HEADERS]
            with as_httpx_errors():
                async with asyncio.timeout(timeouts.get("read")):
                    # Never resent: the request may be a tool call that the server has already run.
                    response = await client.request(
                        request.method, target, headers, body, connect_timeout_s=timeouts.get("connect"), resend=False
                    )
            media_type = response.headers.get("content-type", "").lower()
            response.endless = endless_events and media_type.startswith("text/event-stream")
            kept = [each for each in response.header_list if each[0] not in _FRAMING_HEADERS]
            raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in kept]
            return httpx.Response(response.status, headers=raw, stream=Body(response, timeouts.get("read")))

        async def aclose(self) -> None:
            await client.aclose()

    return Transport()

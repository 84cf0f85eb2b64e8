"""The checks that every request passes before any route: Host, Origin, key or token, rate limit and body size."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import math
import re
import time
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mas_runtime.core.hosts import is_loopback
from mas_runtime.core.messages import digest
from mas_runtime.server.access import CALLER, Caller, host_name, network_of, new_request_id
from mas_runtime.server.cards import CARD_PATHS
from mas_runtime.server.console import CONSOLE_PATHS
from mas_runtime.server.errors import ApiError
from mas_runtime.server.responses import error_response
from mas_runtime.server.service import AgentService
from mas_runtime.server.settings import ServerSettings, origin_of
from mas_runtime.server.sign_in import METRICS

HEALTH = "/v1/health"
_PUBLIC_PATHS = (HEALTH, *CARD_PATHS, *CONSOLE_PATHS)
# The SDKs' routes do not name themselves in the scope, as FastAPI's do.
_SDK_ROUTES = {"/mcp": "/mcp", "/mcp/": "/mcp", "/a2a": "/a2a"}
_REQUEST_ID = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
_BODY_S, _DISCARD_S = 60, 5
_CLIENT_LEFT = 499
_FULL_BODIES_HELD = 64


class _HttpExchange:
    """One request and its response. It buffers the body, notices a disconnect, and adds response headers."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        given = self.headers.get("x-request-id", "")
        self.request_id = given if _REQUEST_ID.fullmatch(given) else new_request_id()
        self.address: str = (scope.get("client") or ("",))[0]
        self.disconnected: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.status = _CLIENT_LEFT
        self._body: bytes | None = None
        self._more_body = True
        self.reserved = 0
        """The bytes of this body that count against the limit on all bodies."""

    async def read_body(self, limit: int, reserve: Callable[[_HttpExchange, int], None]) -> None:
        """Buffers the whole body, calling `reserve` for each piece. Raises ApiError if it is too large or slow."""
        too_large = f"the request is over the limit of {limit} bytes. Send less, or raise --max-body-bytes."
        if int(self.headers.get("content-length", 0)) > limit:
            raise ApiError(413, "too_large", too_large)
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_S):
                while self._more_body:
                    body += await self._next_piece()
                    if len(body) > limit:
                        raise ApiError(413, "too_large", too_large)
                    reserve(self, len(body) - self.reserved)
        except TimeoutError:
            raise ApiError(408, "too_slow", f"the request's body did not arrive in {_BODY_S} seconds.") from None
        self._body = bytes(body)

    async def discard_body(self) -> None:
        """Reads the rest of a refused body. Otherwise a client that is still sending gets a reset, not our error."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DISCARD_S):
                while self._more_body and "expect" not in self.headers:
                    await self._next_piece()

    async def watch_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.mark_disconnected()

    def mark_disconnected(self) -> None:
        if not self.disconnected.done():
            self.disconnected.set_result(None)

    async def receive(self) -> Message:
        if self._body is None:
            await asyncio.shield(self.disconnected)
            return {"type": "http.disconnect"}
        body, self._body = self._body, None
        return {"type": "http.request", "body": body, "more_body": False}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = _CLIENT_LEFT if self.disconnected.done() else message["status"]
            added = [(b"x-request-id", self.request_id.encode()), (b"x-content-type-options", b"nosniff")]
            message = {**message, "headers": [*message.get("headers", ()), *added]}
        await self._send(message)

    async def _next_piece(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self.mark_disconnected()
        self._more_body = message.get("more_body", False)
        return bytes(message.get("body", b""))


class RequestGuard:
    """ASGI middleware that checks each request, puts its `Caller` in the scope, and logs and counts it.

    Starlette's host and size middleware do not fit: they cannot answer in the API's error format, exempt health probes,
    or limit the memory of all bodies together.
    """

    def __init__(self, app: ASGIApp, service: AgentService, *, on_loopback: bool) -> None:
        self._app, self._service, options = app, service, service.options
        self._on_loopback, self._rate = on_loopback, options.rate_limit
        self._checks_host = on_loopback or bool(options.allow_host)
        own = [origin_of(options.public_url)] if options.public_url else []
        names = [options.host, *(options.allow_host or ()), *(each.partition("://")[2] for each in own)]
        self._hosts, self._origins = set(map(host_name, names)), {*options.origins, *own}
        self._free_body_bytes = _FULL_BODIES_HELD * max(options.max_body_bytes, ServerSettings.max_body_bytes)
        self._rate_key_prefix = f"mas:rate:1:{digest(service.agent.name)[:12]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, began = _HttpExchange(scope, receive, send), time.monotonic()
        try:
            await self._handle(scope, exchange)
        except ApiError as api_error:
            await exchange.discard_body()
            await error_response(api_error, exchange.request_id)(scope, exchange.receive, exchange.send)
        except Exception as error:
            self._service.log.bug(error, request_id=exchange.request_id)
        finally:
            self._free_body_bytes += exchange.reserved
            exchange.mark_disconnected()
            self._record(scope, exchange, time.monotonic() - began)

    async def _handle(self, scope: Scope, exchange: _HttpExchange) -> None:
        self._check_source(scope["path"], exchange.headers)
        scope[CALLER] = await self._admit(scope["path"], exchange)
        await exchange.read_body(self._service.options.max_body_bytes, self._reserve_memory)
        if exchange.disconnected.done():
            return
        watching = asyncio.create_task(exchange.watch_for_disconnect())
        try:
            await self._app(scope, exchange.receive, exchange.send)
        finally:
            watching.cancel()

    def _reserve_memory(self, exchange: _HttpExchange, size: int) -> None:
        """Counts `size` bytes against the limit on all buffered request bodies together."""
        if size > self._free_body_bytes:
            cause = "the server holds as many large requests as it may. Try again shortly."
            raise ApiError(503, "busy", cause, headers={"retry-after": "1"})
        self._free_body_bytes -= size
        exchange.reserved += size

    def _check_source(self, path: str, headers: dict[str, str]) -> None:
        """Checks Host and Origin. Otherwise any web page could call a local agent, directly or by DNS rebinding."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name = host_name(host)
        is_ours = bool(name) and (not self._checks_host or is_loopback(name) or name in self._hosts)
        # Health probes use the container's address as Host, and some load balancers send no Host.
        is_probe = path == HEALTH and not (self._on_loopback and host)
        if not is_ours and not is_probe:
            raise ApiError(403, "host_not_allowed", f"the Host {host[:100]!r} is not ours. Add it with --allow-host.")
        if origin is not None and origin not in self._origins and origin not in (f"http://{host}", f"https://{host}"):
            cause = f"pages from {origin[:100]!r} may not call. Add their origin with --allow-origin."
            raise ApiError(403, "origin_not_allowed", cause)

    async def _admit(self, path: str, exchange: _HttpExchange) -> Caller:
        """Checks the key or the token, applies the rate limit, and returns the `Caller`."""
        headers, address, caller = exchange.headers, network_of(exchange.address), Caller()
        if path not in _PUBLIC_PATHS:
            try:
                caller = await self._service.sign_in.caller(path, headers.get("authorization", ""))
            except ApiError:
                # Refused requests are counted apart, so they cannot use up the limit of a shared address.
                await self._limit_rate(f"unknown:{address}")
                raise
            if path != METRICS:
                await self._limit_rate(f"user:{digest(caller.user)}" if caller.user else f"known:{address}")
        return dataclasses.replace(
            caller,
            request_id=exchange.request_id,
            traceparent=headers.get("traceparent"),
            idempotency_key=headers.get("idempotency-key"),
            skip_cache="no-cache" in headers.get("cache-control", "").lower(),
            disconnected=exchange.disconnected,
        )

    async def _limit_rate(self, client: str) -> None:
        rate = self._rate
        if rate and (wait := math.ceil(await self._service.store.admit(f"{self._rate_key_prefix}:{client}", rate))):
            cause = f"the limit is {rate.requests} requests in {rate.seconds} s. Try again in {wait} s."
            raise ApiError(429, "rate_limited", cause, headers={"retry-after": str(wait)})

    def _record(self, scope: Scope, exchange: _HttpExchange, seconds: float) -> None:
        route = _SDK_ROUTES.get(scope["path"]) or getattr(scope.get("route"), "path_format", "other")
        metrics = self._service.metrics
        metrics.requests.labels(route, exchange.status).inc()
        metrics.request_seconds.labels(route).observe(seconds)
        if exchange.status != 200 or scope["path"] not in (HEALTH, METRICS):
            self._service.log.write(
                "request",
                request_id=exchange.request_id,
                method=scope["method"],
                path=scope["path"][:200],
                status=exchange.status,
                duration_ms=round(seconds * 1000),
                client=exchange.address,
            )

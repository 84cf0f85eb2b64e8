"""MCP over Streamable HTTP. It keeps no MCP session, so any replica can take any request."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import AsyncIterator

from mcp import types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mas_runtime.core.messages import Json
from mas_runtime.server.access import CALLER, Caller
from mas_runtime.server.mcp_tool import mcp_server
from mas_runtime.server.service import AgentService

_SESSION_HEADER = "mcp-session-id"


class _RpcParams(BaseModel):
    cancelled: types.RequestId | None = Field(None, alias="requestId")
    arguments: Json | None = None


class _RpcEnvelope(BaseModel):
    method: str = ""
    id: types.RequestId | None = None
    params: _RpcParams | None = None


class _CancellingTransport:
    """Wraps the SDK's stateless transport, so that `notifications/cancelled` cancels a tool call.

    Before protocol 2026-07-28 a host cancels with a second request, which the stateless SDK drops. Hosts use the same
    request ids, so each is given a random session id to tell them apart. Nothing is stored under that id.
    """

    def __init__(self, sdk: ASGIApp) -> None:
        self._sdk = sdk
        self._calls: dict[tuple[str, types.RequestId | None], asyncio.Future[None]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, unread = MutableHeaders(scope=scope), [await receive()]  # The middleware sends the whole body.
        headers.setdefault("accept", "application/json, text/event-stream")  # No Accept header means any type.
        envelope, client = _envelope(unread[0].get("body", b"")), headers.get(_SESSION_HEADER)
        if envelope.params and envelope.params.arguments:  # Before the SDK, which gives every error the status 200.
            scope[CALLER].acting_as(envelope.params.arguments.get("user"))
        client = client and f"{client} {scope[CALLER].user}"  # One user cannot cancel another's call.

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[_SESSION_HEADER] = os.urandom(16).hex()
            await send(message)

        if client and envelope.method == "notifications/cancelled" and envelope.params:
            _complete(self._calls.get((client, envelope.params.cancelled)))
        elif client and envelope.method == "tools/call":
            scope[CALLER] = self._cancellable(scope[CALLER], (client, envelope.id))
        await self._sdk(scope, receive_again, send_with_id if envelope.method == "initialize" else send)

    def _cancellable(self, caller: Caller, key: tuple[str, types.RequestId | None]) -> Caller:
        """A copy of the caller that also counts as disconnected once the host cancels the call `key`."""
        disconnected = self._calls[key] = asyncio.get_running_loop().create_future()
        disconnected.add_done_callback(lambda _: self._calls.pop(key, None))
        assert caller.disconnected is not None
        caller.disconnected.add_done_callback(lambda _: _complete(disconnected))
        return dataclasses.replace(caller, disconnected=disconnected)


def _envelope(body: bytes) -> _RpcEnvelope:
    try:
        return _RpcEnvelope.model_validate_json(body)
    except ValidationError:  # The SDK reports the malformed body.
        return _RpcEnvelope()


def _complete(call: asyncio.Future[None] | None) -> None:
    if call and not call.done():
        call.set_result(None)


@contextlib.asynccontextmanager
async def endpoint(service: AgentService) -> AsyncIterator[ASGIApp]:
    """Yields the ASGI app for `/mcp`. The middleware has checked Host and Origin already."""
    limit = service.options.max_body_bytes
    sessions = StreamableHTTPSessionManager(mcp_server(service), stateless=True, max_request_body_size=limit)
    async with sessions.run():
        yield _CancellingTransport(sessions.handle_request)

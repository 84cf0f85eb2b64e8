"""MCP over Streamable HTTP. It keeps no session, so any replica can take any request."""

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

from mas_runtime.server.access import CALLER, Caller
from mas_runtime.server.mcp_tool import mcp_server
from mas_runtime.server.service import AgentService

_SESSION_HEADER = "mcp-session-id"


class _RpcParams(BaseModel):
    cancelled: types.RequestId | None = Field(None, alias="requestId")


class _RpcEnvelope(BaseModel):
    method: str = ""
    id: types.RequestId | None = None
    params: _RpcParams | None = None


class _CancellingTransport:
    """Before 2026-07-28 a host cancels a call with a second request, which the SDK without sessions drops.

    Every host numbers its calls alike, so each is given a random id to send back. Nothing is stored under it.
    """

    def __init__(self, sdk: ASGIApp) -> None:
        self._sdk = sdk
        self._calls: dict[tuple[str, types.RequestId | None], asyncio.Future[None]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, unread = MutableHeaders(scope=scope), [await receive()]  # The Gate gives the body in one piece.
        headers.setdefault("accept", "application/json, text/event-stream")  # In HTTP, to name no type is to take any.
        envelope, client = _envelope(unread[0].get("body", b"")), headers.get(_SESSION_HEADER)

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
        disconnected = self._calls[key] = asyncio.get_running_loop().create_future()
        disconnected.add_done_callback(lambda _: self._calls.pop(key, None))
        assert caller.disconnected is not None
        caller.disconnected.add_done_callback(lambda _: _complete(disconnected))
        return dataclasses.replace(caller, disconnected=disconnected)


def _envelope(body: bytes) -> _RpcEnvelope:
    try:
        return _RpcEnvelope.model_validate_json(body)
    except ValidationError:  # The SDK says what is wrong with it.
        return _RpcEnvelope()


def _complete(call: asyncio.Future[None] | None) -> None:
    if call and not call.done():
        call.set_result(None)


@contextlib.asynccontextmanager
async def endpoint(service: AgentService) -> AsyncIterator[ASGIApp]:
    """The Gate has checked Host and Origin."""
    limit = service.options.max_body_bytes
    sessions = StreamableHTTPSessionManager(mcp_server(service), stateless=True, max_request_body_size=limit)
    async with sessions.run():
        yield _CancellingTransport(sessions.handle_request)

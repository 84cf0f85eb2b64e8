"""Transports for the MCP SDK (stdio, streamable HTTP and SSE), and the explanation of their failures."""

from __future__ import annotations

import asyncio
import contextlib
import shlex
from collections.abc import AsyncIterator, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Protocol

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage

from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import Secrets
from mas_runtime.net.for_httpx import httpx_transport
from mas_runtime.spec.tool_sources import ToolServer
from mas_runtime.tools.mcp import oauth
from mas_runtime.tools.mcp.process import MAX_MESSAGE_BYTES, MESSAGE_TOO_LARGE, ServerProcess, sanitize_json
from mas_runtime.tools.mcp.settings import HttpTarget

Transport = contextlib.AbstractAsyncContextManager[Any]
_Incoming = SessionMessage | Exception
# The first and last HTTP responses of the current call, kept because the SDK's errors omit the status.
# A context variable works because the SDK sends each request in its caller's context.
_RESPONSES: ContextVar[list[httpx2.Response]] = ContextVar("mcp_responses")


class McpChannel(Protocol):
    """How a session reaches its server."""

    ended: asyncio.Event
    """Set when the connection can no longer be used."""

    def attempts(self, failures: list[BaseException]) -> Iterator[tuple[Transport, str]]:
        """Yields transports to try, each with the SDK's `mode`. Append to `failures` before taking the next."""

    def begin_call(self) -> None:
        """Starts tracking the current task's call, which the methods below then describe."""

    def explain(self, error: BaseException) -> str:
        """The cause of a failure, for the user."""

    def may_have_acted(self, error: BaseException) -> bool:
        """Whether the call may have reached the tool, although no answer from the server says how it ended."""

    def lost_session(self) -> bool:
        """Whether the server no longer knows our session, and so refused the call without running it."""


class StdioChannel:
    """Reaches a server through its child process's stdin and stdout."""

    def __init__(self, process: ServerProcess) -> None:
        self._process, self.ended = process, process.ended

    def attempts(self, failures: list[BaseException]) -> Iterator[tuple[Transport, str]]:
        # Try the `initialize` handshake first: some older servers exit or hang if any other request comes before it.
        yield self._streams(), "legacy"
        if isinstance(failures[0], MCPError) and not self.ended.is_set():
            yield self._streams(), "auto"

    def begin_call(self) -> None:
        pass

    def explain(self, error: BaseException) -> str:
        return (isinstance(error, ConnectionClosedError) and self._process.end_reason) or _describe_error(error)

    def may_have_acted(self, error: BaseException) -> bool:
        return not _is_server_error(error)

    def lost_session(self) -> bool:
        return False

    @contextlib.asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        deliver, incoming = anyio.create_memory_object_stream[_Incoming](float("inf"))
        outgoing, collect = anyio.create_memory_object_stream[SessionMessage](float("inf"))
        async with deliver, incoming, outgoing, collect, anyio.create_task_group() as tasks:
            tasks.start_soon(self._write, collect)
            tasks.start_soon(self._read, deliver)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()

    async def _write(self, collect: MemoryObjectReceiveStream[SessionMessage]) -> None:
        async for each in collect:
            self._process.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode())

    async def _read(self, deliver: MemoryObjectSendStream[_Incoming]) -> None:
        with deliver, contextlib.suppress(anyio.BrokenResourceError):
            while message := await self._process.messages.get():
                deliver.send_nowait(_parse_message(message))


def _parse_message(message: Json) -> _Incoming:
    try:
        return SessionMessage(types.jsonrpc_message_adapter.validate_python(message, by_name=False))
    except ValueError as error:
        if "method" in message or type(message["id"]) not in (int, str):
            return error
    # Without an answer the call would wait for its time-out.
    fault = types.ErrorData(code=types.PARSE_ERROR, message=f"its reply is malformed: {str(message)[:500]}")
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=message["id"], error=fault))


class HttpChannel:
    """Reaches a server by streamable HTTP, falling back to the older SSE transport."""

    def __init__(self, server: ToolServer, address: HttpTarget, env: Mapping[str, str], secrets: Secrets) -> None:
        self._name, self._address, self._env, self._sse = server.id, address, env, server.transport == "sse"
        self._url = address.address
        self._auth = oauth.auth_for(server.id, address, env, secrets) if address.uses_oauth else None
        self.ended = asyncio.Event()

    def attempts(self, failures: list[BaseException]) -> Iterator[tuple[Transport, str]]:
        self.begin_call()
        if not self._sse:
            yield self._streamable(), "auto"
        # Settings often give a url but no transport. These statuses are how an SSE server answers a POST to it.
        if self._sse or self._status in (400, 404, 405):
            self._sse = True
            yield self._event_stream(), "legacy"

    def begin_call(self) -> None:
        _RESPONSES.set([])

    def lost_session(self) -> bool:
        # The protocol asks for 404, but servers made after the TypeScript SDK's examples answer 400.
        first = _RESPONSES.get()[:1]
        return any(each.status_code in (400, 404) and "mcp-session-id" in each.request.headers for each in first)

    @property
    def _status(self) -> int:
        return next((response.status_code for response in reversed(_RESPONSES.get())), 200)

    def explain(self, error: BaseException) -> str:
        if isinstance(error, OAuthError):
            return oauth.explain(error, self._name)
        status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else self._status
        network = error if isinstance(error, httpx2.RequestError) else error.__cause__
        if isinstance(network, httpx2.RequestError):
            return f"the connection to {self._address.url} failed: {_describe_error(network)}"
        if status < 400:
            moved = isinstance(error, httpx2.HTTPStatusError)
            return f"{self._address.url} answered HTTP {status}. Check its url" if moved else _describe_error(error)
        message = f"{self._address.url} answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
        if type(error) is MCPError and error.message not in ("Not Found", "Server returned an error response"):
            message += f": {error.message}"
        if status == 401 and "authorization" not in self._address.headers:
            return f"{message}. Check its headers, or log in with: mas-ctl mcp login {shlex.quote(self._name)}"
        return message + {401: ". Check its headers", 403: ". Check its headers", 404: ". Check its url"}.get(
            status, ""
        )

    def may_have_acted(self, error: BaseException) -> bool:
        if isinstance(error, OAuthError):  # After a first response, it was the attempt to resume a broken stream.
            return any(response.is_success for response in _RESPONSES.get())
        network = error if isinstance(error, httpx2.RequestError) else error.__cause__
        if isinstance(network, httpx2.RequestError):
            # After a first response, a refused connection is only the SDK's attempt to resume a broken stream.
            return bool(_RESPONSES.get()) or not isinstance(network, httpx2.ConnectError)
        return self._status >= 500 or (self._status < 400 and not _is_server_error(error))

    def _client(self, *_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={"accept-encoding": "identity", **self._address.headers},
            auth=self._auth,
            timeout=None,  # Start-up and each call have their own time-outs.
            event_hooks={"response": [self._record_response, _sanitize_response]},
            transport=httpx_transport(
                httpx2, self._address.url, self._env, MAX_MESSAGE_BYTES, MESSAGE_TOO_LARGE, endless_events=True
            ),
            trust_env=False,
        )

    async def _record_response(self, response: httpx2.Response) -> None:
        if response.request.method != "POST" or response.has_redirect_location:
            return
        if self._auth and response.status_code == 401:  # The request is sent again with a new token, or raises.
            return
        _RESPONSES.get()[1:] = [response]
        if self._sse and response.is_error:
            self.ended.set()  # The SDK would leave the call waiting.

    @contextlib.asynccontextmanager
    async def _streamable(self) -> AsyncIterator[Any]:
        async with (
            self._client() as client,
            streamable_http_client(
                self._url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    @contextlib.asynccontextmanager
    async def _event_stream(self) -> AsyncIterator[Any]:
        opening = sse_client(self._url, httpx_client_factory=self._client, max_sse_event_size=MAX_MESSAGE_BYTES)
        deliver, incoming = anyio.create_memory_object_stream[_Incoming](0)

        async def relay(source: AsyncIterator[_Incoming]) -> None:
            with deliver, contextlib.suppress(anyio.BrokenResourceError):
                async for each in source:
                    await deliver.send(each)
                self.ended.set()

        async with deliver, incoming, opening as (source, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(relay, source)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


async def _sanitize_response(response: httpx2.Response) -> None:
    if isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _SanitizedStream(response.stream)


class _SanitizedStream(httpx2.AsyncByteStream):
    """A response body passed through `sanitize_json`."""

    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        partial_line = bytearray()
        async for chunk in self._body:
            # Sanitize whole lines only, so that no character or escape is split.
            if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                yield sanitize_json(partial_line + chunk[:end]).encode()
                partial_line.clear()
            partial_line += chunk[end:]
            if len(partial_line) > MAX_MESSAGE_BYTES:  # The SDK limits whole events, but never sees an unfinished line.
                raise httpx2.ReadError(MESSAGE_TOO_LARGE)
        yield sanitize_json(partial_line).encode()

    async def aclose(self) -> None:
        await self._body.aclose()


def _is_server_error(error: BaseException) -> bool:
    """Whether this is a JSON-RPC error that the server sent, rather than a broken connection."""
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)


def _describe_error(error: BaseException) -> str:
    if isinstance(error, MCPError) and error.error.data not in (None, ""):
        return f"{error.message} ({str(error.error.data)[:1000]})"
    return str(error) or type(error).__name__

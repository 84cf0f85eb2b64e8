"""Sends model requests over HTTP without litellm, and reads the response whether it is streamed or whole."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Callable
from typing import Any

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.version import __version__
from mas_runtime.llm.failures import AttemptError, excerpt, from_payload, from_status, not_json, timed_out
from mas_runtime.llm.replies import ReplyBuilder
from mas_runtime.llm.reply_size import MAX_EMBEDDINGS_BYTES, MAX_REPLY_BYTES, ReplyTooLargeError, StreamSizeCounter
from mas_runtime.llm.request_body import encode
from mas_runtime.llm.resolved_endpoint import ResolvedEndpoint
from mas_runtime.llm.retries import CallInfo
from mas_runtime.llm.wire_format import WireFormat
from mas_runtime.net.client import HttpClient, HttpError, Response
from mas_runtime.net.sse import EventReader

# How long the end of the body may lag behind [DONE] before the connection is given up rather than reused.
_LINGER_S = 0.25
# A reply may take minutes, but a server that is down should be noticed sooner.
_CONNECT_TIMEOUT_S = 30.0
_STREAM_STARTS = (b"data:", b"event:", b":", b"id:", b"retry:")


class DirectChannel:
    """Sends one model's requests to one address, in one wire format."""

    keeps_long_ids = False

    def __init__(
        self, target: ResolvedEndpoint, call_info: CallInfo, wire: type[WireFormat], http: HttpClient, timeout_s: float
    ) -> None:
        self.model, self.call_info = call_info.model, call_info
        self._target, self._wire, self._http, self._timeout_s = target, wire, http, timeout_s
        self._headers = {
            "content-type": "application/json",
            "accept-encoding": "identity",
            "user-agent": f"mas-ctl/{__version__}",
        }
        if target.base.basic_auth:
            self._headers["authorization"] = target.base.basic_auth

    async def chat(self, body: Json, reply: ReplyBuilder) -> None:
        wire = self._wire()
        try:
            sent, headers = wire.request(body), wire.headers(self._target.key, body)
        except (AttributeError, KeyError, TypeError) as error:
            cause = f"a param or a message part has the wrong form ({type(error).__name__}: {error})"
            raise SetupError(f"the request for '{self.model}' cannot be built: {cause}. Correct it.") from error
        try:
            async with asyncio.timeout(self._timeout_s) as timer:
                with await self._post(wire.path, headers, sent) as response:
                    await _check_status(response)
                    start = await _opening_bytes(response)
                    # The body decides: servers stream unasked, ignore `stream`, and mislabel either.
                    if start.startswith(_STREAM_STARTS):
                        await _read_stream(response, start, wire, reply, lambda: _extend(timer, self._timeout_s))
                    else:
                        _read_whole(await _body(response, MAX_REPLY_BYTES, start), wire, reply)
        except (HttpError, TimeoutError) as error:
            raise self._connection_failure(error) from error

    async def _post(self, path: str, format_headers: dict[str, str], body: Json) -> Response:
        base, headers = self._target.base, self._headers | format_headers | self._target.headers
        titled = [(name.title(), value) for name, value in headers.items()]
        url = base._replace(path=base.path + path)
        return await self._http.request("POST", url, titled, encode(body), connect_timeout_s=_CONNECT_TIMEOUT_S)

    async def embed(self, texts: list[str]) -> Any:
        headers = WireFormat().headers(self._target.key, {})
        try:
            async with asyncio.timeout(self._timeout_s):
                with await self._post("/embeddings", headers, {"model": self.model, "input": texts}) as response:
                    await _check_status(response)
                    return _parse(await _body(response, MAX_EMBEDDINGS_BYTES))
        except (HttpError, TimeoutError) as error:
            raise self._connection_failure(error) from error

    def _connection_failure(self, error: HttpError | TimeoutError) -> AttemptError:
        if isinstance(error, HttpError):
            return AttemptError(str(error), retryable=error.retryable)
        return timed_out(self._timeout_s)


def _extend(timer: asyncio.Timeout, seconds: float) -> None:
    timer.reschedule(asyncio.get_running_loop().time() + seconds)


async def _check_status(response: Response) -> None:
    if response.status >= 300:
        body = b""
        with contextlib.suppress(HttpError, ReplyTooLargeError):  # The status says enough.
            body = await _body(response, MAX_REPLY_BYTES)
        raise from_status(response.status, response.headers, body.decode(errors="replace"))


async def _body(response: Response, limit: int, start: bytes = b"") -> bytes:
    body = bytearray(start)
    while len(body) <= limit:
        if not (piece := await response.read()):
            return bytes(body)
        body += piece
    raise ReplyTooLargeError(limit)


async def _opening_bytes(response: Response) -> bytes:
    """Enough of the body to tell a stream from a document."""
    start = b""
    while len(start) < len(b"event:") and (piece := await response.read()):
        start = (start + piece).removeprefix(b"\xef\xbb\xbf").lstrip()
    return start


def _parse(data: bytes) -> Any:
    text = data.decode(errors="replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise not_json(text) from None


def _chunks(document: bytes, wire: WireFormat) -> list[Any]:
    payload = _parse(document)
    try:
        return list(wire.chunks(payload))
    except (AttributeError, KeyError, TypeError) as error:
        quoted = excerpt(document.decode(errors="replace"))
        raise AttemptError(f"the reply is not in the format of {wire.path}: {quoted}") from error


def _read_whole(data: bytes, wire: WireFormat, reply: ReplyBuilder) -> None:
    for chunk in _chunks(data, wire):
        reply.add(chunk)
    if not reply.started:
        raise AttemptError(f"the reply has no choices: {excerpt(data.decode(errors='replace'))}")


async def _read_stream(
    response: Response, piece: bytes, wire: WireFormat, reply: ReplyBuilder, on_data: Callable[[], None]
) -> None:
    reader, size = EventReader(), StreamSizeCounter()
    while piece:
        on_data()
        if _add_events(reader.feed(piece), wire, reply, size):
            with contextlib.suppress(HttpError, TimeoutError, ReplyTooLargeError):
                async with asyncio.timeout(_LINGER_S):
                    await _body(response, MAX_REPLY_BYTES)
            break
        if reader.held > MAX_REPLY_BYTES:
            raise ReplyTooLargeError(MAX_REPLY_BYTES)
        piece = await response.read()
    else:
        if not _add_events(reader.finish(), wire, reply, size) and reply.finish_reason is None:
            raise AttemptError("the stream ended before the reply was whole", retryable=True)
    if not reply.started:
        raise AttemptError("the stream held no choices")


def _add_events(
    events: list[tuple[bytes, bytes]], wire: WireFormat, reply: ReplyBuilder, size: StreamSizeCounter
) -> bool:
    """Adds events to the reply. Returns True once the stream says that it is done."""
    for name, data in events:
        if name == b"error":
            raise from_payload(_parse(data) if data.startswith(b"{") else data.decode(errors="replace"))
        if name in (b"ping", b"keepalive"):
            continue
        # Some servers leave out the blank line between events.
        for document in data.split(b"\n") if b"}\n{" in data or b"\n[DONE]" in data else (data,):
            if document.strip() == b"[DONE]":
                return True
            for chunk in _chunks(document, wire) if document.strip() else ():
                size.count(chunk)
                reply.add(chunk)
    return wire.ended

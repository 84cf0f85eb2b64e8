"""Calls to an OpenAI-compatible server, with no library between."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Callable
from typing import Any

from mas_runtime.core.messages import Json
from mas_runtime.core.version import __version__
from mas_runtime.llm.failures import AttemptError, excerpt, from_payload, from_status, not_json, timed_out
from mas_runtime.llm.replies import ReplyBuilder
from mas_runtime.llm.reply_size import MAX_EMBEDDINGS_BYTES, MAX_REPLY_BYTES, ReplyTooLargeError, StreamSizeCounter
from mas_runtime.llm.request_body import encode
from mas_runtime.llm.resolved_endpoint import ResolvedEndpoint
from mas_runtime.llm.retries import CallInfo
from mas_runtime.net.client import HttpClient, Response
from mas_runtime.net.connection import HttpError
from mas_runtime.net.sse import EventReader
from mas_runtime.spec.endpoint import Endpoint

# How long the end of the body may lag behind [DONE] before the connection is given up rather than reused.
_LINGER_S = 0.25
_STREAM_STARTS = (b"data:", b"event:", b":", b"id:", b"retry:")


class DirectChannel:
    keeps_long_ids = False

    def __init__(self, endpoint: Endpoint, target: ResolvedEndpoint, model: str, http: HttpClient) -> None:
        self.model = model
        self.call_info = CallInfo(model, str(target.base), endpoint.api_key_env, target.key)
        self._base, self._http, self._timeout_s = target.base, http, endpoint.timeout_s
        self._chat_url = target.base._replace(path=target.base.path + "/chat/completions")
        headers = {
            "content-type": "application/json",
            "accept-encoding": "identity",
            "user-agent": f"mas-ctl/{__version__}",
        }
        if authorization := f"Bearer {target.key}" if target.key else target.base.basic_auth:
            headers["authorization"] = authorization
        self._headers = [(name.title(), value) for name, value in (headers | target.headers).items()]

    async def chat(self, body: Json, reply: ReplyBuilder) -> None:
        try:
            async with asyncio.timeout(self._timeout_s) as timer:
                with await self._http.request("POST", self._chat_url, self._headers, encode(body)) as response:
                    await _check_status(response)
                    start = await _opening_bytes(response)
                    # The body decides: servers stream unasked, ignore `stream`, and mislabel either.
                    if start.startswith(_STREAM_STARTS):
                        await _read_stream(response, start, reply, lambda: _extend(timer, self._timeout_s))
                    else:
                        _read_whole(await _body(response, MAX_REPLY_BYTES, start), reply)
        except (HttpError, TimeoutError) as error:
            raise self._broken(error) from error

    async def embed(self, texts: list[str]) -> Any:
        url = self._base._replace(path=self._base.path + "/embeddings")
        body = encode({"model": self.model, "input": texts})
        try:
            async with asyncio.timeout(self._timeout_s):
                with await self._http.request("POST", url, self._headers, body) as response:
                    await _check_status(response)
                    return _parse(await _body(response, MAX_EMBEDDINGS_BYTES))
        except (HttpError, TimeoutError) as error:
            raise self._broken(error) from error

    def _broken(self, error: HttpError | TimeoutError) -> AttemptError:
        if isinstance(error, HttpError):
            return AttemptError(str(error), retryable=error.passing)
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


def _read_whole(data: bytes, reply: ReplyBuilder) -> None:
    reply.add(_parse(data))
    if not reply.started:
        raise AttemptError(f"the reply has no choices: {excerpt(data.decode(errors='replace'))}")


async def _read_stream(response: Response, piece: bytes, reply: ReplyBuilder, on_data: Callable[[], None]) -> None:
    reader, content = EventReader(), StreamSizeCounter()
    while piece:
        on_data()
        if _add_events(reader.feed(piece), reply, content):
            with contextlib.suppress(HttpError, TimeoutError, ReplyTooLargeError):
                async with asyncio.timeout(_LINGER_S):
                    await _body(response, MAX_REPLY_BYTES)
            break
        if reader.held > MAX_REPLY_BYTES:
            raise ReplyTooLargeError(MAX_REPLY_BYTES)
        piece = await response.read()
    else:
        if not _add_events(reader.finish(), reply, content) and reply.finish_reason is None:
            raise AttemptError("the stream ended before the reply was whole", retryable=True)
    if not reply.started:
        raise AttemptError("the stream held no choices")


def _add_events(events: list[tuple[bytes, bytes]], reply: ReplyBuilder, content: StreamSizeCounter) -> bool:
    """True once the stream says that it is done."""
    for name, data in events:
        if name == b"error":
            raise from_payload(_parse(data) if data.startswith(b"{") else data.decode(errors="replace"))
        if name in (b"ping", b"keepalive"):
            continue
        # Some servers leave out the blank line between events.
        for document in data.split(b"\n") if b"}\n{" in data or b"\n[DONE]" in data else (data,):
            if document.strip() == b"[DONE]":
                return True
            if document.strip():
                content.count(chunk := _parse(document))
                reply.add(chunk)
    return False

"""Encodes JSON responses and Server-Sent Events."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable

from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from mas_runtime.server.errors import ApiError

TEXT_SLOT = "\0"
HEARTBEAT = ": waiting\n\n"
# ASCII only: a model's text may hold lone surrogates, or characters that some SSE parsers take for a line break.
_as_json = json.JSONEncoder(separators=(",", ":")).encode


class AsciiJsonResponse(JSONResponse):
    """A JSON response with every non-ASCII character escaped."""

    def render(self, content: object) -> bytes:
        return _as_json(content).encode()


def error_response(api_error: ApiError, request_id: str) -> AsciiJsonResponse:
    return AsciiJsonResponse(api_error.body(request_id), api_error.status, api_error.headers)


def frame(data: object, event: str = "") -> str:
    """Encodes one Server-Sent Event, with `data` as JSON."""
    return f"event: {event}\n" * bool(event) + f"data: {_as_json(data)}\n\n"


def text_frames(shape: object, event: str = "") -> Callable[[str], str]:
    """Returns a function that encodes `shape` with a given text in place of TEXT_SLOT.

    This is used for each token, and is far cheaper than encoding the whole frame again.
    """
    before, _, after = frame(shape, event).rpartition(_as_json(TEXT_SLOT))
    return lambda text: before + _as_json(text) + after


class EventStream(StreamingResponse):
    """A response of Server-Sent Events, from frames that are encoded already."""

    def __init__(
        self, frames: AsyncIterator[str], status_code: int = 200, headers: dict[str, str] | None = None
    ) -> None:
        unbuffered = {"cache-control": "no-store", "x-accel-buffering": "no"}
        super().__init__(frames, status_code, unbuffered | (headers or {}), "text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette would start more tasks to notice a disconnect, which our middleware does already.
        await self.stream_response(send)

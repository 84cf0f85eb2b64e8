"""JSON and Server-Sent Events on the wire."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from mas_runtime.server.errors import Refusal

TEXT = "\0"
HEARTBEAT = ": waiting\n\n"
# As ASCII, since a model's text may hold half a surrogate pair, or what some readers take for a line's end.
_as_json = json.JSONEncoder(separators=(",", ":")).encode


class JsonReply(JSONResponse):
    def render(self, content: object) -> bytes:
        return _as_json(content).encode()


def refused(refusal: Refusal, request_id: str) -> JsonReply:
    return JsonReply(refusal.body(request_id), refusal.status, refusal.headers)


def frame(data: object, event: str = "") -> str:
    return f"event: {event}\n" * bool(event) + f"data: {_as_json(data)}\n\n"


def text_frames(shape: object, event: str = "") -> Callable[[str], str]:
    """Frames that are `shape` with a text in the place of TEXT. That is far cheaper than encoding each whole."""
    before, _, after = frame(shape, event).rpartition(_as_json(TEXT))
    return lambda text: before + _as_json(text) + after


class EventStream(Response):
    """Unlike Starlette's, it spends no task on watching for the client to leave: the Gate does that."""

    media_type = "text/event-stream"

    def __init__(
        self, frames: AsyncIterator[str], status_code: int = 200, headers: dict[str, str] | None = None
    ) -> None:
        self._frames, self.status_code, self.background = frames, status_code, None
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no", **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        async for text in self._frames:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
        await send({"type": "http.response.body", "body": b""})

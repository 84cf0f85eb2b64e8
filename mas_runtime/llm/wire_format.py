"""The base of the wire formats that are spoken without litellm.

Inside the runtime, requests and replies have the shape of Chat Completions. Each other format translates a request
from that shape, and its response or stream events back into Chat Completions chunks.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mas_runtime.core.messages import Json


class WireFormat:
    """Chat Completions, which needs no translation. An instance serves one request, so it may keep a stream's state."""

    path = "/chat/completions"

    def __init__(self) -> None:
        self.ended = False
        """True once a stream's closing event has arrived."""

    @staticmethod
    def translates(params: Json) -> bool:
        """Whether the format knows all of a model's `params`. If it does not, the call goes through litellm."""
        return True

    def headers(self, key: str | None, body: Json) -> dict[str, str]:
        """The format's own headers, by lower-case name."""
        return {"authorization": f"Bearer {key}"} if key else {}

    def request(self, body: Json) -> Json:
        """Translates the body of a Chat Completions request, and leaves `body` unchanged."""
        return body

    def chunks(self, payload: Any) -> Iterable[Any]:
        """Translates a whole response, or one event of a stream. An error is passed on as it is."""
        return (payload,)


def delta_chunk(**delta: Any) -> Json:
    return {"choices": [{"delta": delta}]}


def finish_chunk(reason: str) -> Json:
    return {"choices": [{"delta": {}, "finish_reason": reason}]}


def call_chunk(index: int, call_id: str = "", name: str = "", arguments: Any = "") -> Json:
    """A tool call, or a further piece of the arguments of the call at `index`."""
    return delta_chunk(tool_calls=[{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}])

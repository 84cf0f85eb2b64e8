"""Applies the limits on a reply's size to what litellm reads.

litellm has no such setting, and which HTTP client it accepts differs by provider. But every provider's reply is read
through `Response.aiter_bytes` of httpx or httpx2. So that is wrapped, and is left as it was outside our own calls.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from mas_runtime.llm.reply_size import ReplyTooLargeError
from mas_runtime.net.client import MAX_TRANSFER_BYTES


@dataclass
class _Call:
    limit: int
    streamed: bool
    refusal: ReplyTooLargeError | None = None


_call: ContextVar[_Call | None] = ContextVar("litellm_call", default=None)


@contextlib.contextmanager
def limited_to(limit: int, *, streamed: bool = False) -> Iterator[None]:
    """For a stream, `limit` is on each line. Raises ReplyTooLargeError, whatever litellm has made of it."""
    for name in sys.modules.keys() & {"httpx", "httpx2"}:
        _wrap(sys.modules[name].Response)
    call = _Call(limit, streamed)
    token = _call.set(call)
    try:
        yield
    except Exception:
        if not call.refusal:
            raise
    finally:
        _call.reset(token)
    if call.refusal:
        raise call.refusal


@functools.cache
def _wrap(response_class: Any) -> None:
    unlimited = response_class.aiter_bytes

    @functools.wraps(unlimited)
    def aiter_bytes(response: Any, *args: Any, **options: Any) -> Any:
        pieces, call = unlimited(response, *args, **options), _call.get()
        return _counted(response, pieces, call) if call else pieces

    response_class.aiter_bytes = aiter_bytes


async def _counted(response: Any, pieces: Any, call: _Call) -> AsyncIterator[bytes]:
    by_line = call.streamed and response.is_success
    total = held = 0
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            total, held = total + len(piece), held + len(piece)
            if held > call.limit or total > MAX_TRANSFER_BYTES:
                call.refusal = ReplyTooLargeError(call.limit if held > call.limit else MAX_TRANSFER_BYTES)
                await response.aclose()
                raise call.refusal
            if by_line and (end := piece.rfind(b"\n")) >= 0:
                held = len(piece) - end
            yield piece

"""Large requests stay out of the history. The activity fetches, by query, only the pieces that its worker lacks."""

from __future__ import annotations

import hashlib
import json
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from mas_runtime.core.messages import Json
from mas_runtime.engines.temporal.codec import MAX_PAYLOAD, Codec

_INLINE = 8_000
_KEPT_BYTES = 128_000_000
_LISTS = ("messages", "tools", "redo")


def is_small(request: Json, codec: Codec) -> bool:
    """Whether the request fits in the activity's input. Measuring stops at the limit, so long prompts are cheap."""
    size = 0
    for key, value in request.items():
        for piece in value if key in _LISTS else [value]:
            if (size := size + len(codec.pack(piece))) > _INLINE:
                return False
    return True


def encode_request(request: Json, known: list[str], codec: Codec) -> bytes:
    """Encodes a request as lines: the request with digests in place of list items, then each item not `known`."""
    outline, skipped = dict(request), set(known)
    new: dict[str, bytes] = {}
    for key in (each for each in _LISTS if each in request):
        pieces = [codec.pack(piece) for piece in request[key]]
        outline[key] = [_digest(piece) for piece in pieces]
        new |= {name: piece for name, piece in zip(outline[key], pieces, strict=True) if name not in skipped}
    return b"\n".join([codec.pack(outline), *new.values()])


def page(whole: bytes, offset: int) -> bytes:
    """One page of a payload. Its first line has the payload's digest and size, so that a change can be noticed."""
    return json.dumps([_digest(whole), len(whole)]).encode() + b"\n" + whole[offset : offset + MAX_PAYLOAD]


class RequestCache:
    """Fetches large requests, and caches their messages and tools for the runs that this worker served last."""

    def __init__(self) -> None:
        self._runs: OrderedDict[str, dict[str, bytes]] = OrderedDict()
        self._size = 0

    async def fetch(self, run_id: str, codec: Codec, query: Callable[[list[str], int], Awaitable[bytes]]) -> Json:
        known = dict(self._runs.get(run_id, {}))
        whole, head = b"", b""
        while not head or len(whole) < json.loads(head)[1]:
            its_head, _, body = (await query(list(known), len(whole))).partition(b"\n")
            whole, head = (whole + body, its_head) if head in (b"", its_head) else (b"", b"")
        outline, *lines = whole.split(b"\n")
        new = {_digest(line): line for line in lines}
        self._keep(run_id, new)
        request: Json = codec.unpack(outline)
        known |= new
        return request | {key: [codec.unpack(known[name]) for name in request[key]] for key in _LISTS if key in request}

    def _keep(self, run_id: str, new: dict[str, bytes]) -> None:
        kept = self._runs[run_id] = self._runs.pop(run_id, {})
        self._size += sum(len(piece) for name, piece in new.items() if name not in kept)
        kept |= new
        while self._size > _KEPT_BYTES or len(self._runs) > 1000:
            self._size -= sum(map(len, self._runs.popitem(last=False)[1].values()))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]

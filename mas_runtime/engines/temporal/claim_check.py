"""Large requests stay out of the history. The activity fetches, by query, only the pieces that its worker lacks."""

from __future__ import annotations

import hashlib
import json
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from mas_runtime.core.messages import Json
from mas_runtime.engines.temporal.codec import MAX_PAYLOAD, Wire

_INLINE = 8_000
_KEPT_BYTES = 128_000_000
_LISTS = ("messages", "tools", "redo")


def is_small(request: Json, wire: Wire) -> bool:
    """Stops at the limit, so that a long prompt costs no more than a short one."""
    size = 0
    for key, value in request.items():
        for piece in value if key in _LISTS else [value]:
            if (size := size + len(wire.pack(piece))) > _INLINE:
                return False
    return True


def parcel(request: Json, known: list[str], wire: Wire) -> bytes:
    """Lines: the request with digests in place of its pieces, then each piece that is not `known`."""
    outline, skipped = dict(request), set(known)
    new: dict[str, bytes] = {}
    for key in (each for each in _LISTS if each in request):
        pieces = [wire.pack(piece) for piece in request[key]]
        outline[key] = [_digest(piece) for piece in pieces]
        new |= {name: piece for name, piece in zip(outline[key], pieces, strict=True) if name not in skipped}
    return b"\n".join([wire.pack(outline), *new.values()])


def page(whole: bytes, offset: int) -> bytes:
    """With a head that tells pages of different parcels apart."""
    return json.dumps([_digest(whole), len(whole)]).encode() + b"\n" + whole[offset : offset + MAX_PAYLOAD]


class Pieces:
    """What this worker has fetched, for the runs that it served last."""

    def __init__(self) -> None:
        self._runs: OrderedDict[str, dict[str, bytes]] = OrderedDict()
        self._size = 0

    async def fetch(self, run_id: str, wire: Wire, query: Callable[[list[str], int], Awaitable[bytes]]) -> Json:
        known = dict(self._runs.get(run_id, {}))
        whole, head = b"", b""
        while not head or len(whole) < json.loads(head)[1]:
            its_head, _, body = (await query(list(known), len(whole))).partition(b"\n")
            whole, head = (whole + body, its_head) if head in (b"", its_head) else (b"", b"")
        outline, *lines = whole.split(b"\n")
        new = {_digest(line): line for line in lines}
        self._keep(run_id, new)
        request: Json = wire.unpack(outline)
        known |= new
        return request | {key: [wire.unpack(known[name]) for name in request[key]] for key in _LISTS if key in request}

    def _keep(self, run_id: str, new: dict[str, bytes]) -> None:
        kept = self._runs[run_id] = self._runs.pop(run_id, {})
        self._size += sum(len(piece) for name, piece in new.items() if name not in kept)
        kept |= new
        while self._size > _KEPT_BYTES or len(self._runs) > 1000:
            self._size -= sum(map(len, self._runs.popitem(last=False)[1].values()))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]

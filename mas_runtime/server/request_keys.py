"""Recognises a repeated request: by its `Idempotency-Key`, or by its body if an OpenAI client marks it as a retry."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, NamedTuple

from mas_runtime.core.messages import digest
from mas_runtime.server.access import CALLER, Caller
from mas_runtime.server.errors import invalid

if TYPE_CHECKING:
    from starlette.requests import Request

RETRY_GAP_S = 10
"""OpenAI's clients wait up to 8 seconds before they try again."""
MAX_KEY_CHARS = 255
_RETRY_COUNT = "x-stainless-retry-count"


class RequestKey(NamedTuple):
    id: str
    """A digest of the key, and of whose it is."""
    body: str
    """A digest of the route and the body."""
    is_implied: bool = False
    """The client sent no key, so the body stands for one."""
    is_new: bool = False
    """The client says that this is a first attempt, so it gets a turn of its own even if the body is known."""


async def request_key(request: Request, user: str | None, *, may_imply: bool = False) -> RequestKey | None:
    """The key of a request that `user` makes, if it has one. Raises ApiError for a bad one."""
    given, retries = request.headers.get("idempotency-key"), request.headers.get(_RETRY_COUNT)
    if given is None and not (may_imply and retries):
        return None
    if given is not None and not 0 < len(given) <= MAX_KEY_CHARS:
        raise invalid(f"Idempotency-Key: it takes 1 to {MAX_KEY_CHARS} characters. A UUID will do.")
    caller: Caller = request.scope[CALLER]
    owner = [request.app.state.service.agent.name, caller.acting_as(user), caller.is_approver]
    if given is None:
        body = hashlib.sha256(await request.body()).hexdigest()
        return RequestKey(digest([owner, None, body]), body, is_implied=True, is_new=retries == "0")
    # Parsed, since a client that builds its body again may order or space it differently.
    parsed = await request.json() if await request.body() else {}
    return RequestKey(digest([owner, given]), digest([request.url.path, parsed]))

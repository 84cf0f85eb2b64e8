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


def given_key(agent: str, caller: Caller, user: str | None, content: object) -> RequestKey | None:
    """The caller's `Idempotency-Key`, if any, for a request whose JSON is `content`. Raises ApiError for a bad one."""
    if (given := caller.idempotency_key) is None:
        return None
    if not 0 < len(given) <= MAX_KEY_CHARS:
        raise invalid(f"Idempotency-Key: it takes 1 to {MAX_KEY_CHARS} characters. A UUID will do.")
    return RequestKey(digest([_owner(agent, caller, user), given]), digest(content))


async def request_key(request: Request, user: str | None, *, may_imply: bool = False) -> RequestKey | None:
    """The key of a request that `user` makes, if it has one. Raises ApiError for a bad one."""
    agent, caller = request.app.state.service.agent.name, request.scope[CALLER]
    if caller.idempotency_key is not None:
        # Parsed, since a client that builds its body again may order or space it differently.
        return given_key(agent, caller, user, [request.url.path, await request.json() if await request.body() else {}])
    if not may_imply or not (retries := request.headers.get(_RETRY_COUNT)):
        return None
    body = hashlib.sha256(await request.body()).hexdigest()
    return RequestKey(digest([_owner(agent, caller, user), None, body]), body, is_implied=True, is_new=retries == "0")


def _owner(agent: str, caller: Caller, user: str | None) -> list[object]:
    return [agent, caller.acting_as(user), caller.is_approver]

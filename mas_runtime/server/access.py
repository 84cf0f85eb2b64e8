"""Authentication: the server's keys, the caller of a request, and parsing of hosts and client addresses."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from mas_runtime import SetupError
from mas_runtime.server.errors import ApiError

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?))\.?(?::\d{1,5})?", re.ASCII)
CALLER = "mas.caller"
"""The key under which the ASGI scope holds the `Caller`."""


def new_request_id() -> str:
    return os.urandom(6).hex()


@dataclass(frozen=True, slots=True)
class Caller:
    """The client of one request: what it is allowed to do, and what its headers asked for."""

    request_id: str = field(default_factory=new_request_id)
    may_approve: bool = False
    is_approver: bool = False
    """The client sent MAS_APPROVER_KEY, and so may read and answer the sessions of any user."""
    user: str | None = None
    """The user whom the client's token names. None on a server without `--jwks`."""
    has_approver_claim: bool = False
    """The token lets the user answer other users' approvals. `may_approve` is set only once one of those is found."""
    reviewing: str | None = None
    """The stored name of another user's session, whose approval this one request answers."""
    may_inspect: bool = False
    """The client may read system prompts, tool arguments and tool results in the sessions that it can open."""
    traceparent: str | None = None
    idempotency_key: str | None = None
    skip_cache: bool = False
    """The client sent `Cache-Control: no-cache`."""
    disconnected: asyncio.Future[None] | None = None
    """Completes when the client has disconnected, or its response has been sent. None over stdio."""

    def acting_as(self, named: object) -> str | None:
        """The user of a request that names the user `named`. Raises ApiError if the token names another."""
        if self.user is None:
            return str(named) if named else None
        if named not in (None, "", self.user):
            raise ApiError(403, "wrong_user", "`user` differs from the user that your token names. Leave it out.")
        return self.user


@dataclass(frozen=True, slots=True, repr=False)
class Keys:
    """The bearer tokens MAS_API_KEY and MAS_APPROVER_KEY. One that is not set is empty."""

    api: bytes
    approver: bytes

    @classmethod
    def read(cls, env: Mapping[str, str]) -> Keys:
        api, approver = (os.fsencode(env.get(name, "").strip()) for name in ("MAS_API_KEY", "MAS_APPROVER_KEY"))
        if api and api == approver:
            raise SetupError("MAS_APPROVER_KEY equals MAS_API_KEY, so every caller could approve. Use another key.")
        return cls(api, approver)

    def match(self, authorization: str) -> tuple[bool, bool]:
        """Checks an Authorization header. Returns whether it is accepted, and whether it holds the approver's key."""
        scheme, _, token = authorization.partition(" ")
        given = token.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
        is_approver = bool(self.approver) and hmac.compare_digest(given, self.approver)
        return is_approver or not self.api or hmac.compare_digest(given, self.api), is_approver


def host_name(header: str) -> str:
    """The name in a Host header, without the port. Empty if the header is malformed."""
    found = _HOST.fullmatch(header.lower())
    return found[1] or found[2] if found else ""


def network_of(address: str) -> str:
    """The key under which a client address is rate limited: the address, or for IPv6 its /64 network."""
    if ":" not in address:
        return address
    try:
        parsed = ipaddress.IPv6Address(address.partition("%")[0])
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((parsed, 64), strict=False))

"""Decides from a request's Authorization header who is calling, and with what rights."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TYPE_CHECKING, Literal

from mas_runtime.core.errors import import_extra
from mas_runtime.server.access import Caller, Keys
from mas_runtime.server.errors import ApiError
from mas_runtime.server.settings import ServerSettings

if TYPE_CHECKING:
    from mas_runtime.server.tokens import TokenVerifier

Method = Literal["token", "key", "none"]
METRICS = "/metrics"


class SignIn:
    """With a verifier, callers need a token. Otherwise they need a key, if one is set."""

    def __init__(self, settings: ServerSettings, keys: Keys, tokens: TokenVerifier | None) -> None:
        self._keys, self._tokens = keys, tokens
        self.method: Method = "token" if tokens else "key" if keys.api else "none"
        is_behind_a_proxy = settings.public_url or settings.allow_host or settings.trusted_proxy
        self._is_private = not (keys.api or keys.approver or is_behind_a_proxy)

    async def caller(self, path: str, authorization: str) -> Caller:
        """Raises ApiError if the header does not give access to `path`."""
        known, is_approver = self._keys.match(authorization)
        if self._tokens:
            # A key names no user, so it would be a way around sign-in. Prometheus, though, cannot sign in.
            if path == METRICS and (is_approver or (known and self._keys.api)):
                return Caller()
            scheme, _, token = authorization.partition(" ")
            user, reviews = await self._tokens.verify(token.strip() if scheme.lower() == "bearer" else "")
            return Caller(user=user, has_approver_claim=reviews, may_inspect=reviews)
        if not known:
            cause = "this needs the server's key. Send the header `Authorization: Bearer KEY`."
            raise ApiError(401, "invalid_api_key", cause, headers={"www-authenticate": "Bearer"})
        may_approve, may_inspect = is_approver or not self._keys.approver, is_approver or self._is_private
        return Caller(may_approve=may_approve, is_approver=is_approver, may_inspect=may_inspect)


@contextlib.asynccontextmanager
async def open_sign_in(
    settings: ServerSettings, keys: Keys, env: Mapping[str, str], warn: Callable[[str], None]
) -> AsyncIterator[SignIn]:
    """With `--jwks`, reads the issuer's keys and keeps them fresh. Raises SetupError."""
    if not settings.jwks:
        yield SignIn(settings, keys, None)
        return
    tokens = import_extra("mas_runtime.server.tokens", "server", "--jwks")
    from mas_runtime.server.jwks import SigningKeys

    if keys.api or keys.approver:
        warn(f"with --jwks, MAS_API_KEY and MAS_APPROVER_KEY open only {METRICS}. All other routes need a token.")
    if not settings.approver_claim:
        warn("without --approver-claim, nobody can answer approvals over HTTP. `mas-ctl resume` still can.")
    signing_keys = SigningKeys(settings.jwks, env, warn)
    async with signing_keys.kept_fresh():
        yield SignIn(settings, keys, tokens.TokenVerifier(settings, signing_keys))

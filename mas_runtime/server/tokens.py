"""Sign-in with JSON Web Tokens: verifies a bearer token, and reads from it the user and whether they may approve."""

from __future__ import annotations

import time
from typing import NamedTuple

import jwt

from mas_runtime.core.messages import Json
from mas_runtime.server.errors import ApiError
from mas_runtime.server.jwks import ALGORITHMS, MIN_REFRESH_GAP_S, SigningKeys
from mas_runtime.server.schemas import MAX_NAME
from mas_runtime.server.settings import ServerSettings

_CLOCK_SKEW_S = 30
_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "the token has expired. Sign in again.",
    jwt.ImmatureSignatureError: "the token is not valid yet. Check the clocks of the issuer and the server.",
    jwt.InvalidAudienceError: "the token is meant for another service: its `aud` differs from --audience.",
    jwt.InvalidIssuerError: "the token is from another issuer: its `iss` differs from --issuer.",
}
_NOT_A_TOKEN = "this needs a token from your sign-in service. Send the header `Authorization: Bearer JWT`."


class Identity(NamedTuple):
    user: str
    has_approver_claim: bool


class TokenVerifier:
    def __init__(self, settings: ServerSettings, keys: SigningKeys) -> None:
        self._settings, self._keys = settings, keys

    async def verify(self, token: str) -> Identity:
        """Raises ApiError. Only a token that no known key has signed waits for the issuer, which may have a new one."""
        claims = self._claims(token)
        if claims is None:
            await self._keys.refresh()
            claims = self._claims(token)
        if claims is None and not self._keys.keys:
            cause = "the sign-in service's keys cannot be fetched, so no token can be checked. Try again shortly."
            raise ApiError(503, "issuer_down", cause, headers={"retry-after": str(MIN_REFRESH_GAP_S)})
        if claims is None:
            raise _refused("the token is not signed by any of the issuer's keys.")
        name = self._settings.user_claim
        found = _claim(claims, name)
        user = str(found) if type(found) in (str, int) else ""
        if not user.strip() or not user.isprintable() or len(user) > MAX_NAME:
            raise _refused(f"the token needs a claim `{name}` that names the user in up to {MAX_NAME} characters.")
        return Identity(user, any(_holds(claims, *each) for each in self._settings.approver_claim))

    def _claims(self, token: str) -> Json | None:
        """The claims of a valid token, or None if none of the keys has signed it."""
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in ALGORITHMS:
                raise _refused(f"the token must be signed with one of: {', '.join(ALGORITHMS)}.")
            for key in self._keys.keys:
                is_named = header.get("kid") in (None, key.key_id) or key.key_id is None
                if is_named and key.algorithm_name == header["alg"] and (claims := self._decoded(token, key)):
                    return claims
        except jwt.MissingRequiredClaimError as error:
            raise _refused(f"the token lacks the claim `{error.claim}`.") from None
        except jwt.PyJWTError as error:
            raise _refused(_CAUSES.get(type(error), _NOT_A_TOKEN)) from None
        return None

    def _decoded(self, token: str, key: jwt.PyJWK) -> Json | None:
        try:
            claims = jwt.decode(
                token,
                key,
                ALGORITHMS,
                {"require": ["exp", "iss", "aud"], "verify_sub": False},
                audience=self._settings.audience,
                issuer=self._settings.issuer,
                leeway=_CLOCK_SKEW_S,
            )
        except jwt.InvalidSignatureError:
            return None
        if int(claims["exp"]) <= time.time():  # The leeway is only for new tokens from a clock that is ahead of ours.
            raise jwt.ExpiredSignatureError
        return claims


def _claim(claims: Json, name: str) -> object:
    """A claim by its whole name, which may be a URL, or else by a dotted path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    outer, _, rest = name.partition(".")
    return _claim(claims[outer], rest) if isinstance(claims.get(outer), dict) else None


def _holds(claims: Json, name: str, value: str) -> bool:
    """Whether a claim is the value, or a list with it. OAuth writes its list of scopes as one text with spaces."""
    found = _claim(claims, name)
    if isinstance(found, str) and name in ("scope", "scp"):
        found = found.split()
    values = found if isinstance(found, list) else [found]
    return value in (str(each).lower() if isinstance(each, int) else each for each in values)


def _refused(cause: str) -> ApiError:
    return ApiError(401, "invalid_token", cause, headers={"www-authenticate": 'Bearer error="invalid_token"'})

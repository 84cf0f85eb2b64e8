"""The issuer's public keys (a JWKS), read from a file or a URL and kept up to date in the background."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path

import jwt

from mas_runtime import SetupError
from mas_runtime.core.hosts import is_loopback
from mas_runtime.core.messages import Json
from mas_runtime.core.text import read_text
from mas_runtime.core.threads import in_thread
from mas_runtime.net.address import Url, parse_url
from mas_runtime.net.client import HttpClient, HttpError

# No HMAC: whoever can read such a key can also sign with it.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
REFRESH_EVERY_S, MIN_REFRESH_GAP_S, FETCH_TIMEOUT_S = 300, 5, 5
MAX_JWKS_BYTES = 1 << 20


class _IssuerDownError(SetupError):
    """The keys cannot be fetched now, and a later attempt may succeed."""


class SigningKeys:
    """Holds the keys that were last read successfully. PyJWT's own client would block the event loop."""

    def __init__(self, source: str, env: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self.keys: list[jwt.PyJWK] = []
        self._source, self._url, self._warn = source, parse_url(source), warn
        self._shown = f"{self._url.scheme}://{self._url.host_and_port}{self._url.path}" if self._url else source
        self._client = HttpClient(env, MAX_JWKS_BYTES)
        self._refreshing: asyncio.Task[None] | None = None
        self._next_refresh = 0.0

    @contextlib.asynccontextmanager
    async def kept_fresh(self) -> AsyncIterator[None]:
        """Raises SetupError for a wrong source. An issuer that is only down must not keep a server from restarting."""
        if self._url and self._url.scheme == "http" and not is_loopback(self._url.host):
            self._warn("--jwks is plain HTTP, so whoever can alter that traffic can sign in as anyone. Use https.")
        async with contextlib.aclosing(self._client):
            try:
                await self._load()
            except _IssuerDownError as error:
                self._warn(f"{error} Nobody can sign in until it answers.")
            polling = asyncio.create_task(self._poll())
            try:
                yield
            finally:
                tasks = [polling, *filter(None, [self._refreshing])]
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def refresh(self) -> None:
        """Reads the keys again, unless that was just done. Concurrent callers share one read."""
        if self._refreshing is None or (self._refreshing.done() and time.monotonic() >= self._next_refresh):
            self._refreshing = asyncio.create_task(self._reload())
        await asyncio.shield(self._refreshing)

    async def _poll(self) -> None:
        """Without this, a key that the issuer has withdrawn would stay valid."""
        while True:
            await asyncio.sleep(REFRESH_EVERY_S)
            await self.refresh()

    async def _reload(self) -> None:
        try:
            await self._load()
        except SetupError as error:
            self._warn(f"{error} Any keys that were read earlier stay in use.")
        finally:
            self._next_refresh = time.monotonic() + MIN_REFRESH_GAP_S

    async def _load(self) -> None:
        text = await (self._fetch(self._url) if self._url else in_thread(lambda: read_text(Path(self._source))))
        try:
            found = jwt.PyJWKSet([each for key in json.loads(text)["keys"] for each in _with_algorithms(key)]).keys
        except (ValueError, KeyError, TypeError, RecursionError, jwt.PyJWTError):
            found = []
        if not (usable := list(filter(_verifies_tokens, found))):
            raise SetupError(
                f'--jwks: {self._shown} is not JSON with a list of public signing "keys" (RSA, EC or Ed25519). '
                "Give the jwks_uri from the issuer's /.well-known/openid-configuration, or a copy of that file."
            )
        self.keys = usable

    async def _fetch(self, url: Url) -> bytes:
        headers = [("accept", "application/json"), ("user-agent", "mas-ctl")]
        headers += [("authorization", url.basic_auth)] if url.basic_auth else []
        failure = f"--jwks: cannot fetch {self._shown}"
        try:
            async with asyncio.timeout(FETCH_TIMEOUT_S):
                with await self._client.request("GET", url, headers) as response:
                    if response.status == 200:
                        return await response.body()
        except TimeoutError:
            raise _IssuerDownError(f"{failure}: no reply in {FETCH_TIMEOUT_S} seconds.") from None
        except HttpError as error:
            raise (_IssuerDownError if error.retryable else SetupError)(f"{failure}: {error}.") from None
        if response.status >= 500 or response.status == 429:
            raise _IssuerDownError(f"{failure}: HTTP {response.status}.")
        raise SetupError(f"{failure}: HTTP {response.status}. Give the exact address; redirects are not followed.")


def _with_algorithms(key: Json) -> list[Json]:
    """`alg` is optional in a key. PyJWT would take an RSA key without it for RS256 alone."""
    if not isinstance(key, dict) or key.get("kty") != "RSA" or key.get("alg"):
        return [key]
    return [key | {"alg": name} for name in ALGORITHMS if name.startswith(("RS", "PS"))]


def _verifies_tokens(key: jwt.PyJWK) -> bool:
    return key.algorithm_name in ALGORITHMS and key.public_key_use in (None, "sig") and hasattr(key.key, "verify")

"""OAuth for remote MCP servers. The SDK gets and refreshes tokens; this module stores them and keeps them secret."""

from __future__ import annotations

import contextlib
import functools
import shlex
import sqlite3
from collections.abc import Mapping
from pathlib import Path

import httpx2
from mcp.client import oauth

from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import display_path
from mas_runtime.core.secrets import Secrets, shorten
from mas_runtime.net.for_httpx import httpx_transport
from mas_runtime.spec.tool_sources import OAuthClient
from mas_runtime.tools.mcp.settings import HttpTarget

LOGIN_FORMAT = 1
_MAX_REPLY_BYTES = 1_000_000


def auth_for(server: str, target: HttpTarget, env: Mapping[str, str], secrets: Secrets) -> oauth.UserAuth:
    """What adds a token to the server's requests. It never opens a browser: only `mas-ctl mcp login` does."""
    client = target.oauth or OAuthClient()
    try:
        settings = _settings(client)
    except ValueError as error:
        raise SetupError(f"the oauth settings of the tool server '{server}' cannot be used: {error}.") from None
    # A service can ask for a new token whenever it starts, so its tokens are never written.
    store = oauth.InMemoryOAuthStore() if settings.grant else _LoginFile(target.login_folder)
    app = oauth.OAuthApp(
        "mas-ctl",
        store=_RedactingStore(store, secrets),
        server_settings={target.address: settings},
        http_client_factory=functools.partial(_http_client, target, env),
    )
    return app.auth(target.address, user_id="local")


def explain(error: oauth.OAuthError, server: str) -> str:
    """The cause of an OAuth failure and its remedy, for the user."""
    details = ": ".join(each for each in (error.error_code, error.description) if each and each not in str(error))
    cause = str(error).rstrip(".") + (f" ({shorten(details, 300)})" if details else "")
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return f"{error.issuer} takes only registered clients. Register one, and set oauth.client_id and oauth.issuer"
    if isinstance(error, oauth.AuthorizationRequiredError):
        remedy = "Add them to oauth.scopes, and run" if error.reason == "insufficient_scope" else "Run"
        return f"it needs a login. {cause}. {remedy}: mas-ctl mcp login {shlex.quote(server)}"
    return f"OAuth failed: {cause}"


def _settings(client: OAuthClient) -> oauth.ServerSettings:
    registered = None
    if client.client_id:
        secret = client.client_secret or None
        registered = oauth.RegisteredClient(issuer=client.issuer, client_id=client.client_id, client_secret=secret)
    is_service = client.grant == "client_credentials"
    return oauth.ServerSettings(
        client=registered,
        issuer=client.issuer or None,
        grant=oauth.client_credentials if is_service else None,
        scopes=client.scopes if client.scopes or is_service else None,
        redirect_uri=client.redirect_uri or None,
        # With the issuer named, a code cannot be mistaken for that of another authorization server.
        allow_fixed_redirect_uri=bool(client.issuer),
    )


def _http_client(target: HttpTarget, env: Mapping[str, str]) -> httpx2.AsyncClient:
    transport = httpx_transport(httpx2, target.url, env, _MAX_REPLY_BYTES, "the reply is over 1 MB")
    return httpx2.AsyncClient(transport=transport, trust_env=False)


class _LoginFile(oauth.FileOAuthStore):
    """The SDK's SQLite store, which only its owner can read, with our format's version in `user_version`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, encryption_key=None)
        self._file = folder / "oauth.sqlite3"
        try:
            version = self._pragma("user_version") if self._file.exists() else 0
        except sqlite3.Error as error:
            raise SetupError(f"cannot read {display_path(self._file)}: {error}. Delete it, and log in again.") from None
        if version > LOGIN_FORMAT:
            raise SetupError(
                f"{display_path(self._file)} has login format {version}, and this mas-ctl reads up to {LOGIN_FORMAT}. "
                "Upgrade mas-ctl."
            )
        self._is_marked = version > 0

    async def get(self, key: oauth.StoreKey) -> str | None:
        return await super().get(key) if self._file.exists() else None

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        stored = await super().compare_and_set(key, expected, value, ttl)
        if not self._is_marked:
            self._pragma(f"user_version = {LOGIN_FORMAT}")
            self._is_marked = True
        return stored

    def _pragma(self, text: str) -> int:
        with contextlib.closing(sqlite3.connect(self._file)) as database:
            return int((database.execute(f"PRAGMA {text}").fetchone() or [0])[0])


class _RedactingStore:
    """Adds each token that passes through a store to the run's secrets, before any request can carry it."""

    def __init__(self, store: oauth.OAuthStore, secrets: Secrets) -> None:
        self._store, self._secrets = store, secrets

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        return self._noted(key, await self._store.get(key))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._store.compare_and_set(key, expected, self._noted(key, value), ttl)

    def _noted(self, key: oauth.StoreKey, value: str | None) -> str | None:
        is_tokens = value and key.kind in ("tokens", "grant_tokens")
        if value and is_tokens and (tokens := oauth.StoredTokens.model_validate_json(value).tokens):
            client_secret = tokens.client and tokens.client.client_secret
            for secret in (tokens.access_token, tokens.refresh_token, tokens.extra.get("id_token"), client_secret):
                if isinstance(secret, str):
                    self._secrets.add(secret)
        return value

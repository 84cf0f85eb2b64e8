"""The settings of a server."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit


class Rate(NamedTuple):
    """A rate limit: at most `requests` from one signed-in user or client address in any `seconds`."""

    requests: int
    seconds: int


@dataclass(frozen=True)
class ServerSettings:
    """Each field is the option of `mas-ctl serve` of the same name, whose help describes it."""

    host: str = "127.0.0.1"
    port: int = 8000
    stdio: bool = False
    public_url: str | None = None
    allow_host: Sequence[str] = ()
    allow_origin: Sequence[str] = ()
    trusted_proxy: Sequence[str] = ()
    jwks: str | None = None
    issuer: str | None = None
    audience: str | None = None
    user_claim: str = "sub"
    approver_claim: Sequence[tuple[str, str]] = ()
    """Each claim's name and value."""
    allow_model: Sequence[str] = ()
    allow_pattern: Sequence[str] = ()
    cache_ttl: int = 0
    rate_limit: Rate | None = None
    redis_url: str | None = None
    notify: str | None = None
    max_runs: int = 1000
    max_body_bytes: int = 4_000_000
    max_query_chars: int = 2000
    shutdown_timeout: int = 30
    console: bool = True
    verbose: bool = False

    @property
    def origins(self) -> list[str]:
        """The other origins whose pages may call the server (CORS)."""
        return [origin_of(url) for url in self.allow_origin]


def origin_of(url: str) -> str:
    """The origin of a URL, as a browser writes it in the Origin header."""
    parts = urlsplit(url.lower())
    return f"{parts.scheme}://{parts.netloc}".removesuffix(":443" if parts.scheme == "https" else ":80")

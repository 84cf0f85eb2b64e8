"""What the operator decides."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

import typer

from mas_ctl.options import Many

_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "day": 86400}
_ALSO_FOR_STDIO = ("stdio", "allow_model", "allow_pattern", "max_runs", "max_body_bytes", "cache_ttl", "redis_url")


class Rate(NamedTuple):
    requests: int
    seconds: int


@dataclass(frozen=True)
class ServeOptions:
    host: Annotated[str, typer.Option(help="Where to listen. Beyond loopback, it needs MAS_API_KEY.")] = "127.0.0.1"
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000
    stdio: Annotated[bool, typer.Option("--stdio", help="Speak MCP on stdin and stdout, and open no port.")] = False
    public_url: Annotated[str | None, typer.Option(metavar="URL", help="The address that the cards give.")] = None
    allow_host: Annotated[Many, typer.Option(metavar="NAME", help="Accept this Host header.")] = None
    allow_origin: Annotated[Many, typer.Option(metavar="URL", help="Let pages from this origin call.")] = None
    trusted_proxy: Annotated[Many, typer.Option(metavar="IP|CIDR", help="Believe its X-Forwarded-For.")] = None
    allow_model: Annotated[Many, typer.Option(metavar="NAME", help="Let callers pick this model too.")] = None
    allow_pattern: Annotated[Many, typer.Option(metavar="NAME", help="Let callers pick only these patterns.")] = None
    cache_ttl: Annotated[
        int, typer.Option(min=0, max=365 * 86400, metavar="SECONDS", help="Store answers, and reuse them this long.")
    ] = 0
    rate_limit: Annotated[
        str | None, typer.Option(metavar="N/PERIOD", help="Requests from one address, such as 60/minute.")
    ] = None
    redis_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Share the cache and the rate limit. Or set MAS_REDIS_URL.")
    ] = None
    max_runs: Annotated[int, typer.Option(min=1, help="Turns at once.")] = 1000
    max_body_bytes: Annotated[int, typer.Option(min=1, help="The largest request.")] = 4_000_000
    max_query_chars: Annotated[int, typer.Option(min=1, help="The longest query of /v1/ask.")] = 2000
    shutdown_timeout: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="How long turns may go on after SIGTERM.")
    ] = 30

    @property
    def rate(self) -> Rate | None:
        if self.rate_limit is None:
            return None
        found = re.fullmatch(r"([1-9]\d{0,6})(?:/([1-9]\d{0,4})?([a-z]+))?", self.rate_limit.lower().replace(" ", ""))
        unit = (found[3] or "minute") if found else ""
        seconds = _SECONDS.get(unit) or _SECONDS.get(unit.removesuffix("s") if len(unit) > 2 else "")
        if not found or not seconds:
            message = f"{self.rate_limit!r} is no rate. Write it like 60/minute, 1000/hour or 5/10s."
            raise typer.BadParameter(message, param_hint="--rate-limit")
        return Rate(int(found[1]), int(found[2] or 1) * seconds)

    @property
    def origins(self) -> list[str]:
        return [origin_of(each, "--allow-origin") for each in self.allow_origin or ()]

    def check(self) -> None:
        import ipaddress

        if self.public_url:
            origin_of(self.public_url, "--public-url")
        _ = self.rate, self.origins
        for proxy in self.trusted_proxy or ():
            try:
                ipaddress.ip_network(proxy)
            except ValueError as error:
                raise typer.BadParameter(f"{error}.", param_hint="--trusted-proxy") from None
        for name in self.allow_host or ():
            if not re.fullmatch(r"[\w.:\[\]-]+", name):
                raise typer.BadParameter(
                    f"{name!r} is no host name such as agents.example.com.", param_hint="--allow-host"
                )
        for each in dataclasses.fields(self) if self.stdio else ():
            if each.name not in _ALSO_FOR_STDIO and (getattr(self, each.name) or 0) != (each.default or 0):
                raise typer.BadParameter(f"--{each.name.replace('_', '-')} is for HTTP. Drop it, or drop --stdio.")


def origin_of(url: str, flag: str = "") -> str:
    """As a browser writes it in its Origin header."""
    found = re.fullmatch(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?(/[^?#\s]*)?", url, re.IGNORECASE | re.ASCII)
    if not found:
        raise typer.BadParameter(f"{url!r} is no address such as https://example.com.", param_hint=flag)
    parts = urlsplit(url.lower())
    return f"{parts.scheme}://{parts.netloc}".removesuffix(":443" if parts.scheme == "https" else ":80")

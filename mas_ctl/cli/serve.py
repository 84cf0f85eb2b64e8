import asyncio
import contextlib
import dataclasses
import ipaddress
import logging
import os
import re
import signal
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from mas_ctl.chat.setup import start_runtime
from mas_ctl.options import Manifest, Many, StackOptions
from mas_ctl.program import switches
from mas_ctl.terminal.output import out, stdout
from mas_runtime.compiler.planning import Compiled
from mas_runtime.compiler.request import Request
from mas_runtime.server.logs import JsonLog
from mas_runtime.server.process import Shutdown, open_server
from mas_runtime.server.settings import Rate, ServerSettings

_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "day": 86400}
_ALSO_FOR_STDIO = ("stdio", "allow_model", "allow_pattern", "max_runs", "max_body_bytes", "cache_ttl", "redis_url")
_HTTP_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?(/[^?#\s]*)?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class ServeOptions:
    host: Annotated[str, typer.Option(help="Where to listen. Beyond loopback, it needs MAS_API_KEY or --jwks.")] = (
        "127.0.0.1"
    )
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000
    stdio: Annotated[bool, typer.Option("--stdio", help="Speak MCP on stdin and stdout, and open no port.")] = False
    public_url: Annotated[str | None, typer.Option(metavar="URL", help="The address that the cards give.")] = None
    allow_host: Annotated[Many, typer.Option(metavar="NAME", help="Accept this Host header.")] = None
    allow_origin: Annotated[Many, typer.Option(metavar="URL", help="Let pages from this origin call.")] = None
    trusted_proxy: Annotated[Many, typer.Option(metavar="IP|CIDR", help="Believe its X-Forwarded-For.")] = None
    jwks: Annotated[
        str | None, typer.Option(metavar="URL|FILE", help="Sign users in by JWTs, signed with these keys.")
    ] = None
    issuer: Annotated[str | None, typer.Option(help="The `iss` that tokens must have.")] = None
    audience: Annotated[str | None, typer.Option(help="The `aud` that tokens must have.")] = None
    user_claim: Annotated[str, typer.Option(metavar="NAME", help="The claim that names the user.")] = "sub"
    approver_claim: Annotated[
        Many, typer.Option(metavar="NAME=VALUE", help="Who answers approvals, such as groups=managers.")
    ] = None
    allow_model: Annotated[Many, typer.Option(metavar="NAME", help="Let callers pick this model too.")] = None
    allow_pattern: Annotated[Many, typer.Option(metavar="NAME", help="Let callers pick only these patterns.")] = None
    cache_ttl: Annotated[
        int, typer.Option(min=0, max=365 * 86400, metavar="SECONDS", help="Store answers, and reuse them this long.")
    ] = 0
    rate_limit: Annotated[
        str | None, typer.Option(metavar="N/PERIOD", help="Requests from one user or address, such as 60/minute.")
    ] = None
    redis_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Share the cache and the rate limit. Or set MAS_REDIS_URL.")
    ] = None
    notify: Annotated[
        str | None, typer.Option(metavar="URL", help="Post a webhook when a turn waits or a background turn ends.")
    ] = None
    max_runs: Annotated[int, typer.Option(min=1, help="Turns at once.")] = 1000
    max_body_bytes: Annotated[int, typer.Option(min=1, help="The largest request.")] = 4_000_000
    max_query_chars: Annotated[int, typer.Option(min=1, help="The longest query of /v1/ask.")] = 2000
    shutdown_timeout: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="How long turns may go on after SIGTERM.")
    ] = 30
    console: Annotated[bool, typer.Option("--console/--no-console", help="Serve the web page at /console.")] = True

    def settings(self) -> ServerSettings:
        """Checks the options and converts them. Raises BadParameter."""
        for flag, urls in (("--public-url", filter(None, [self.public_url])), ("--allow-origin", self.allow_origin)):
            for url in urls or ():
                if not _HTTP_URL.fullmatch(url):
                    raise typer.BadParameter(f"{url!r} is no address such as https://example.com.", param_hint=flag)
        rate = None if self.rate_limit is None else _parse_rate(self.rate_limit)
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
        given: dict[str, Any] = {name: value for name, value in vars(self).items() if value is not None}
        given |= {"rate_limit": rate, "verbose": switches.verbose, "approver_claim": self._approver_claims()}
        self._check_sign_in()
        return ServerSettings(**given)

    def _check_sign_in(self) -> None:
        needed = {"--jwks": self.jwks, "--issuer": self.issuer, "--audience": self.audience}
        is_wanted = self.approver_claim or self.user_claim != "sub" or any(each is not None for each in needed.values())
        missing = [flag for flag, value in (needed | {"--user-claim": self.user_claim}).items() if not value]
        if is_wanted and missing:  # An empty value, as from an unset variable, must not turn sign-in off.
            raise typer.BadParameter(f"signing users in also needs a value for {' and '.join(missing)}.")

    def _approver_claims(self) -> list[tuple[str, str]]:
        claims = []
        for text in self.approver_claim or ():
            name, _, value = map(str.strip, text.partition("="))
            if not name or not value:
                raise typer.BadParameter(
                    f"{text!r} is no claim such as groups=managers.", param_hint="--approver-claim"
                )
            claims.append((name, value))
        return claims


def command(manifest: Manifest = None, *, stack: StackOptions, options: ServeOptions) -> None:
    """Serve an agent: REST, SSE, Chat Completions, A2A and MCP."""
    settings = options.settings()
    raise typer.Exit(asyncio.run(_serve(stack.request(manifest), stack.compile(manifest), settings)))


async def _serve(request: Request, compiled: Compiled, settings: ServerSettings) -> int:
    """Serves until a signal arrives, or an MCP host closes stdin. Returns the exit code."""
    log, stdin = JsonLog(), _reserve_stdin() if settings.stdio else 0
    async with contextlib.aclosing(start_runtime(compiled.plan, log.warn)) as runtime:
        log.secrets, log.with_content = runtime.secrets, runtime.plan.telemetry.trace_content
        logging.basicConfig(handlers=[log], force=True)
        async with open_server(runtime, request, compiled, settings, log) as server:
            received = _stop_on_signals(server.shutdown)
            if settings.stdio:
                await server.serve_stdio(stdin, stdout())
            else:
                await server.serve_http(lambda url: out(f"Serving {server.service.agent.name} at {url}"))
    log.flush()
    return 130 if signal.SIGINT in received else 0


def _stop_on_signals(shutdown: Shutdown) -> list[int]:
    """The first signal lets turns finish, the second interrupts them, and the third ends the process.

    Returns a list to which each signal is added as it arrives.
    """
    received: list[int] = []

    def on_signal(number: int) -> None:
        received.append(number)
        if len(received) > 2:
            os._exit(128 + number)
        (shutdown.requested if len(received) == 1 else shutdown.forced).set()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    return received


def _reserve_stdin() -> int:
    """Moves stdin to a new descriptor and returns it, so that a tool that reads stdin cannot swallow a request."""
    reserved = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return reserved


def _parse_rate(text: str) -> Rate:
    found = re.fullmatch(r"([1-9]\d{0,6})(?:/([1-9]\d{0,4})?([a-z]+))?", text.lower().replace(" ", ""))
    unit = (found[3] or "minute") if found else ""
    seconds = _SECONDS.get(unit) or _SECONDS.get(unit.removesuffix("s") if len(unit) > 2 else "")
    if not found or not seconds:
        message = f"{text!r} is no rate. Write it like 60/minute, 1000/hour or 5/10s."
        raise typer.BadParameter(message, param_hint="--rate-limit")
    return Rate(int(found[1]), int(found[2] or 1) * seconds)

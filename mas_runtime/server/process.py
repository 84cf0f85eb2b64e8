"""The life of the process: set up, listen, and let turns finish at the end."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from mas_ctl.chat.setup import start_runtime
from mas_ctl.terminal.output import out
from mas_runtime import SetupError
from mas_runtime.compiler.planning import Compiled
from mas_runtime.compiler.request import Request
from mas_runtime.core.errors import import_extra
from mas_runtime.core.hosts import is_loopback
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.variants import Variants
from mas_runtime.server.access import Keys
from mas_runtime.server.logs import Log
from mas_runtime.server.settings import ServeOptions
from mas_runtime.server.stores import LocalStore, RedisStore

if TYPE_CHECKING:
    from mas_runtime.server.service import Service

_FILES_PER_RUN = 4
"""The caller's connection, the journal, the model's connection, and one for a tool."""
# A finished request leaves reference cycles that have outlived a young collection, so the older ones must come soon.
_GC_THRESHOLDS = (20_000, 0, 0)
_LAST_REPLIES_S = 3
# Longer than proxies and clients keep an idle connection, so that we never close one just as they use it.
_KEEP_ALIVE_S = 75
_MAX_HEAD_BYTES = 64 << 10


class _Signals:
    """The first asks to stop, the second interrupts the turns, and the third ends the process."""

    def __init__(self) -> None:
        self.heard: list[int] = []
        self.first, self.second = asyncio.Event(), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, self._hear, number)

    async def patience(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.second.wait(), seconds)

    async def or_the_end_of(self, task: asyncio.Task[None]) -> None:
        asked = asyncio.create_task(self.first.wait())
        await asyncio.wait([asked, task], return_when=asyncio.FIRST_COMPLETED)
        asked.cancel()

    def _hear(self, number: int) -> None:
        self.heard.append(number)
        if len(self.heard) > 2:
            os._exit(128 + number)
        (self.second if self.first.is_set() else self.first).set()


def serve(request: Request, compiled: Compiled, options: ServeOptions) -> None:
    raise typer.Exit(asyncio.run(_serve(request, compiled, options)))


async def _serve(request: Request, compiled: Compiled, options: ServeOptions) -> int:
    log, stdin = Log(), _reserve_stdin() if options.stdio else 0
    async with contextlib.AsyncExitStack() as closing:
        runtime = await closing.enter_async_context(contextlib.aclosing(start_runtime(compiled.plan, log.warn)))
        log.secrets, log.with_content = runtime.secrets, runtime.plan.telemetry.trace_content
        logging.basicConfig(handlers=[log], force=True)
        keys = Keys.read(runtime.variables.env)
        listeners = [] if options.stdio else [closing.enter_context(each) for each in _bind(options, keys)]
        variants = Variants(runtime, request, compiled, options.allow_pattern or [], options.allow_model or [])
        store = await closing.enter_async_context(contextlib.aclosing(await _open_store(runtime, options, log)))
        _allow_open_files(options.max_runs, log)
        if runtime.plan.engine == "local":
            await runtime.resources.program()  # A broken tool should stop a deployment, and not its first caller.
        for module in ("mas_runtime.server.mcp_tool",) if options.stdio else ("mas_runtime.server.app", "uvicorn"):
            import_extra(module, "server", "`mas-ctl serve`")
        from mas_runtime.server.service import Service

        service, signals = Service(variants, options, keys, store, log), _Signals()
        await (_over_stdio(service, stdin, signals) if options.stdio else _over_http(service, listeners, signals))
    return 130 if signal.SIGINT in signals.heard else 0


def _reserve_stdin() -> int:
    """From now on a tool or its child process that reads stdin finds nothing there, and takes no request away."""
    own = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return own


async def _over_stdio(service: Service, stdin: int, signals: _Signals) -> None:
    from mas_runtime.server.mcp_tool import serve_stdio

    serving = asyncio.create_task(serve_stdio(service, stdin))
    await signals.or_the_end_of(serving)
    await service.drain(signals.patience(0))
    serving.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await serving


async def _over_http(service: Service, listeners: list[socket.socket], signals: _Signals) -> None:
    import uvicorn

    from mas_runtime.server.app import make_app
    from mas_runtime.server.connections import Connection

    class Server(uvicorn.Server):
        @contextlib.contextmanager
        def capture_signals(self) -> Iterator[None]:
            yield

    options, (address, port, *_) = service.options, listeners[0].getsockname()
    config = uvicorn.Config(
        make_app(service, on_loopback=is_loopback(address)),
        interface="asgi3",
        lifespan="off",
        ws="none",
        http=Connection,
        h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=bool(options.trusted_proxy),
        forwarded_allow_ips=options.trusted_proxy or [],
        timeout_keep_alive=_KEEP_ALIVE_S,
    )
    for listener in listeners:
        listener.listen(config.backlog)
    server, url = Server(config), f"http://{f'[{address}]' if ':' in address else address}:{port}"
    serving = asyncio.create_task(server.serve(listeners))
    gc.freeze()  # Or else each full collection walks all that was imported, while every stream waits.
    gc.set_threshold(*_GC_THRESHOLDS)
    service.log.write("listening", url=url, agent=service.agent.name, needs_key=bool(service.keys.api))
    out(f"Serving {service.agent.name} at {url}")
    await signals.or_the_end_of(serving)
    service.log.write("stopping", timeout_s=options.shutdown_timeout)
    server.should_exit = True
    await service.drain(signals.patience(options.shutdown_timeout))
    await asyncio.wait([serving], timeout=_LAST_REPLIES_S)
    for connection in list(server.server_state.connections):
        connection.transport.abort()
    server.force_exit = True
    await serving


def _bind(options: ServeOptions, keys: Keys) -> list[socket.socket]:
    """Every address of the host, on one port. Nothing can connect before they listen."""
    host, port = options.host.strip("[]"), options.port
    listeners: list[socket.socket] = []
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        if not keys.api and not all(is_loopback(str(address[0])) for *_, address in found):
            raise SetupError(
                f"--host {options.host} can be reached from other machines, so it needs a key. "
                "Set MAS_API_KEY to a long random text, or serve on 127.0.0.1."
            )
        for family, kind, protocol, _, address in sorted(set(found)):
            try:
                listeners.append(_bound(socket.socket(family, kind, protocol), (address[0], port, *address[2:])))
                port = listeners[0].getsockname()[1]
            except OSError:
                if not listeners:  # Or else it is the IPv6 half of a name such as localhost, on a machine with none.
                    raise
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "that is no host name"
        raise SetupError(f"cannot listen on {options.host}:{port}: {cause}. Change --host or --port.") from None
    return listeners


def _bound(listener: socket.socket, address: tuple[object, ...]) -> socket.socket:
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError:
        listener.close()
        raise
    return listener


async def _open_store(runtime: Runtime, options: ServeOptions, log: Log) -> LocalStore:
    url = options.redis_url or runtime.variables.env.get("MAS_REDIS_URL")
    if not url or not (options.cache_ttl or options.rate):
        if options.redis_url:
            log.warn("--redis-url has no effect without --cache-ttl or --rate-limit.")
        return LocalStore()
    if options.cache_ttl and not runtime.plan.telemetry.trace_content:
        log.warn("--cache-ttl stores answers in Redis, although the flavour keeps content out of traces.")
    store = RedisStore(url, log.warn)
    await store.ping()
    return store


def _allow_open_files(max_runs: int, log: Log) -> None:
    wanted, (soft, hard) = _FILES_PER_RUN * max_runs + 256, resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS refuses the larger ones.
    for limit in (max(wanted, 65536), wanted):
        limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        if soft != resource.RLIM_INFINITY and soft < limit:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                soft = limit
    if soft != resource.RLIM_INFINITY and soft < wanted:
        log.warn(
            f"{max_runs} runs need some {wanted} open files, and the limit is {soft}. Raise it, or lower --max-runs."
        )

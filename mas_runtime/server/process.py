"""Starting and stopping a server: open its resources, listen, and let running turns finish at the end."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import resource
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TextIO

from mas_runtime import SetupError
from mas_runtime.compiler.planning import Compiled
from mas_runtime.compiler.request import Request
from mas_runtime.core.errors import import_extra
from mas_runtime.core.hosts import is_loopback
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.variants import Variants
from mas_runtime.server.access import Keys
from mas_runtime.server.logs import JsonLog
from mas_runtime.server.settings import ServerSettings
from mas_runtime.server.sign_in import open_sign_in
from mas_runtime.server.stores import InProcessStore, RedisBackedStore

if TYPE_CHECKING:
    from mas_runtime.server.service import AgentService

_FILES_PER_RUN = 4
"""Open files that a turn needs: the client's connection, the journal, the model's connection, and one for a tool."""
# A finished request leaves reference cycles that have outlived a young collection, so collect older generations often.
_GC_THRESHOLDS = (60_000, 0, 0)
_LAST_REPLIES_S = 3
# Longer than proxies and clients keep an idle connection, so that we never close one just as they use it.
_KEEP_ALIVE_S = 75
_MAX_HEAD_BYTES = 64 << 10


@dataclass(frozen=True)
class Shutdown:
    """Stops a server: `requested` lets running turns finish within the timeout, and `forced` interrupts them."""

    requested: asyncio.Event = field(default_factory=asyncio.Event)
    forced: asyncio.Event = field(default_factory=asyncio.Event)


@contextlib.asynccontextmanager
async def open_server(
    runtime: Runtime, request: Request, compiled: Compiled, settings: ServerSettings, log: JsonLog
) -> AsyncIterator[AgentServer]:
    """Does all the set-up that can fail, so that a bad deployment stops before it accepts a request."""
    async with contextlib.AsyncExitStack() as closing:
        keys = Keys.read(runtime.variables.env)
        listeners = [] if settings.stdio else [closing.enter_context(each) for each in _bind(settings, keys)]
        sign_in = await closing.enter_async_context(open_sign_in(settings, keys, runtime.variables.env, log.warn))
        variants = Variants(runtime, request, compiled, [*settings.allow_pattern], [*settings.allow_model])
        store = await closing.enter_async_context(contextlib.aclosing(await _open_store(runtime, settings, log)))
        await closing.enter_async_context(runtime.sessions.upkeep(runtime.plan, runtime.warn))
        _allow_open_files(settings.max_runs, log)
        if runtime.plan.engine == "local":
            await runtime.resources.program()  # A broken tool should stop a deployment, and not its first caller.
        for module in ("mas_runtime.server.mcp_tool",) if settings.stdio else ("mas_runtime.server.app", "uvicorn"):
            import_extra(module, "server", "`mas-ctl serve`")
        from mas_runtime.server.service import AgentService

        yield AgentServer(AgentService(variants, settings, keys, sign_in, store, log), listeners)


class AgentServer:
    """A server that is ready to listen. Each `serve_` method returns once it has shut down."""

    def __init__(self, service: AgentService, listeners: list[socket.socket]) -> None:
        self.service, self._listeners, self.shutdown = service, listeners, Shutdown()

    async def serve_stdio(self, stdin: int, stdout: TextIO) -> None:
        """Speaks MCP on the file descriptor `stdin` and the stream `stdout`."""
        from mas_runtime.server.mcp_tool import serve_stdio

        serving = asyncio.create_task(serve_stdio(self.service, stdin, stdout))
        await self._until_stopped(serving)
        await self.service.drain(self._grace_period(0))
        serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await serving

    async def serve_http(self, on_listening: Callable[[str], None]) -> None:
        """Serves every HTTP route. Calls `on_listening` with the server's URL once clients can connect."""
        import uvicorn

        from mas_runtime.server.app import make_app
        from mas_runtime.server.connections import HeadTimeoutProtocol
        from mas_runtime.server.upkeep import start_upkeep

        class WithoutSignalHandlers(uvicorn.Server):
            @contextlib.contextmanager
            def capture_signals(self) -> Iterator[None]:
                yield

        service, options = self.service, self.service.options
        address, port, *_ = self._listeners[0].getsockname()
        config = uvicorn.Config(
            make_app(service, on_loopback=is_loopback(address)),
            interface="asgi3",
            lifespan="off",
            ws="none",
            http=HeadTimeoutProtocol,
            h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=bool(options.trusted_proxy),
            forwarded_allow_ips=[*options.trusted_proxy],
            timeout_keep_alive=_KEEP_ALIVE_S,
        )
        upkeep = await start_upkeep(service)
        for listener in self._listeners:
            listener.listen(config.backlog)
        server, url = WithoutSignalHandlers(config), f"http://{f'[{address}]' if ':' in address else address}:{port}"
        serving = asyncio.create_task(server.serve(self._listeners))
        gc.freeze()  # Otherwise each full collection walks everything that was imported, while every stream waits.
        gc.set_threshold(*_GC_THRESHOLDS)
        plan = service.runtime.plan
        shipped: dict[str, Any] = {"stack": plan.stack, "libraries": plan.libraries} if plan.stack else {}
        needs_key = service.sign_in.method != "none"
        service.log.write("listening", url=url, agent=service.agent.name, needs_key=needs_key, **shipped)
        on_listening(url)
        await self._until_stopped(serving)
        service.log.write("stopping", timeout_s=options.shutdown_timeout)
        server.should_exit = True
        await service.drain(self._grace_period(options.shutdown_timeout))
        await asyncio.wait([serving], timeout=_LAST_REPLIES_S)
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        server.force_exit = True
        await serving
        for task in upkeep:
            task.cancel()
        await asyncio.wait(upkeep)

    async def _until_stopped(self, serving: asyncio.Task[None]) -> None:
        requested = asyncio.create_task(self.shutdown.requested.wait())
        await asyncio.wait([requested, serving], return_when=asyncio.FIRST_COMPLETED)
        requested.cancel()

    async def _grace_period(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.shutdown.forced.wait(), seconds)


def _bind(options: ServerSettings, keys: Keys) -> list[socket.socket]:
    """Binds every address of the host to one port. Clients cannot connect until the sockets listen."""
    host, port = options.host.strip("[]"), options.port
    listeners: list[socket.socket] = []
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        if not (keys.api or options.jwks) and not all(is_loopback(str(address[0])) for *_, address in found):
            raise SetupError(
                f"--host {options.host} can be reached from other machines, so it needs a key. "
                "Set MAS_API_KEY to a long random text, sign users in with --jwks, or serve on 127.0.0.1."
            )
        for family, kind, protocol, _, address in sorted(set(found)):
            try:
                listeners.append(_bound(socket.socket(family, kind, protocol), (address[0], port, *address[2:])))
                port = listeners[0].getsockname()[1]
            except OSError:
                if not listeners:  # A later failure is usually localhost's IPv6 address on a host without IPv6.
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


async def _open_store(runtime: Runtime, options: ServerSettings, log: JsonLog) -> InProcessStore:
    """The store for the answer cache and the rate limit: Redis if a URL is set and needed, else this process."""
    url = options.redis_url or runtime.variables.env.get("MAS_REDIS_URL")
    if not url or not (options.cache_ttl or options.rate_limit):
        if options.redis_url:
            log.warn("--redis-url has no effect without --cache-ttl or --rate-limit.")
        return InProcessStore()
    if options.cache_ttl and not runtime.plan.telemetry.trace_content:
        log.warn("--cache-ttl stores answers in Redis, although the flavour keeps content out of traces.")
    store = RedisBackedStore(url, log.warn)
    await store.ping()
    return store


def _allow_open_files(max_runs: int, log: JsonLog) -> None:
    """Raises the process's limit on open files to fit `max_runs`, and warns if it cannot."""
    wanted, (soft, hard) = _FILES_PER_RUN * max_runs + 256, resource.getrlimit(resource.RLIMIT_NOFILE)
    # Try a generous limit first. macOS refuses large ones.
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

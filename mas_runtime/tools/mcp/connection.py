"""A connection to one MCP server, from its start until it stops or dies.

The SDK's client must be opened and closed in the same task, but many tasks call it, so it runs in a task of its own.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mas_runtime.core.errors import MasError, RunError, import_extra
from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import ToolResult
from mas_runtime.spec.tool_sources import ToolServer
from mas_runtime.tools.mcp.process import LaunchError, ServerProcess, running
from mas_runtime.tools.mcp.settings import HttpTarget, StdioTarget

if TYPE_CHECKING:
    from mas_runtime.tools.mcp.session import McpSession

_CLOSING_S = 2.0
_ANNOUNCEMENT_S = 0.05
_SHOWN_LINES, _SHOWN_CHARACTERS = 20, 2000
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class SessionLostError(RunError):
    """The server no longer knows our session and did not run the call, so a new connection can send it again."""


class McpConnection:
    """Starts connecting as soon as it is made. It is used once: after it ends, make a new one."""

    def __init__(
        self, server: ToolServer, target: StdioTarget | HttpTarget, env: Mapping[str, str], secrets: Secrets
    ) -> None:
        self._server, self._target, self._env, self._secrets = server, target, env, secrets
        self._process: ServerProcess | None = None
        self._session: McpSession | None = None
        self._failure: MasError = RunError(f"the tool server '{server.id}' was stopped while it was starting.")
        self._start_finished, self._stopping = asyncio.Event(), False
        self._deadline: asyncio.Timeout | None = None
        self._calls, self._idle = 0, asyncio.Event()
        self._idle.set()
        self._listing_lock, self._last_call_ended = asyncio.Lock(), 0.0
        self.task = asyncio.create_task(self._run(), name=f"mcp:{server.id}")
        self.task.add_done_callback(lambda _: self._start_finished.set())

    @property
    def usable(self) -> bool:
        ended = self._session.channel.ended if self._session else self._start_finished
        return not (self._stopping or ended.is_set())

    @property
    def lost_state(self) -> bool:
        """Whether the server was a child process that started and then died, losing what it held in memory."""
        return bool(self._session and self._process and not self._stopping and self._session.channel.ended.is_set())

    async def started(self) -> McpSession:
        """Waits for the session. Raises the reason if the server did not start."""
        await self._start_finished.wait()
        if self._session is None:
            raise self._failure
        return self._session

    async def relist_if_changed(self) -> None:
        """Lists the tools again if the server has announced a change. Raises RunError, and keeps the old listing."""
        session = await self.started()
        async with self._listing_lock:
            if not session.changed.is_set():
                return
            session.channel.begin_call()
            try:
                async with asyncio.timeout(self._server.timeout):
                    await session.list_tools()
            except asyncio.CancelledError:
                session.changed.set()
                raise
            except Exception as error:
                cause = self._make_printable(session.channel.explain(error))
                raise RunError(
                    f"the tool server '{self._server.id}' did not list its changed tools: {cause}."
                ) from error

    async def wait_for_changes(self) -> None:
        """A change that a call caused may be announced just after its result, or on another connection."""
        remaining = self._last_call_ended + _ANNOUNCEMENT_S - time.monotonic()
        if self.usable and self._session and self._session.announces_changes and remaining > 0:
            await wait_briefly(self._session.changed, remaining)

    async def call(self, name: str, arguments: Json, *, on_resources: bool = False) -> ToolResult:
        """Calls a tool. A failure is an error result, marked `no_reply` if the tool may have run."""
        session = await self.started()
        self._calls += 1
        self._idle.clear()
        session.channel.begin_call()
        try:
            return await (session.use_resources if on_resources else session.call)(name, arguments)
        except Exception as error:
            cause = f"the tool server '{self._server.id}' failed the call: {session.channel.explain(error)}"
            if session.channel.lost_session():
                session.channel.ended.set()
                raise SessionLostError(self._make_printable(cause)) from error
            if _is_closed(error):
                cause = self._with_stderr(f"{cause}. If the call changes something, that may have happened")
            result: ToolResult = {"status": "error", "content": f"Error: {self._make_printable(cause)}"}
            return result | {"no_reply": True} if session.channel.may_have_acted(error) else result
        finally:
            self._calls, self._last_call_ended = self._calls - 1, time.monotonic()
            if not self._calls:
                self._idle.set()

    def stop(self) -> None:
        """Asks the connection to close. Await `task` to know when it has."""
        self._stopping = True
        if self._session:
            self._session.channel.ended.set()
        elif self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def _run(self) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack:
                if isinstance(self._target, StdioTarget):
                    self._process = await stack.enter_async_context(running(self._target))
                await self._serve()
        except (LaunchError, OSError) as error:
            self._fail(str(error))
        except MasError as error:
            self._failure = error

    async def _serve(self) -> None:
        # The slow import overlaps with the child process's start-up, and does not count against the server's time-out.
        await in_thread(lambda: import_extra("mcp", "mcp", f"The tool server '{self._server.id}'"))
        from mas_runtime.tools.mcp.session import HandshakeError, connected
        from mas_runtime.tools.mcp.transports import HttpChannel, McpChannel, StdioChannel

        channel: McpChannel
        if isinstance(self._target, HttpTarget):
            channel = HttpChannel(self._server, self._target, self._env, self._secrets)
        else:
            assert self._process
            channel = StdioChannel(self._process)
        try:
            async with asyncio.timeout(0 if self._stopping else self._server.timeout) as deadline:
                self._deadline = deadline
                async with connected(channel) as self._session:
                    deadline.reschedule(None)
                    self._start_finished.set()
                    await channel.ended.wait()
                    await self._wait_for_calls()
                    deadline.reschedule(asyncio.get_running_loop().time() + _CLOSING_S)
        except TimeoutError:
            remedy = "If it is only slow, give it a longer timeout in a ToolServerRegistry"
            self._fail(f"it did not answer in {self._server.timeout:g} s. {remedy}")
        except HandshakeError as error:
            self._fail(str(error))
        finally:
            self._deadline = None
            channel.ended.set()

    async def _wait_for_calls(self) -> None:
        """Waits briefly for running calls, since the server's last reply may still be on its way to the caller."""
        await wait_briefly(self._idle, 0 if self._stopping else 1)

    def _fail(self, cause: str) -> None:
        if not self._stopping:
            message = self._with_stderr(f"the tool server '{self._server.id}' did not start: {cause.rstrip('.')}")
            self._failure = RunError(self._make_printable(message))
        self._start_finished.set()

    def _with_stderr(self, sentence: str) -> str:
        # Redact before truncating, or half of a secret could remain.
        stderr = self._make_printable(self._process.stderr.replace("\r", "\n")) if self._process else ""
        lines = [line for line in stderr[-_SHOWN_CHARACTERS:].splitlines() if line.strip()][-_SHOWN_LINES:]
        return f"{sentence}. Its last stderr:\n  " + "\n  ".join(lines) if lines else f"{sentence}."

    def _make_printable(self, text: str) -> str:
        """Removes terminal control codes and secrets from text that came from the server."""
        return self._secrets.redact(_TERMINAL_CODES.sub("", text))


async def wait_briefly(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _is_closed(error: Exception) -> bool:
    from mcp.shared.exceptions import ConnectionClosedError

    return isinstance(error, ConnectionClosedError)

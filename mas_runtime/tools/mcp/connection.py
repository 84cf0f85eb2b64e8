"""One life of one server, from its start to its end.

The SDK's client must be opened and closed in one task, and its users are many, so it lives in a task of its own.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mas_runtime.core.errors import MasError, RunError, import_extra
from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import ToolResult
from mas_runtime.spec.resources import ToolServer
from mas_runtime.tools.mcp.process import LaunchError, ServerProcess, running
from mas_runtime.tools.mcp.settings import Address, Program

if TYPE_CHECKING:
    from mas_runtime.tools.mcp.session import Session

_CLOSING_S = 2.0
_SHOWN_LINES, _SHOWN_CHARACTERS = 20, 2000
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class SessionLostError(RunError):
    """The server refused the call unread, so it is safe to send again on a new connection."""


class Connection:
    def __init__(self, server: ToolServer, target: Program | Address, env: Mapping[str, str], secrets: Secrets) -> None:
        self._server, self._target, self._env, self._secrets = server, target, env, secrets
        self._process: ServerProcess | None = None
        self._session: Session | None = None
        self._failure: MasError = RunError(f"the tool server '{server.id}' was stopped while it was starting.")
        self._settled, self._stopping = asyncio.Event(), False
        self._deadline: asyncio.Timeout | None = None
        self._calls, self._idle = 0, asyncio.Event()
        self._idle.set()
        self.task = asyncio.create_task(self._live(), name=f"mcp:{server.id}")
        self.task.add_done_callback(lambda _: self._settled.set())

    @property
    def usable(self) -> bool:
        over = self._session.link.ended if self._session else self._settled
        return not (self._stopping or over.is_set())

    @property
    def lost_state(self) -> bool:
        """Whether it was a program that had started, and then ended by itself."""
        return bool(self._session and self._process and not self._stopping and self._session.link.ended.is_set())

    async def started(self) -> Session:
        await self._settled.wait()
        if self._session is None:
            raise self._failure
        return self._session

    async def call(self, name: str, arguments: Json) -> ToolResult:
        session = await self.started()
        self._calls += 1
        self._idle.clear()
        session.link.begin_call()
        try:
            return await session.call(name, arguments)
        except Exception as error:
            cause = f"the tool server '{self._server.id}' failed the call: {session.link.explain(error)}"
            if session.link.lost_session():
                session.link.ended.set()
                raise SessionLostError(self._clean(cause)) from error
            if _is_closed(error):
                cause = self._with_stderr(f"{cause}. If the call changes something, that may have happened")
            result: ToolResult = {"status": "error", "content": f"Error: {self._clean(cause)}"}
            return result | {"no_reply": True} if session.link.may_have_acted(error) else result
        finally:
            self._calls -= 1
            if not self._calls:
                self._idle.set()

    def stop(self) -> None:
        """`task` ends soon after."""
        self._stopping = True
        if self._session:
            self._session.link.ended.set()
        elif self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def _live(self) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack:
                if isinstance(self._target, Program):
                    self._process = await stack.enter_async_context(running(self._target))
                await self._serve()
        except (LaunchError, OSError) as error:
            self._fail(str(error))
        except MasError as error:
            self._failure = error

    async def _serve(self) -> None:
        # Only now, so that the program starts up meanwhile, and ahead of the deadline, which is the server's own.
        await in_thread(lambda: import_extra("mcp", "mcp", f"The tool server '{self._server.id}'"))
        from mas_runtime.tools.mcp.session import ConnectError, connected
        from mas_runtime.tools.mcp.transports import HttpLink, Link, StdioLink

        link: Link
        if isinstance(self._target, Address):
            link = HttpLink(self._target, self._env, sse=self._server.transport == "sse")
        else:
            assert self._process
            link = StdioLink(self._process)
        try:
            async with asyncio.timeout(0 if self._stopping else self._server.timeout) as deadline:
                self._deadline = deadline
                async with connected(link) as self._session:
                    deadline.reschedule(None)
                    self._settled.set()
                    await link.ended.wait()
                    await self._let_calls_settle()
                    deadline.reschedule(asyncio.get_running_loop().time() + _CLOSING_S)
        except TimeoutError:
            remedy = "If it is only slow, give it a longer timeout in a ToolServerRegistry"
            self._fail(f"it did not answer in {self._server.timeout:g} s. {remedy}")
        except ConnectError as error:
            self._fail(str(error))
        finally:
            self._deadline = None
            link.ended.set()

    async def _let_calls_settle(self) -> None:
        """A server's last reply, or its refusal of a lost session, may still be on the way to the caller."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if self._stopping else 1):
                await self._idle.wait()

    def _fail(self, cause: str) -> None:
        if not self._stopping:
            message = self._with_stderr(f"the tool server '{self._server.id}' did not start: {cause.rstrip('.')}")
            self._failure = RunError(self._clean(message))
        self._settled.set()

    def _with_stderr(self, sentence: str) -> str:
        # Redacted before it is cut, or half of a secret could stay.
        stderr = self._clean(self._process.stderr.replace("\r", "\n")) if self._process else ""
        lines = [line for line in stderr[-_SHOWN_CHARACTERS:].splitlines() if line.strip()][-_SHOWN_LINES:]
        return f"{sentence}. Its last stderr:\n  " + "\n  ".join(lines) if lines else f"{sentence}."

    def _clean(self, text: str) -> str:
        return self._secrets.redact(_TERMINAL_CODES.sub("", text))


def _is_closed(error: Exception) -> bool:
    from mcp.shared.exceptions import ConnectionClosedError

    return isinstance(error, ConnectionClosedError)

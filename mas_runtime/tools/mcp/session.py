"""An MCP session on the official SDK. The SDK takes about a second to import, so import this module on use."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, cast

from mcp import Client, types
from mcp.client import NotificationFilter
from mcp.shared.exceptions import MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import ToolResult
from mas_runtime.core.version import __version__
from mas_runtime.tools.calling import REPORT_PROGRESS
from mas_runtime.tools.mcp.connection import wait_briefly
from mas_runtime.tools.mcp.elicitation import Elicitations
from mas_runtime.tools.mcp.listing import McpToolInfo, read_tool
from mas_runtime.tools.mcp.resources import call_resource_tool
from mas_runtime.tools.mcp.results import as_result
from mas_runtime.tools.mcp.transports import McpChannel, Transport

_ANY_RESULT: TypeAdapter[Any] = TypeAdapter(Json)
_CANCEL_S = 2.0
_SUBSCRIBE_S, _RESUBSCRIBE_S = 1.0, 10.0
_MAX_TOOLS = 10_000

# With no handler at all, Python prints the SDK's tracebacks on the user's terminal.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class HandshakeError(Exception):
    """No session could be opened. The message gives the cause, for the user."""


class McpSession:
    """The SDK's client for one server, and the tools that the server lists."""

    def __init__(self, channel: McpChannel, transport: Transport, mode: str) -> None:
        self.channel = channel
        self.tools: dict[str, McpToolInfo] = {}
        """The latest listing. A new listing is a new dictionary."""
        self.changed = asyncio.Event()
        """Set when the server says that its tools have changed, until they are listed again."""
        self._being_listed: dict[str, McpToolInfo] = {}
        elicitations = Elicitations()
        self._client = Client(
            transport,
            mode=mode,
            client_info=types.Implementation(name="mas-ctl", version=__version__),
            middleware=[elicitations.middleware, self._normalize_result, NotificationFilter(self._note_change)],
            elicitation_callback=elicitations.callback,
            elicitation_capabilities=types.ElicitationCapability(form=types.FormElicitationCapability()),
            # The tool has already run, and the model can still use a result that does not fit its schema.
            validate_tool_results=False,
        )

    @property
    def announces_changes(self) -> bool:
        tools = self._client.server_capabilities.tools
        return bool(tools and tools.list_changed)

    @property
    def has_resources(self) -> bool:
        return self._client.server_capabilities.resources is not None

    async def call(self, name: str, arguments: Json) -> ToolResult:
        # Looked up here, since the SDK reports progress from a task of its own.
        report_progress = REPORT_PROGRESS.get()

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report_progress()

        result = await self._client.call_tool(name, arguments, progress_callback=on_progress)
        # A call that pauses for the user ends with an empty result.
        return cast(ToolResult, result.structured_content or as_result({}))

    async def use_resources(self, name: str, arguments: Json) -> ToolResult:
        return await call_resource_tool(self._client, name, arguments)

    async def list_tools(self) -> None:
        self.changed.clear()
        self._being_listed = {}
        await self._read_pages()
        self.tools = dict(self._being_listed)

    def _note_change(self, message: Any) -> Any:
        if message.method == "notifications/tools/list_changed":
            self.changed.set()
        return message

    @contextlib.asynccontextmanager
    async def _subscribed(self) -> AsyncIterator[None]:
        """Since protocol 2026-07-28, a server announces changes only to a client that has subscribed to them."""
        if not (self.announces_changes and self._client.protocol_version in MODERN_PROTOCOL_VERSIONS):
            yield
            return
        answered = asyncio.Event()
        listener = asyncio.create_task(self._listen(answered))
        try:
            await wait_briefly(answered, _SUBSCRIBE_S)
            yield
        finally:
            listener.cancel()
            await asyncio.wait([listener])

    async def _listen(self, answered: asyncio.Event) -> None:
        """Subscribes again whenever the stream ends, as it does behind a proxy with an idle time-out."""
        while True:
            self.channel.begin_call()
            with contextlib.suppress(Exception):
                async with self._client.listen(tools_list_changed=True) as changes:
                    if answered.is_set():  # A change may have been missed.
                        self.changed.set()
                    answered.set()
                    async for _ in changes:
                        self.changed.set()
            answered.set()
            await asyncio.sleep(_RESUBSCRIBE_S)

    async def _read_pages(self) -> None:
        listed = self._being_listed
        cursor: str | None = None
        followed = set()
        while True:
            known = len(listed)
            try:
                page = await self._client.list_tools(cursor=cursor)
            except MCPError as error:
                # An empty cursor is legal, but some servers mean "no more" by it.
                if cursor == "" or (error.code == types.METHOD_NOT_FOUND and not listed):
                    return
                raise
            if len(listed) > _MAX_TOOLS:
                raise MCPError(types.INTERNAL_ERROR, f"it lists more than the limit of {_MAX_TOOLS:,} tools")
            cursor = page.next_cursor
            if cursor is None or (cursor in followed and len(listed) == known):
                return
            followed.add(cursor)

    async def _normalize_result(self, message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
        """Cleans up results before the SDK validates them, since it rejects a whole result for one odd entry."""
        if message.method == "tools/list":
            page = await call_next(message)
            tools = [tool for tool in map(read_tool, page.get("tools") or ()) if tool]
            for tool in tools:
                self._being_listed.setdefault(tool.name, tool)
            return page | {"tools": [{"name": tool.name, "inputSchema": tool.parameters} for tool in tools]}
        if message.method != "tools/call":
            return await call_next(message)
        listed = self.tools.get(message.params["name"])
        if listed and listed.needs_task:
            result = await self._finish_task(
                await call_next(dataclasses.replace(message, params={**message.params, "task": {}}))
            )
        else:
            result = await call_next(message)
        if result.get("resultType") == "input_required":
            return result
        return {"resultType": "complete", "content": [], "structuredContent": as_result(result)}

    async def _finish_task(self, started: Json) -> Json:
        """Waits for the result of a tool that must run as a task (protocol 2025-11-25). The SDK cannot do this."""
        if "task" not in started:
            return started

        async def ask(method: str) -> Json:
            request = types.Request[Json, str](method=method, params={"taskId": started["task"]["taskId"]})
            return dict(await self._client.session.send_request(request, _ANY_RESULT))

        try:
            return await ask("tasks/result")
        except asyncio.CancelledError:
            with contextlib.suppress(MCPError, TimeoutError, RuntimeError):
                await asyncio.wait_for(ask("tasks/cancel"), _CANCEL_S)
            raise


@contextlib.asynccontextmanager
async def connected(channel: McpChannel) -> AsyncIterator[McpSession]:
    """Opens a session on the first transport that works, and lists its tools. Raises HandshakeError."""
    failures: list[BaseException] = []
    first_cause = ""
    for transport, mode in channel.attempts(failures):
        session, listed = McpSession(channel, transport, mode), False
        try:
            async with session._client, session._subscribed():
                await session.list_tools()
                listed = True
                yield session
            return
        except Exception as error:
            failures.append(_innermost(error))
            if isinstance(failures[-1], SetupError):
                raise failures[-1] from None
            first_cause = first_cause or channel.explain(failures[-1])
            if listed:
                break
    raise HandshakeError(first_cause) from failures[0]


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error

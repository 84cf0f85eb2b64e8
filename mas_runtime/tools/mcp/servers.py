"""Keeps the connections to MCP servers, and selects each agent's tools from them."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mas_runtime.compiler.lock import Lock
from mas_runtime.compiler.locked_tools import check_listing
from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import suggest
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.tool_names import names_for_model
from mas_runtime.core.tools import (
    MAX_OFFERED_TOOLS,
    Tool,
    ToolContext,
    ToolResult,
    ToolSpec,
    any_name_matches,
    user_input,
)
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.tool_sources import ServerTools, ToolOptions, ToolServer
from mas_runtime.tools.mcp.connection import McpConnection, SessionLostError
from mas_runtime.tools.mcp.elicitation import PausableCalls
from mas_runtime.tools.mcp.listing import McpToolInfo, as_locked
from mas_runtime.tools.mcp.resources import resource_tools
from mas_runtime.tools.mcp.settings import resolve

if TYPE_CHECKING:
    from mas_runtime.tools.mcp.session import McpSession


class _Listing(NamedTuple):
    listed: dict[str, McpToolInfo]
    """As the server gave it."""
    offered: dict[str, McpToolInfo]
    """What agents choose from."""
    number: int


class ToolServers:
    """The MCP servers that all agents and turns share. Each starts when first needed, and restarts if it dies."""

    def __init__(
        self,
        plan: Plan,
        env: Mapping[str, str],
        secrets: Secrets,
        warn: Callable[[str], None],
        lock: Lock | None = None,
    ) -> None:
        self._plan, self._env, self._secrets, self._report, self._lock = plan, env, secrets, warn, lock
        self._current: dict[str, McpConnection] = {}
        self._alive: set[McpConnection] = set()
        self._listings: dict[str, _Listing] = {}
        self._warned: set[str] = set()
        self._pausable = PausableCalls()
        self._closed = False

    async def tools(
        self, wanted: Sequence[ServerTools], taken: Collection[str], before: Mapping[str, str] | None = None
    ) -> list[tuple[Tool, ToolOptions]]:
        """The tools that one agent selects, named so as not to clash with the names in `taken`.

        Raises RunError for a server that does not start, and SetupError for a tool that its server does not have.
        After a `refresh`, `before` has the name given to each `mcp:SERVER/TOOL` so far, and a tool may have gone.
        """
        if before is None:
            self._closed = False
            connections = [(each.server, self._connection(each.server)) for each in wanted]
            await asyncio.gather(*(self._update_listing(*each) for each in connections))
        chosen: dict[tuple[str, str], tuple[McpToolInfo, list[ServerTools]]] = {}
        for entry in wanted:
            offered = self._listings[_key(entry.server)].offered
            for name in self._selected(entry, offered, must_exist=before is None):
                chosen.setdefault((entry.server.id, name), (offered[name], []))[1].append(entry)
        # A new tool never takes a name that has been in use, or an approval for one tool could run another.
        used = before or {}
        names = {each: used[_full_name(*each)] for each in chosen if _full_name(*each) in used}
        new = [each for each in chosen if each not in names]
        names |= zip(new, names_for_model(new, [*taken, *used.values()]), strict=True)
        tools = [self._tool(names[each], *found) for each, found in chosen.items()]
        if (count := sum(not options.hidden for _, options in tools)) > MAX_OFFERED_TOOLS:
            self._warn(
                f"the tool servers put {count} tools in the prompt, and some providers refuse more than "
                f"{MAX_OFFERED_TOOLS}. List the servers under tool_registry, or name single tools as mcp:SERVER/TOOL."
            )
        return tools

    async def listing(self, server: ToolServer) -> dict[str, Json]:
        """Starts a server, and returns all its tools as mas.lock holds them."""
        return as_locked((await self._update_listing(server, self._connection(server))).listed)

    async def refresh(self, wanted: Sequence[ServerTools]) -> list[int]:
        """Takes in the changes that running servers have announced, and returns the `version`. It starts no server."""
        for key, server in {_key(each.server): each.server for each in wanted}.items():
            if self._current[key].usable:
                with contextlib.suppress(RunError):  # It was starting again. The call that started it reports that.
                    await self._update_listing(server, self._current[key])
        return self.version(wanted)

    def version(self, wanted: Sequence[ServerTools]) -> list[int]:
        """Changes whenever one of these servers has a new listing."""
        return [self._listings[_key(each.server)].number for each in wanted]

    async def wait_for_changes(self) -> None:
        for connection in list(self._current.values()):
            await connection.wait_for_changes()

    async def aclose(self) -> None:
        self._closed = True
        for connection in self._alive:
            connection.stop()
        if self._alive:
            await asyncio.wait([connection.task for connection in self._alive])

    async def _update_listing(self, server: ToolServer, connection: McpConnection) -> _Listing:
        """The server's current listing, once `_accept` has passed it. Every call of a tool comes through here."""
        session = await connection.started()
        try:
            await connection.relist_if_changed()
        except RunError as error:
            self._warn(f"{error} Agents keep the tools that they had.")
        earlier = self._listings.get(key := _key(server))
        if earlier is None or earlier.listed is not session.tools:
            offered = self._accept(server, session)
            self._listings[key] = _Listing(session.tools, offered, earlier.number + 1 if earlier else 0)
        return self._listings[key]

    def _accept(self, server: ToolServer, session: McpSession) -> dict[str, McpToolInfo]:
        """The tools to choose from. Every listing comes through here: at the start, after a restart, after a change.

        If this raises SetupError, the listing is not taken, and none of the server's tools can be called.
        """
        if self._lock:
            check_listing(self._lock, self._plan, self._secrets, server, as_locked(session.tools))
        if server.resources and session.has_resources:
            return resource_tools(server.id) | session.tools
        if server.resources:
            self._warn(f"the tool server '{server.id}' has no resources, so `resources: true` has no effect.")
        elif session.has_resources and not session.tools:
            self._warn(f"the tool server '{server.id}' has only resources. To read them, set `resources: true`.")
        return session.tools

    async def _call(self, server: ToolServer, tool: McpToolInfo, arguments: Json) -> ToolResult:
        async def attempt() -> ToolResult:
            connection = self._connection(server)
            listing = await self._update_listing(server, connection)
            if tool.name not in listing.offered or listing.offered[tool.name].read_only != tool.read_only:
                raise RunError(f"{tool.name} was not run: its server has removed or changed it.")
            return await connection.call(tool.name, arguments, on_resources=tool.name not in listing.listed)

        try:
            try:
                return await attempt()
            except SessionLostError:
                return await attempt()
        except RunError as error:
            return {"status": "error", "content": f"Error: {error}"}

    def _connection(self, server: ToolServer) -> McpConnection:
        if self._closed:
            raise RunError(f"the tool server '{server.id}' has been stopped.")
        key = _key(server)
        before = self._current.get(key)
        if before and before.usable:
            return before
        if before and before.lost_state:
            self._warn(
                f"the tool server '{server.id}' has ended, and is started again. What it held in memory is lost."
            )
        target = resolve(server, self._plan, self._env, self._warn)
        connection = self._current[key] = McpConnection(server, target, self._env, self._secrets)
        self._alive.add(connection)
        connection.task.add_done_callback(lambda _: self._alive.discard(connection))
        return connection

    def _selected(self, entry: ServerTools, offered: Collection[str], *, must_exist: bool) -> list[str]:
        server = entry.server
        allowed = list(offered)
        if server.tools is not None:
            declared = {name for each in server.tools for name in _matching(offered, each)}
            allowed = [name for name in offered if name in declared]
        found = _matching(allowed, entry.select)
        if must_exist and not _is_glob(entry.select) and not found:
            raise SetupError(self._manifest_location(entry) + _no_such_tool(server, entry.select, offered))
        missing = [name for name in _matching(server.tools or (), entry.select) if not _matching(offered, name)]
        for name in missing or ([] if found else [entry.select]):
            self._warn(_no_such_tool(server, name, offered))
        return found

    def _manifest_location(self, entry: ServerTools) -> str:
        ending = f"/tool/mcp:{entry.server.id}/{entry.select}"
        return next((f"{place}: " for key, place in self._plan.origins.items() if key.endswith(ending)), "")

    def _tool(self, name: str, listed: McpToolInfo, entries: list[ServerTools]) -> tuple[Tool, ToolOptions]:
        server, options = entries[0].server, _merged_options(entries)
        spec: ToolSpec = {
            "name": name,
            "description": listed.description,
            "parameters": listed.parameters,
            # `idempotentHint` does not make a tool a read: reads run in parallel, and the order of writes matters.
            "effect": options.effect or ("read" if listed.read_only else "write"),
            "timeout": options.timeout or server.timeout,
            "aliases": [listed.name, f"mcp:{server.id}", _full_name(server.id, listed.name)],
        }
        if options.hidden:
            spec["hidden"] = True
        return _McpTool(spec, self, server, listed), options

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._report(self._secrets.redact(message))


@dataclasses.dataclass(frozen=True)
class _McpTool:
    spec: ToolSpec
    servers: ToolServers
    server: ToolServer
    listed: McpToolInfo

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        return await self.servers._pausable.run(
            self.server.id, user_input(context), lambda: self.servers._call(self.server, self.listed, arguments)
        )


def _key(server: ToolServer) -> str:
    """Members of a team have their own infra, so one id may stand for two servers."""
    return repr(server)


def _full_name(server: str, tool: str) -> str:
    return f"mcp:{server}/{tool}"


def _is_glob(select: str) -> bool:
    return any(sign in select for sign in "*?[")


def _matching(names: Collection[str], select: str) -> list[str]:
    """The names that a selector matches. An exact match wins, since a server may have both `a-b` and `a_b`."""
    if select in names and select != "*":
        return [select]
    return [name for name in names if any_name_matches([name], [select])]


def _no_such_tool(server: ToolServer, select: str, offered: Collection[str]) -> str:
    if select == "*":
        return f"the tool server '{server.id}' offers no tools that agents may use."
    remedy = suggest(select, ("".join(filter(str.isprintable, name)) for name in offered), label="It has")
    return f"the tool server '{server.id}' has no tool '{select}'. {remedy}".rstrip()


def _merged_options(entries: list[ServerTools]) -> ToolOptions:
    """Merges the options of the entries that select one tool. For each option, the most specific entry wins.

    The tool is hidden from the prompt only if every entry hides it.
    """
    options = ToolOptions()
    for entry in sorted(entries, key=lambda each: (each.select != "*", not _is_glob(each.select))):
        given = {key: value for key, value in dataclasses.asdict(entry.options).items() if value is not None}
        options = dataclasses.replace(options, **given)
    return dataclasses.replace(options, hidden=all(entry.options.hidden for entry in entries))

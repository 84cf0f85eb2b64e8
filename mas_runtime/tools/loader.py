"""Opens the tool sources of a Plan, giving tools that can be called."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from mas_runtime.compiler.lock import lock_of
from mas_runtime.compiler.variables import Variables
from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.problems import display_path
from mas_runtime.core.tools import Tool, ToolSpec, is_from_mcp, normalize_name
from mas_runtime.kernel.delegation import team_tools
from mas_runtime.kernel.toolset import Toolset
from mas_runtime.spec.earlier_releases import in_first_form
from mas_runtime.spec.endpoint import expand
from mas_runtime.spec.file_tools import FileTools, ShellTool
from mas_runtime.spec.openapi_tools import ApiOperation
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.spec.sql_tools import SqlTools
from mas_runtime.spec.tool_sources import OFFERED_AS, PythonTool, ServerTools, ToolOptions, ToolSource
from mas_runtime.tools.mas_lab import MasLabProvider, is_mas_lab_class
from mas_runtime.tools.python import FunctionTool
from mas_runtime.user_code.loader import has_changed, load_code

if TYPE_CHECKING:
    from mas_runtime.memory import AgentMemory
    from mas_runtime.tools.mcp import ToolServers
    from mas_runtime.tools.openapi import ApiClient


_T = TypeVar("_T")
SKILL_TOOLS = ("activate_skill", "read_skill_file")


def output_limit(agent: AgentPlan, tool: str) -> int:
    """The most words of a tool's output that the model sees. The skill tools apply their own limit."""
    return sys.maxsize if agent.skills and tool in SKILL_TOOLS else agent.max_tool_output_words


class ToolLoader:
    """Opens tools, and closes their connections in `aclose`. Each kind's module is imported only when it is needed."""

    def __init__(self, plan: Plan, variables: Variables, warn: Callable[[str], None]) -> None:
        self._plan, self._warn = plan, warn
        self._env, self._secrets = variables.env, variables.secrets
        self._servers: ToolServers | None = None
        self._apis: dict[tuple[str, str], ApiClient] = {}
        self._listings: dict[str, object] = {}
        """By agent, the version of the servers' listings from which its tools were chosen."""
        self._mcp_names: dict[str, dict[str, str]] = {}
        """By agent, the name that each `mcp:SERVER/TOOL` has been given, even if it has been removed since."""
        self._converters: dict[str, dict[str, Callable[[Json], Json]]] = {key: {} for key in plan.agents}
        self._closing = contextlib.AsyncExitStack()
        self._preparations: list[Callable[[], object]] = []
        """What `own_tools` leaves for `open`, since a replay needs no sandbox, database, key or index."""

    async def open(self, key: str, live: dict[str, Any], memory: AgentMemory | None) -> list[Tool]:
        """Opens every tool of an agent, in the order that the model is offered them. Starts its MCP servers."""
        tools = self.own_tools(key, live)
        preparations, self._preparations = self._preparations, []
        for prepare in preparations:
            if inspect.isawaitable(preparing := prepare()):
                await preparing
        if memory:
            from mas_runtime.memory.tools import memory_tools

            tools += memory_tools(memory)
        tools += await self.server_tools(key, tools)  # Last, as they must avoid the names that are taken.
        return tools + self.discovery(key, [tool.spec for tool in tools])

    async def reopen(self, key: str, tools: list[Tool]) -> list[Tool] | None:
        """The agent's `tools` with those that its MCP servers list now, or None if no listing has changed."""
        if key not in self._listings or self._servers is None:
            return None
        wanted = [each for each in self._plan.agents[key].tools if isinstance(each, ServerTools)]
        if await self._servers.refresh(wanted) == self._listings[key]:
            return None
        if any(tool.spec.get("hidden") for tool in tools):
            tools = [tool for tool in tools if tool.spec["name"] != "discover_tools"]
        others = [tool for tool in tools if not is_from_mcp(tool.spec)]
        tools = others + await self.server_tools(key, others, self._mcp_names[key])
        return tools + self.discovery(key, [tool.spec for tool in tools])

    async def wait_for_changes(self) -> None:
        if self._servers:
            await self._servers.wait_for_changes()

    def own_tools(self, key: str, live: dict[str, Any]) -> list[Tool]:
        """Opens the tools that need no MCP server and no memory store.

        `live` holds those passed as objects, by name.
        """
        agent = self._plan.agents[key]
        providers: dict[str, MasLabProvider] = {}
        declared = [each for each in agent.tools if isinstance(each, PythonTool)]
        tools = [tool for each in declared if (tool := self._python_tool(key, each, live, providers))]
        for name in sorted(name for each in providers.values() for name in each.unused):
            self._warn(f"a tool class of {agent.name} also offers '{name}'. To use it, list the class under that name.")
        # Files and commands come first, then the database, then the APIs. Recorded requests hold this order.
        for kinds in (FileTools | ShellTool, SqlTools, ApiOperation):
            for source in (each for each in agent.tools if isinstance(each, kinds)):
                opened, identity = self._builtin_tools(key, source)
                tools += [self._cached(tool, source.options, identity) for tool in opened]
        if agent.skills:
            from mas_runtime.tools.skills import skill_tools

            tools += skill_tools(self._plan, key)
        if agent.knowledge:
            from mas_runtime.knowledge.search import Knowledge
            from mas_runtime.knowledge.tool import SearchKnowledge

            knowledge = self._closed_later(Knowledge(self._plan, key, self._env, self._secrets, self._warn))
            self._preparations.append(knowledge.update_at_start)
            tools.append(SearchKnowledge(knowledge))
        if agent.remote:
            from mas_runtime.tools.a2a import remote_tool

            tools.append(self._closed_later(remote_tool(agent, self._env)))
        return tools

    async def server_tools(self, key: str, others: Sequence[Tool], before: dict[str, str] | None = None) -> list[Tool]:
        """Connects to the agent's MCP servers, and returns their tools under names that `others` do not use.

        After a change to a listing, `before` has the names that the agent's MCP tools have had.
        """
        agent = self._plan.agents[key]
        wanted = [each for each in agent.tools if isinstance(each, ServerTools)]
        if not wanted:
            return []
        if self._servers is None:
            from mas_runtime.tools.mcp import ToolServers

            lock = lock_of(self._plan)
            self._servers = self._closed_later(ToolServers(self._plan, self._env, self._secrets, self._warn, lock))
        taken = [spec["name"] for spec in (*(each.spec for each in others), *team_tools(agent))]
        taken += ["discover_tools"] if any(each.options.hidden for each in agent.tools) else []
        servers = [in_first_form(each.server) for each in wanted]
        offered = await self._servers.tools(wanted, taken, before)
        self._listings[key] = self._servers.version(wanted)
        self._mcp_names[key] = (before or {}) | {tool.spec["aliases"][-1]: tool.spec["name"] for tool, _ in offered}
        return [self._cached(tool, options, [self._plan.root, servers, tool.spec]) for tool, options in offered]

    def discovery(self, key: str, specs: Sequence[ToolSpec]) -> list[Tool]:
        """The `discover_tools` tool, if any of these tools is hidden."""
        hidden = [spec for spec in specs if spec.get("hidden")]
        if not hidden:
            return []
        from mas_runtime.tools.discovery import discovery_tool

        return [self._closed_later(discovery_tool(hidden, self._plan, key, self._env, self._warn))]

    def toolset(self, key: str, specs: Sequence[ToolSpec]) -> Toolset:
        """The agent's Toolset, with the team tools added. Raises SetupError if two tools have the same name."""
        everything = [*specs, *team_tools(self._plan.agents[key])]
        seen: set[str] = set()
        for spec in everything:
            if spec["name"] in seen:
                raise SetupError(
                    f"{self._plan.origin(key, 'tool', spec['name'])}: the runtime has a tool named "
                    f"'{spec['name']}' for this agent, too. Rename yours."
                )
            seen.add(spec["name"])
        return Toolset(everything, self._converters[key])

    async def aclose(self) -> None:
        self._servers, self._apis = None, {}
        await self._closing.aclose()

    def _python_tool(
        self, key: str, declared: PythonTool, live: dict[str, Any], providers: dict[str, MasLabProvider]
    ) -> Tool | None:
        plan = self._plan
        place = plan.origin(key, "tool", declared.name)
        if declared.code.file or declared.code.module:
            target = load_code(plan, declared.code)
        elif (target := live.get(normalize_name(declared.name))) is None:
            raise SetupError(f"the tool '{declared.name}' came from Agent.load(tools=...). Pass it there again.")
        if has_changed(plan, declared.code):
            self._warn(f"{display_path(plan.path(declared.code.file))} has changed since this turn began.")
        try:
            tool = (
                _mas_lab_tool(declared, target, providers)
                if is_mas_lab_class(target)
                else FunctionTool(declared, target)
            )
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise SetupError(f"{place}: '{declared.name}' cannot be a tool: {cause}. See docs/tools.md.") from error
        if tool is None:
            return None
        if tool.hides_parameters:
            self._warn(
                f"{place}: the model is told of no parameters of '{declared.name}', which takes any and names none. "
                "If a decorator hides them, put @functools.wraps on its wrapper."
            )
        self._converters[key][declared.name] = tool.as_received
        return self._cached(tool, declared.options, [plan.root, in_first_form(declared)])

    def _builtin_tools(self, key: str, source: ToolSource) -> tuple[Sequence[Tool], object]:
        """An entry's tools, and what their cached results depend on."""
        plan, env = self._plan, self._env
        if isinstance(source, FileTools | ShellTool) and source.write:
            from mas_runtime.tools.protected_paths import real_path, warn_of_imports

            warn_of_imports(plan, real_path(plan, source.root), plan.origin(key, source.origin), self._warn)
        if isinstance(source, FileTools):
            from mas_runtime.tools.files import file_tools

            return file_tools(plan, key, source), [plan.root, in_first_form(source)]
        if isinstance(source, ShellTool):
            from mas_runtime.tools.shell.tool import Shell

            shell = Shell(plan, key, source, env)
            self._preparations.append(functools.partial(shell.check, self._warn))
            return [shell], [plan.root, in_first_form(source)]
        if isinstance(source, SqlTools):
            from mas_runtime.tools.sql import SqlClient

            database = SqlClient(source, plan, key, env, self._secrets)
            self._preparations.append(database.prepare)
            return database.tools(), [plan.root, expand(source.database, env), source.max_rows]
        from mas_runtime.tools.openapi import ApiClient

        assert isinstance(source, ApiOperation)
        api = source.api
        if (key, api.id) not in self._apis:
            self._apis[key, api.id] = self._closed_later(ApiClient(api, plan, env, self._secrets, self._warn))
            self._preparations.append(self._apis[key, api.id].prepare)
        # Another key may be another account, which must not be served this one's cached results.
        account = [expand(each, env) for each in (api.url, *api.headers.values())]
        return [self._apis[key, api.id].tool(source)], [account, source.identity()]

    def _cached(self, tool: Tool, options: ToolOptions, identity: object) -> Tool:
        if not options.cache_ttl:
            return tool
        from mas_runtime.tools.cache import cached

        return self._closed_later(cached(tool, options, digest(identity), self._env, self._secrets, self._warn))

    def _closed_later(self, resource: _T) -> _T:
        if close := getattr(resource, "aclose", None):
            self._closing.push_async_callback(close)
        return resource


def _mas_lab_tool(declared: PythonTool, target: Any, providers: dict[str, MasLabProvider]) -> FunctionTool | None:
    """Makes one object for all of an agent's entries that have the same class and params."""
    params = {name: value for name, value in declared.params.items() if name != OFFERED_AS}
    if (identity := digest([id(target), params])) not in providers:
        providers[identity] = MasLabProvider(target, params)
    return providers[identity].tool(declared)

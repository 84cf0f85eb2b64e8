"""The models, tools, stores and code that a Plan needs, opened once and shared by every turn."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from mas_runtime.compiler.governance import misspelt_rule, tools_named_in
from mas_runtime.compiler.lock import lock_of
from mas_runtime.compiler.lock_check import check_code
from mas_runtime.compiler.tool_inventory import tools_of
from mas_runtime.compiler.variables import Variables
from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.models import Model
from mas_runtime.core.secrets import SECRETS_IN_USE
from mas_runtime.core.tools import Tool, is_from_mcp
from mas_runtime.engines.controls import Control
from mas_runtime.engines.metering import Meter
from mas_runtime.kernel.toolset import Toolset, names_in_rules
from mas_runtime.kernel.turn import LoadedPlan, PatternFunction
from mas_runtime.llm.prices import price_of
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.rules import Controls
from mas_runtime.tools.context_providers import LoadedContextProvider
from mas_runtime.tools.loader import ToolLoader
from mas_runtime.user_code.loader import load_code

if TYPE_CHECKING:
    from mas_runtime.memory import AgentMemory


class Resources:
    """Opens each resource on first use. It belongs to the event loop that first uses it."""

    def __init__(self, plan: Plan, variables: Variables, warn: Callable[[str], None], live: dict[str, Any]) -> None:
        self.plan, self.variables, self.live_tools = plan, variables, live
        self.warn: Callable[[str], None] = lambda message: warn(variables.secrets.redact(message))
        SECRETS_IN_USE.add(variables.secrets)
        self.tools: dict[str, dict[str, Tool]] = {}
        self.providers: dict[str, list[LoadedContextProvider]] = {}
        self.memories: dict[str, AgentMemory] = {}
        self.models_failed_at: dict[Hashable, float] = {}
        self.meter = Meter(plan, variables, self.warn)
        self._tool_loader = ToolLoader(plan, variables, self.warn)
        self._models: dict[str, Model] = {}
        self._program: LoadedPlan | None = None
        self._opening, self._opening_memory = asyncio.Lock(), asyncio.Lock()
        own = {key: Control(agent.controls) for key, agent in plan.agents.items() if agent.controls != Controls()}
        self.controls = {key: [own[each] for each in own if within(key, each)] for key in plan.agents}

    async def program(self) -> LoadedPlan:
        """The loaded Plan. The first call imports its code and starts its tool servers."""
        async with self._opening:
            if self._program is None:
                check_prices(self.plan, self.variables.env)
                if lock := lock_of(self.plan):
                    check_code(lock, self.plan)
                patterns = load_patterns(self.plan)
                # Servers start in parallel. All are awaited even if one fails, so that none starts after `aclose`.
                loaded = await asyncio.gather(*map(self._load_tools, self.plan.agents), return_exceptions=True)
                toolsets = {}
                for key, toolset in zip(self.plan.agents, loaded, strict=True):
                    if isinstance(toolset, BaseException):
                        raise toolset
                    toolsets[key] = toolset
                self._program = LoadedPlan(self.plan, patterns, toolsets)
                self._warn_of_misspelt_rules(toolsets)
            return self._program

    async def program_for(self, plan: Plan) -> LoadedPlan:
        """Loads a variant of the Plan (see `Runtime.with_plan`): its own patterns, with the same tools."""
        base = self._program or await self.program()  # A burst of turns must not queue for the lock twice.
        return base if plan is self.plan else LoadedPlan(plan, load_patterns(plan), base.toolsets)

    async def current_tools(self, key: str) -> dict[str, Tool]:
        """The agent's tools by name, with those that its MCP servers list now."""
        if (tools := await self._tool_loader.reopen(key, list(self.tools[key].values()))) is not None:
            self.tools[key] = {tool.spec["name"]: tool for tool in tools}
        return self.tools[key]

    async def changed_mcp_tools(self, key: str, known: str) -> Json:
        """The outcome of a `list_tools` effect."""
        await self._tool_loader.wait_for_changes()
        specs = [tool.spec for tool in (await self.current_tools(key)).values()]
        listed = [spec for spec in specs if is_from_mcp(spec)]
        if digest(listed) == known:
            return {}
        searchable = any(spec.get("hidden") for spec in listed)
        return {"tools": listed + [spec for spec in specs if searchable and spec["name"] == "discover_tools"]}

    def model(self, key: str) -> Model:
        """The agent's model client. Agents with the same endpoint share one."""
        if key not in self._models:
            from mas_runtime.llm.factory import open_model

            endpoint = self.plan.agents[key].endpoint
            shared = (model for other, model in self._models.items() if self.plan.agents[other].endpoint == endpoint)
            self._models[key] = next(shared, None) or open_model(endpoint, self.variables.env)
        return self._models[key]

    async def memory(self, key: str) -> AgentMemory:
        async with self._opening_memory:
            if key not in self.memories:
                from mas_runtime.memory import open_memory

                env, secrets, _ = self.variables
                self.memories[key] = await open_memory(self.plan, key, env, secrets, self.warn)
            return self.memories[key]

    def share_memories_of(self, other: Resources) -> list[str]:
        """Uses `other`'s in-process memories, where their settings are the same. Returns those agents' keys."""
        shared = []
        for key, memory in other.memories.items():
            ours, theirs = self.plan.agents.get(key), other.plan.agents[key]
            alike = ours and (ours.memory, ours.embedder) == (theirs.memory, theirs.embedder)
            if alike and theirs.memory and theirs.memory.type == "semantic":
                self.memories[key] = memory
                shared.append(key)
        return shared

    async def aclose(self) -> None:
        await self.meter.catch_up()
        models = {id(each): each for each in self._models.values()}
        opened: list[ToolLoader | Model | AgentMemory] = [self._tool_loader, *models.values(), *self.memories.values()]
        self._models, self.memories, self._program = {}, {}, None
        for outcome in await asyncio.gather(*(each.aclose() for each in opened), return_exceptions=True):
            if isinstance(outcome, Exception):
                self.warn(f"could not close everything: {type(outcome).__name__}: {outcome}")

    def _warn_of_misspelt_rules(self, toolsets: dict[str, Toolset]) -> None:
        """Checks the tool names in rules that the compiler could not, because only a running server lists them."""
        for owner, agent in self.plan.agents.items():
            bound = [key for key in toolsets if within(key, owner)]
            if any(tool.unlisted for key in bound for tool in tools_of(key, self.plan.agents[key])):
                tools = [name for key in bound for spec in toolsets[key].specs for name in names_in_rules(spec)]
                for name in tools_named_in(agent.governance):
                    if problem := misspelt_rule(name, tools):
                        self.warn(f"{self.plan.origin(owner, 'governance')}: {problem[0]}. {problem[1]}")

    async def _load_tools(self, key: str) -> Toolset:
        agent = self.plan.agents[key]
        self.providers[key] = [
            LoadedContextProvider(self.plan, key, each, self.live_tools) for each in agent.context_providers
        ]
        memory = await self.memory(key) if agent.memory else None
        tools = await self._tool_loader.open(key, self.live_tools, memory)
        self.tools[key] = {tool.spec["name"]: tool for tool in tools}
        return self._tool_loader.toolset(key, [tool.spec for tool in tools])


def within(key: str, other: str) -> bool:
    """Whether the agent is `other`, or a member of it."""
    return key == other or key.startswith(other + "/")


def load_patterns(plan: Plan) -> dict[str, PatternFunction]:
    """Imports each agent's pattern, and checks that it accepts its params."""
    patterns = {}
    for key, agent in plan.agents.items():
        patterns[key] = function = load_code(plan, agent.pattern.code)
        try:
            if not inspect.iscoroutinefunction(function):
                raise TypeError("it is not an async function")
            inspect.signature(function).bind(None, "", **agent.pattern.params)
        except TypeError as error:
            raise SetupError(
                f"{plan.origin(key, 'pattern')}: cannot run the pattern '{agent.pattern.name}': {error}. "
                "A pattern is `async def NAME(ctx, task, ...)`, with a parameter for each of its params."
            ) from None
    return patterns


def check_prices(plan: Plan, env: Mapping[str, str]) -> None:
    """Raises SetupError if a cost budget covers a model that has no known price."""
    for owner in (key for key, agent in plan.agents.items() if agent.budget.limits_cost):
        setting = "per_user" if plan.agents[owner].budget.max_cost_usd is None else "max_cost_usd"
        for agent in (plan.agents[key] for key in sorted(plan.reached_from(owner)) if not plan.agents[key].is_team):
            for model in agent.model_names:
                if price_of(agent.endpoint, model, env) is None:
                    name = agent.endpoint.wire_name(model)
                    raise SetupError(
                        f"{plan.origin(owner, 'budget', setting)}: {setting} cannot be kept, since the model "
                        f"'{name}' has no known price. Give it one in an LLMProxy file, in US dollars for a million "
                        f"tokens: spec.models.prices: {{{name}: {{input: 0.15, output: 0.60}}}}"
                    )

"""What the runs of a benchmark share, and what they must not."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.models import Model
from mas_runtime.evals.items import Item
from mas_runtime.llm.factory import open_model
from mas_runtime.runtime.resources import Resources
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.spec.endpoint import Endpoint
from mas_runtime.spec.plan import Plan

if TYPE_CHECKING:
    from mas_runtime.memory import AgentMemory

ModelPool = list[tuple[tuple[Endpoint, dict[str, str]], Model]]


class ScenarioResources(Resources):
    """Scenarios on one endpoint share its client, so that the embedded model is loaded once.

    A store that lasts is opened without its seeds, which would stay there for every other scenario to recall.
    """

    def __init__(self, plan: Plan, warn: Callable[[str], None], pool: ModelPool) -> None:
        super().__init__(plan, variables_for(plan), warn, {})
        self._pool = pool
        unseeded = {
            key: replace(agent, memory=replace(agent.memory, seeds=()))
            for key, agent in plan.agents.items()
            if agent.memory and agent.memory.type != "semantic"
        }
        self._stores = Resources(replace(plan, agents=plan.agents | unseeded), self.variables, warn, {})

    def model(self, key: str) -> Model:
        wanted = self.plan.agents[key].endpoint, self.variables.env
        if all(held != wanted for held, _ in self._pool):
            self._pool.append((wanted, open_model(*wanted)))
        return next(model for held, model in self._pool if held == wanted)

    async def memory(self, key: str) -> AgentMemory:
        memory = self.memories[key] = await self._stores.memory(key)
        memory.settings = self.plan.agents[key].memory or memory.settings
        return memory


@contextlib.asynccontextmanager
async def own_user(runtime: Runtime, item: Item) -> AsyncIterator[str | None]:
    """A run is a user of its own, so that none recalls another's answer. What it stores is removed afterwards."""
    plan = runtime.plan
    kinds = {key: agent.memory.type for key, agent in plan.agents.items() if agent.memory}
    user = f"benchmark-{os.urandom(8).hex()}" if kinds else None
    reachable = [key for key, kind in kinds.items() if plan.engine == "local" or kind != "semantic"]
    memories = [await runtime.resources.memory(key) for key in reachable]
    try:
        for memory in memories:
            await _lend_seeds(memory, user)
            for seed in item.memory_seeds:
                await memory.save(**seed, user=user)
        yield user
    finally:
        for memory in memories:
            await memory.forget(await memory.records(user))


async def _lend_seeds(memory: AgentMemory, user: str | None) -> None:
    lacking = []
    for seed in (each for each in memory.seeds() if each.shared and memory.settings.type != "semantic"):
        stored = await memory.get(seed.doc_id, user=user)
        if stored is None or stored.content != seed.content:
            lacking.append(replace(seed, user=user, shared=False))
    await memory.save_all(lacking)

"""Lets a benchmark's runs share model clients, while keeping their long-term memories apart."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.models import Model
from mas_runtime.engines.resources import Resources
from mas_runtime.evals.items import DatasetItem
from mas_runtime.llm.factory import open_model
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.spec.endpoint import Endpoint
from mas_runtime.spec.plan import Plan

if TYPE_CHECKING:
    from mas_runtime.memory import AgentMemory

ModelPool = list[tuple[tuple[Endpoint, dict[str, str]], Model]]


class ScenarioResources(Resources):
    """A scenario's resources. Scenarios on one endpoint share a client, so the embedded model is loaded once.

    A persistent memory store is opened without its seeds, which would stay in it for other scenarios to recall.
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
        if all(opened_for != wanted for opened_for, _ in self._pool):
            self._pool.append((wanted, open_model(*wanted)))
        return next(model for opened_for, model in self._pool if opened_for == wanted)

    async def memory(self, key: str) -> AgentMemory:
        memory = self.memories[key] = await self._stores.memory(key)
        memory.settings = self.plan.agents[key].memory or memory.settings
        return memory


@contextlib.asynccontextmanager
async def temporary_user(runtime: Runtime, item: DatasetItem) -> AsyncIterator[str | None]:
    """Gives a run a temporary user, so that it cannot recall another run's answer, and deletes its memories after."""
    plan = runtime.plan
    kinds = {key: agent.memory.type for key, agent in plan.agents.items() if agent.memory}
    user = f"benchmark-{os.urandom(8).hex()}" if kinds else None
    reachable = [key for key, kind in kinds.items() if plan.engine == "local" or kind != "semantic"]
    memories = [await runtime.resources.memory(key) for key in reachable]
    try:
        for memory in memories:
            await _copy_seeds_to_user(memory, user)
            for seed in item.memory_seeds:
                await memory.save(**seed, user=user)
        yield user
    finally:
        for memory in memories:
            await memory.forget(await memory.records(user))


async def _copy_seeds_to_user(memory: AgentMemory, user: str | None) -> None:
    """Stores the manifest's shared seeds that a persistent store lacks, as memories of this run's user only."""
    missing = []
    for seed in (each for each in memory.seeds() if each.shared and memory.settings.type != "semantic"):
        stored = await memory.get(seed.doc_id, user=user)
        if stored is None or stored.content != seed.content:
            missing.append(replace(seed, user=user, shared=False))
    await memory.save_all(missing)

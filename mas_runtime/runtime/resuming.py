"""A turn goes on under the Plan that it began with, whatever has been upgraded or deployed since."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

from mas_runtime.compiler.patterns import with_new_prompts
from mas_runtime.core.errors import RunError
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.variants import is_variant, variant_of
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.spec.resources import BUILT_IN, Code, PythonTool, ServerTools

_ANY_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": True}


@contextlib.asynccontextmanager
async def runtime_to_resume(
    stored: StoredSession, current: Runtime | None = None, start: Callable[[Plan], Runtime] = Runtime
) -> AsyncIterator[Runtime]:
    """The Runtime in which the session's latest turn goes on. Commands, `Agent`, the server and workers all come here.

    `current` is the one that the process has open already, for today's manifests. It is used if it fits, and else
    lends what it can. Without one, `start` makes the Runtime.
    """
    if current and stored.plan_digest == current.plan.digest:
        yield current
        return
    plan = stored.plan()
    agents = {key: _runnable(agent, plan) for key, agent in plan.agents.items()}
    plan = replace(plan, agents=agents).with_digest(stored.plan_digest)
    if current and is_variant(current.plan, plan):
        yield variant_of(current, plan)
        return
    async with current.beside(plan) if current else contextlib.aclosing(start(plan)) as runtime:
        yield runtime


def removed_tool(**arguments: object) -> str:
    """This tool has been removed. Do not call it."""
    raise RunError("this tool has been removed since the turn began, and did not run")


def _runnable(agent: AgentPlan, plan: Plan) -> AgentPlan:
    """With the prompts that this release has added, and with a stand-in for each tool whose file is gone."""

    def or_stand_in(tool: PythonTool | ServerTools) -> PythonTool | ServerTools:
        if isinstance(tool, PythonTool) and tool.code.file and not plan.path(tool.code.file).exists():
            stand_in = Code("removed_tool", module=BUILT_IN)
            return replace(tool, code=stand_in, params={}, description=None, parameters=_ANY_ARGUMENTS)
        return tool

    prompts = agent.prompts if agent.is_team else with_new_prompts(agent.pattern, agent.prompts)
    return replace(agent, tools=tuple(map(or_stand_in, agent.tools)), prompts=prompts)

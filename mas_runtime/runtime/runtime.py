"""A Plan that is ready to hold conversations."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.errors import import_extra
from mas_runtime.engines.resources import Resources
from mas_runtime.runtime.session_writer import EventSinks, Sessions
from mas_runtime.sessions.store import SessionStore, open_store
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.spec.plan import Plan
from mas_runtime.user_code.output_capture import redact_all_of_stderr
from mas_runtime.user_code.tool_loop import TOOL_LOOP

if TYPE_CHECKING:
    from mas_runtime.engines.temporal.client import TemporalEngine


class Runtime:
    """Serves any number of conversations at once, on one event loop.

    `resources` replaces the default `Resources`, and with them `warn` and `live_tools`. `base` is for `with_plan`.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        warn: Callable[[str], None] | None = None,
        live_tools: dict[str, Any] | None = None,
        resources: Resources | None = None,
        base: Runtime | None = None,
    ) -> None:
        self.plan, self._base = plan, base
        warn = warn or logging.getLogger("mas_runtime").warning
        self.resources: Resources = resources or Resources(plan, variables_for(plan), warn, live_tools or {})
        self.variables, self.secrets = self.resources.variables, self.resources.variables.secrets
        self.warn = self.resources.warn
        for problem in () if base else self.variables.warnings:
            self.warn(f"{problem.place}: {problem.message}")
        self.sessions: Sessions = base.sessions if base else Sessions(open_store(plan.root, self.variables.env))
        self.resources.meter.store = self.store
        self.sinks: EventSinks = base.sinks if base else EventSinks(plan, self.variables.env, self.warn)
        self._temporal: TemporalEngine | None = None

    @property
    def store(self) -> SessionStore:
        return self.sessions.store

    def with_plan(self, plan: Plan) -> Runtime:
        """A Runtime for a Plan that differs from this one only in patterns, prompts, model names and output schemas.

        It shares this one's resources, sessions and telemetry. Close only this one.
        """
        return self if plan.digest == self.plan.digest else Runtime(plan, resources=self.resources, base=self)

    def temporal_engine(self, purpose: str = "Running turns on Temporal") -> TemporalEngine:
        """The engine that holds the connection to Temporal. `purpose` is for the error if its extra is missing."""
        if self._base:
            return self._base.temporal_engine(purpose)
        if self._temporal is None:
            import_extra("temporalio", "temporal", purpose)
            from mas_runtime.engines.temporal.client import TemporalEngine

            self._temporal = TemporalEngine(self.plan, self.variables, self.warn)
        return self._temporal

    @contextlib.asynccontextmanager
    async def for_stored_turn(self, stored: StoredSession) -> AsyncIterator[Runtime]:
        """The Runtime in which a session's latest turn can continue, under the Plan that the turn began with.

        If that Plan needs other resources, they are opened for the length of the block. In-process memories whose
        settings are unchanged are lent to it.
        """
        if stored.plan_digest == self.plan.digest:
            yield self
            return
        plan = stored.plan_to_resume()
        if _is_variant(self.plan, plan):
            yield self.with_plan(plan)
            return
        other = Runtime(plan, warn=self.warn, live_tools=self.resources.live_tools)
        other.sessions = Sessions(self.store, self.sessions.locks)
        lent = other.resources.share_memories_of(self.resources)
        try:
            yield other
        finally:
            for key in lent:
                del other.resources.memories[key]
            await other.aclose()

    def own_the_process(self) -> None:
        """Makes process-wide changes for users' code, which a command may make but an embedded library may not.

        It exports `.env` values to the environment, gives tools an event loop of their own, and redacts stderr.
        """
        for name, value in self.variables.env.items():
            if name.isidentifier() and "\0" not in value and not os.environ.get(name):
                os.environ[name] = value
        TOOL_LOOP.is_on = True
        agents = self.plan.agents.values()
        code = [tool.code for agent in agents for tool in agent.tools if tool.code]
        code += [provider.code for agent in agents for provider in agent.context_providers]
        if any(not each.file.startswith("@") for each in code):
            redact_all_of_stderr(self.secrets)

    async def aclose(self) -> None:
        try:
            await self.resources.aclose()
            if (pruning := self.sessions.pruning) and pruning.get_loop() is asyncio.get_running_loop():
                await pruning  # Or a short command would never get far with it.
        finally:
            self.sinks.close()


def _is_variant(base: Plan, plan: Plan) -> bool:
    """Whether `plan` differs from `base` only in what `Runtime.with_plan` allows."""
    if base.agents.keys() != plan.agents.keys():
        return False
    agents = {
        key: replace(
            agent, pattern=other.pattern, prompts=other.prompts, models=other.models, output_schema=other.output_schema
        )
        for key, agent in base.agents.items()
        for other in [plan.agents[key]]
    }
    return replace(base, agents=agents).digest == replace(plan).digest  # `replace` drops the stored digest.

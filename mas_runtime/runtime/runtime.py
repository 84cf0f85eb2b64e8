"""A Plan that is ready to hold conversations."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import weakref
from collections import OrderedDict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.events import Event
from mas_runtime.runtime.resources import Resources
from mas_runtime.sessions.file_store import FileStore
from mas_runtime.sessions.store import SessionStore
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.resources import PythonTool
from mas_runtime.telemetry.event_log import EventLog
from mas_runtime.user_code.output_capture import SECRETS_IN_USE, redact_all_of_stderr
from mas_runtime.user_code.tool_loop import TOOL_LOOP

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable

    from mas_runtime.runtime.session_writer import CachedSession


class Sink(Protocol):
    """Hears the redacted events of every conversation. It must neither block, raise nor change them."""

    def on_event(self, event: Event) -> None: ...

    def close(self) -> None: ...


class Runtime:
    """Serves any number of conversations at once, on one event loop."""

    def __init__(
        self, plan: Plan, *, warn: Callable[[str], None] | None = None, live_tools: dict[str, Any] | None = None
    ) -> None:
        self.plan = self.base_plan = plan
        """A variant has another `plan`, and keeps `base_plan`."""
        self.variables = variables_for(plan)
        self.secrets = self.variables.secrets
        self._warned: set[str] = set()
        SECRETS_IN_USE.add(self.secrets)
        self._warn = warn or logging.getLogger("mas_runtime").warning
        for problem in self.variables.warnings:
            self.warn(f"{problem.place}: {problem.message}")
        self._live_tools = live_tools or {}
        self.resources = Resources(plan, self.variables, self.warn, self._live_tools)
        store = FileStore.for_workspace(plan.root)
        self.store: SessionStore = store
        self.sessions_folder = store.folder
        events_file = plan.telemetry.events_file
        self.event_log = EventLog(Path(events_file).expanduser().absolute(), self.warn) if events_file else None
        self.sinks = self._open_sinks()
        self.remembered: OrderedDict[str, CachedSession] = OrderedDict()
        """Named sessions as we left them, so that their next turn need not read the journal again."""
        self._queues: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def own_the_process(self) -> None:
        """What a command may do to run users' code, and a library inside somebody's program may not."""
        for name, value in self.variables.env.items():
            if name.isidentifier() and "\0" not in value and not os.environ.get(name):
                os.environ[name] = value
        TOOL_LOOP.is_on = True
        agents = self.plan.agents.values()
        code = [tool.code for agent in agents for tool in agent.tools if isinstance(tool, PythonTool)]
        code += [provider.code for agent in agents for provider in agent.context_providers]
        if any(not each.file.startswith("@") for each in code):
            redact_all_of_stderr(self.secrets)

    @contextlib.asynccontextmanager
    async def beside(self, plan: Plan) -> AsyncIterator[Runtime]:
        """A Runtime for another Plan, with the same sessions, and the same in-process memories where they are alike."""
        other = Runtime(plan, warn=self._warn, live_tools=self._live_tools)
        other.store, other._queues = self.store, self._queues
        lent = {
            key: memory
            for key, memory in self.resources.memories.items()
            for ours, theirs in [(self.plan.agents[key], plan.agents.get(key))]
            if theirs and (ours.memory, ours.embedder) == (theirs.memory, theirs.embedder)
            if ours.memory and ours.memory.type == "semantic"
        }
        other.resources.memories |= lent
        try:
            yield other
        finally:
            for key in lent:
                del other.resources.memories[key]
            await other.aclose()

    def warn(self, message: str) -> None:
        self._warn(self.secrets.redact(message))

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.warn(message)

    def queue_for(self, session: str) -> asyncio.Lock:
        """Within one process, callers who name the same session take turns."""
        return self._queues.setdefault(session, asyncio.Lock())

    async def aclose(self) -> None:
        try:
            await self.resources.aclose()
        finally:
            self.close_files()

    def close_files(self) -> None:
        while self.sinks:
            self.sinks.pop().close()
        if self.event_log:
            self.event_log.close()

    def _open_sinks(self) -> list[Sink]:
        sinks: list[Sink] = []
        if self.plan.listeners:
            from mas_runtime.telemetry.listeners import Plugin

            sinks += [Plugin(self.plan, listener, self.warn) for listener in self.plan.listeners]
        if self.plan.telemetry.otlp:
            from mas_runtime.telemetry.otel import open_otel

            sinks.append(open_otel(self.plan, self.variables.env, self.warn))
        return sinks

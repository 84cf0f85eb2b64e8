"""Wraps a remote A2A agent as a tool, so that policies, the journal and replay treat its tasks like other writes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mas_runtime.core.errors import SetupError, import_extra
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import ToolContext, ToolResult, ToolSpec
from mas_runtime.llm.resolved_endpoint import read_key
from mas_runtime.net.address import parse_url
from mas_runtime.spec.endpoint import expand, variables_in
from mas_runtime.spec.plan import AgentPlan

if TYPE_CHECKING:
    from mas_runtime.tools.a2a.tasks import RemoteTasks


def remote_tool(agent: AgentPlan, env: Mapping[str, str]) -> RemoteTool:
    """The tool for a remote agent. It sends nothing until it is called. Raises SetupError for bad settings."""
    # The SDK's own tracing is deprecated, and would record errors' text whatever `trace_content` says.
    os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
    # Import now, so that the slow import does not count against the first task's time-out.
    import_extra("a2a.client", "a2a", f"The remote agent '{agent.name}'")
    return RemoteTool(agent, env)


class RemoteTool:
    """The `ask_remote` tool, which gives one task to the remote agent and returns its answer."""

    def __init__(self, agent: AgentPlan, env: Mapping[str, str]) -> None:
        assert agent.remote
        self._remote, self._env = agent.remote, env
        url = parse_url(expand(agent.remote.url, env))
        if url is None:
            unset = [name for name in variables_in(agent.remote.url) if not env.get(name)]
            cause = f"comes from {unset[0]}, which is not set" if unset else "is not one such as https://example.com"
            remedy = "Set it in the environment or in .env." if unset else "Correct it."
            raise SetupError(f"the url of the remote agent '{agent.name}' {cause}. {remedy}")
        self._url, self._key = url, read_key(agent.remote.api_key_env, env)
        self._tasks: RemoteTasks | None = None
        self.spec: ToolSpec = {
            "name": "ask_remote",
            "description": agent.description or f"Give a task to {agent.name}.",
            "parameters": {"type": "object", "properties": {"task": {"type": "string"}}, "required": ["task"]},
            "effect": "write",
            "timeout": agent.remote.timeout,
            "aliases": [],
        }

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        if self._tasks is None:
            from mas_runtime.tools.a2a.discovery import RemoteAgent
            from mas_runtime.tools.a2a.tasks import RemoteTasks

            self._tasks = RemoteTasks(RemoteAgent(self._url, self._key, self._remote.api_key_env, self._env))
        return await self._tasks.run(arguments["task"], context.user)

    async def aclose(self) -> None:
        """Cancels the tasks that are still open."""
        tasks, self._tasks = self._tasks, None
        if tasks:
            await tasks.aclose()

"""Lists every tool that an agent's model can call, as far as that is known without running code or a server."""

from __future__ import annotations

from typing import NamedTuple

from mas_runtime.core.tools import ToolEffect
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.spec.tool_sources import ToolSource


class InventoryEntry(NamedTuple):
    """One tool of an agent. `names`, `effects` and `unlisted` are as in `ListedTool`."""

    names: tuple[str, ...]
    effects: tuple[ToolEffect, ...] = ("read",)
    unlisted: bool = False
    origin: str = ""
    """The key in `Plan.origins` of the line that gave the agent this tool."""
    source: ToolSource | None = None
    """None for a tool that the runtime adds: for delegation, skills, discovery or shared memory."""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def effect_in_manifest(self) -> ToolEffect | None:
        """None if the manifest leaves the effect to the tool's code or its server."""
        return self.source.options.effect if self.source else None


def tools_of(key: str, agent: AgentPlan) -> list[InventoryEntry]:
    """The tools of the agent whose key in the Plan is `key`."""
    found = [
        InventoryEntry(*tool, f"{key}/{source.origin}", source)
        for source in agent.tool_sources
        for tool in source.list_tools()
    ]
    found += [InventoryEntry((peer.tool,), origin=f"{peer.key}/member") for peer in agent.peers if peer.tool]
    if agent.skills:
        found += [InventoryEntry((name,), origin=f"{key}/skills") for name in ("activate_skill", "read_skill_file")]
    if any(tool.options.hidden for tool in agent.tools):
        found.append(InventoryEntry(("discover_tools",), origin=f"{key}/tool_registry"))
    if agent.pool:
        found.append(InventoryEntry(("shared_write",), ("idempotent",), origin=f"{key}/shared_memory"))
        found.append(InventoryEntry(("shared_read",), origin=f"{key}/shared_memory"))
    return found

"""Every tool that an agent's model can call, as far as files can tell."""

from __future__ import annotations

from typing import NamedTuple

from mas_runtime.core.tools import any_name_matches
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.spec.resources import PythonTool, ServerTools


class InventoryEntry(NamedTuple):
    names: tuple[str, ...]
    """Those that governance knows it by; the first is the one to show."""
    origin: str
    """Its key in the Plan's origins."""
    tool: PythonTool | ServerTools | None = None
    unlisted: bool = False
    """Stands for whatever a server turns out to offer."""

    @property
    def name(self) -> str:
        return self.names[0]


def tools_of(key: str, agent: AgentPlan) -> list[InventoryEntry]:
    found = []
    for tool in agent.tools:
        origin = f"{key}/tool/{listed_name(tool)}"
        found += (
            _served(tool, origin)
            if isinstance(tool, ServerTools)
            else [InventoryEntry((tool.name, *tool.aliases), origin, tool)]
        )
    found += [InventoryEntry((peer.tool,), f"{peer.key}/member") for peer in agent.peers if peer.tool]
    own = {
        "memory tools": ("memory_search", "memory_get", "memory_store") * bool(agent.memory and agent.memory.tools),
        "skills": ("activate_skill", "read_skill_file") * bool(agent.skills),
        "tool_registry": ("discover_tools",) * any(tool.options.hidden for tool in agent.tools),
        "shared_memory": ("shared_write", "shared_read") * bool(agent.pool),
    }
    return found + [InventoryEntry((name,), f"{key}/{origin}") for origin, names in own.items() for name in names]


def listed_name(tool: PythonTool | ServerTools) -> str:
    return f"mcp:{tool.server.id}/{tool.select}".removesuffix("/*") if isinstance(tool, ServerTools) else tool.name


def is_glob(name: str) -> bool:
    return any(sign in name for sign in "*?[")


def _served(entry: ServerTools, origin: str) -> list[InventoryEntry]:
    server = f"mcp:{entry.server.id}"
    names = [entry.select]
    if is_glob(entry.select) and entry.server.tools is not None:
        names = [name for name in entry.server.tools if is_glob(name) or any_name_matches([name], [entry.select])]
    return [
        InventoryEntry(
            (f"{server}/{name}".removesuffix("/*"), server, f"{server}/{name}"), origin, entry, unlisted=True
        )
        if is_glob(name)
        else InventoryEntry((name, server, f"{server}/{name}"), origin, entry)
        for name in names
    ]

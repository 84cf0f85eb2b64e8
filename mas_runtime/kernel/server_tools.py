"""Follows changes to the tools that an agent's MCP servers list."""

from __future__ import annotations

from mas_runtime.core.events import ToolsChanged
from mas_runtime.core.tools import is_from_mcp
from mas_runtime.kernel.toolset import Toolset
from mas_runtime.kernel.turn import Scope
from mas_runtime.spec.tool_sources import ServerTools


async def follow_changes(scope: Scope, effect_id: str) -> None:
    """Gives the scope the tools that its servers list now.

    A resumed turn asks again, and does not use what it recorded: its servers may have been restarted since.
    """
    if not scope.turn.layout.follows_servers or not any(isinstance(each, ServerTools) for each in scope.agent.tools):
        return
    outcome = await scope.execute("list_tools", effect_id, {"known": scope.toolset.mcp_digest})
    if "tools" not in outcome:
        return
    before = scope.changed_toolset or scope.turn.toolsets[scope.key]
    scope.changed_toolset = before.with_mcp_tools(outcome["tools"])
    scope.emit(effect_id, _changes(before, scope.changed_toolset))


def _changes(before: Toolset, after: Toolset) -> ToolsChanged:
    old, new = ({spec["name"]: spec for spec in each.specs if is_from_mcp(spec)} for each in (before, after))
    return ToolsChanged(
        event="tools_changed",
        added=[name for name in new if name not in old],
        removed=[name for name in old if name not in new],
        changed=[name for name in new if old.get(name, new[name]) != new[name]],
    )

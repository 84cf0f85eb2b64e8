"""Reads an MCP server's tool list."""

from __future__ import annotations

from typing import NamedTuple

from mas_runtime.core.messages import Json
from mas_runtime.llm.tool_schemas import portable


class McpToolInfo(NamedTuple):
    """A tool as its server describes it."""

    name: str
    description: str
    parameters: Json
    read_only: bool
    needs_task: bool
    """Whether the server will only run the tool as an MCP task."""


def read_tool(entry: object) -> McpToolInfo | None:
    """Parses one entry of a `tools/list` result. Returns None if it has no name."""
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str) or not entry["name"]:
        return None
    hints, execution = _as_map(entry.get("annotations")), _as_map(entry.get("execution"))
    texts = (entry.get("description"), entry.get("title"), hints.get("title"))
    return McpToolInfo(
        entry["name"],
        next((text for text in texts if text and isinstance(text, str)), ""),
        portable(entry.get("inputSchema")),
        hints.get("readOnlyHint") is True and hints.get("destructiveHint") is not True,
        execution.get("taskSupport") == "required",
    )


def as_locked(tools: dict[str, McpToolInfo]) -> dict[str, Json]:
    """A listing as mas.lock holds it. `read_only` is there because it decides which rules apply to a call."""
    return {
        name: {"description": tool.description, "schema": tool.parameters, "read_only": tool.read_only}
        for name, tool in tools.items()
    }


def _as_map(value: object) -> Json:
    return value if isinstance(value, dict) else {}

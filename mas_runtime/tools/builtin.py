"""What the tools that the runtime itself implements have in common: `files`, `shell`, `sql` and OpenAPI operations."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

from mas_runtime.core.messages import Json
from mas_runtime.core.tools import ToolContext, ToolResult, ToolSpec
from mas_runtime.spec.tool_sources import ListedTool, ToolOptions


@dataclass(frozen=True, slots=True)
class BuiltinTool:
    spec: ToolSpec
    work: Callable[[Json], Awaitable[ToolResult]]

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        return await self.work(arguments)


def spec_of(listed: ListedTool, options: ToolOptions, description: str, parameters: Json, timeout: float) -> ToolSpec:
    """The names and the effect come from `listed`, so that the gate sees the tool that `require` and `diff` saw."""
    spec = ToolSpec(
        name=listed.names[0],
        description=description,
        parameters=parameters,
        effect=options.effect or listed.effects[0],
        timeout=timeout,
        aliases=list(listed.names[1:]),
    )
    return spec | {"hidden": True} if options.hidden else spec


def object_schema(properties: Json, optional: Collection[str] = ()) -> Json:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

"""Works out a tool's effect from files alone, for `require` rules such as `forbid_tools: [effect:write]`."""

from __future__ import annotations

import ast
from typing import get_args

from mas_runtime.compiler.code import parse_python
from mas_runtime.compiler.compilation import Compilation
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.static_analysis import static_definitions
from mas_runtime.compiler.tool_inventory import InventoryEntry
from mas_runtime.core.tools import ToolEffect
from mas_runtime.spec.plan import AgentPlan, path_of
from mas_runtime.spec.resources import Code, ServerTools

EFFECTS: tuple[ToolEffect, ...] = get_args(ToolEffect)


def possible_effects(compilation: Compilation, agent: AgentPlan, entry: InventoryEntry) -> tuple[ToolEffect, ...]:
    """One effect where the files settle it. Otherwise every effect that the tool could turn out to have."""
    tool = entry.tool
    if tool is None:
        return (_built_in_effect(agent, entry.name),)
    if tool.options.effect:
        return (tool.options.effect,)
    if isinstance(tool, ServerTools):
        return ("write", "read")
    effect = _effect_in_source(compilation, tool.code)
    return (effect,) if effect else EFFECTS[::-1]


def _built_in_effect(agent: AgentPlan, name: str) -> ToolEffect:
    memory = agent.memory
    if memory and memory.tools and name.startswith("memory_"):
        storing: ToolEffect = "write" if memory.dedup == "none" else "idempotent"
        return memory.tools.effect or (storing if name == "memory_store" else "read")
    return "idempotent" if name == "shared_write" else "read"


def _effect_in_source(compilation: Compilation, code: Code) -> ToolEffect | None:
    if not code.file:
        return None
    path = path_of(code.file, compilation.workspace.root)

    def read(findings: Findings) -> dict[str, ToolEffect | None]:
        parsed = parse_python(path, findings)
        functions = (
            (each for each in static_definitions(parsed[1]) if not isinstance(each, ast.ClassDef)) if parsed else ()
        )
        return {each.name: _declared(each.decorator_list) for each in functions}

    return (compilation.files.once("effects", path, Findings(), read) or {}).get(code.attribute)


def _declared(decorators: list[ast.expr]) -> ToolEffect | None:
    """From `@tool(effect=...)`. A function that does not say is a write."""
    for keyword in getattr(decorators[0], "keywords", ()) if decorators else ():
        if keyword.arg in ("effect", None):
            return next((each for each in EFFECTS if ast.unparse(keyword.value) == repr(each)), None)
    return "write"

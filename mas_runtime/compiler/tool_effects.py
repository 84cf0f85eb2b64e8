"""Works out a tool's effect without running it, for `require` rules such as `forbid_tools: [effect:write]`."""

from __future__ import annotations

import ast
from typing import get_args

from mas_runtime.compiler.code import parse_python
from mas_runtime.compiler.compilation import Compilation
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.static_analysis import static_definitions
from mas_runtime.compiler.tool_inventory import InventoryEntry
from mas_runtime.core.tools import ToolEffect
from mas_runtime.spec.code import Code
from mas_runtime.spec.plan import path_of

EFFECTS: tuple[ToolEffect, ...] = get_args(ToolEffect)


def possible_effects(compilation: Compilation, entry: InventoryEntry) -> tuple[ToolEffect, ...]:
    """The tool's effect if its entry or its code declares one; otherwise every effect that it could have."""
    effect = entry.effect_in_manifest
    if not effect and entry.source and (code := entry.source.code):
        live = compilation.live_tools.get(entry.name) if code == Code() else None
        effect = _effect_in_source(compilation, code) if live is None else _effect_of_object(live)
    return (effect,) if effect else entry.effects


def _effect_of_object(tool: object) -> ToolEffect:
    """The effect of a tool passed to `Agent.load`. `@tool` may be on the object or on its `execute` method."""
    marks = getattr(getattr(tool, "execute", tool), "__mas_tool__", getattr(tool, "__mas_tool__", {}))
    effect: ToolEffect = marks.get("effect", "write")
    return effect


def _effect_in_source(compilation: Compilation, code: Code) -> ToolEffect | None:
    if not code.file:
        return None
    path = path_of(code.file, compilation.workspace.root)

    def read(findings: Findings) -> dict[str, ToolEffect | None]:
        parsed = parse_python(path, compilation.files, findings)
        functions = (
            (each for each in static_definitions(parsed[1]) if not isinstance(each, ast.ClassDef)) if parsed else ()
        )
        return {each.name: _declared(each.decorator_list) for each in functions}

    return (compilation.files.once("effects", path, Findings(), read) or {}).get(code.attribute)


def _declared(decorators: list[ast.expr]) -> ToolEffect | None:
    """The effect in `@tool(effect=...)`, `write` if there is none, or None if it is not a literal."""
    for keyword in getattr(decorators[0], "keywords", ()) if decorators else ():
        if keyword.arg in ("effect", None):
            return next((each for each in EFFECTS if ast.unparse(keyword.value) == repr(each)), None)
    return "write"

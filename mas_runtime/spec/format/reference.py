"""Renders docs/manifest-reference.md, which lists every field, from the schemas."""

from __future__ import annotations

import json
from collections.abc import Iterator

from mas_runtime.core.messages import Json

_KINDS = {
    "agent": "Agent",
    "mas": "MAS",
    "overlay-envelope": "Overlay",
    "tool": "Tool",
    "files-params": "The files tool",
    "shell-params": "The shell tool",
    "sql-params": "The sql tool",
    "flavour": "Flavour",
    "llm": "LLMProxy and LLMLocal",
    "tool-servers": "ToolServerRegistry",
    "infra-bundle": "InfraBundle",
    "application": "Application",
    "config": "config.yaml",
    "test": "Test",
    "dataset": "Dataset",
    "experiment": "Experiment",
    "deployment": "Deployment",
}
_WORDS = {"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false", "object": "map"}
_OPENING = """\
# Manifest reference

<!-- Made by `python -m mas_runtime.spec.format.generate`. Change the models in mas_runtime/spec/format/ instead. -->

Every field of every kind of file. [Manifests](manifests.md) says how they are read, and [Patterns](patterns.md) lists
each pattern's `params`. `[]` stands for an entry of a list and `*` for a key of your choice. Any map of fields may also
hold keys that start with `x-`.
"""


def reference_page(schemas: dict[str, Json]) -> str:
    parts = [_OPENING]
    for name, title in _KINDS.items():
        table = _Table(schemas[name].get("$defs", {}), {"AgentSpec": "an Agent's `spec`"} if name == "mas" else {})
        rows = list(table.rows(schemas[name], ""))
        parts.append(f"## {title}\n\n{schemas[name]['description']}\n")
        parts.append("\n".join(["| Field | Type | Default | Meaning |", "|---|---|---|---|", *rows, ""]))
        if table.ignored:
            parts.append(f"Accepted with a warning, and with no effect: {', '.join(table.ignored)}.\n")
    return "\n".join(parts)


class _Table:
    def __init__(self, definitions: Json, listed: dict[str, str]) -> None:
        self._definitions, self._listed = definitions, listed
        self.ignored: list[str] = []

    def rows(self, block: Json, prefix: str) -> Iterator[str]:
        for key, field in block["properties"].items():
            path = f"{prefix}.{key}".removeprefix(".")
            if "x-ignored" in field:
                self.ignored.append(f"`{path}`")
                continue
            blocks = list(self._blocks(field, path))
            same = [f"Its fields are those of {self._listed[name]}." for name, _ in blocks if name in self._listed]
            default = (
                "required"
                if key in block.get("required", ())
                else _code(field["default"])
                if "default" in field
                else ""
            )
            cells = (f"`{path}`", self._type(field), default, " ".join([field.get("description", ""), *same[:1]]))
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
            for name, inner_path in blocks:
                if name not in self._listed:
                    self._listed[name] = f"`{inner_path}`"
                    yield from self.rows(self._definitions[name], inner_path)

    def _blocks(self, schema: Json, path: str) -> Iterator[tuple[str, str]]:
        if "$ref" in schema:
            yield schema["$ref"].rpartition("/")[2], path
        for choice in schema.get("anyOf", ()):
            yield from self._blocks(choice, path)
        for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
            if isinstance(schema.get(keyword), dict):
                yield from self._blocks(schema[keyword], path + step)

    def _type(self, schema: Json) -> str:
        if "anyOf" in schema:
            return " or ".join(dict.fromkeys(map(self._type, schema["anyOf"])))
        if "enum" in schema or "const" in schema:
            return ", ".join(map(_code, schema.get("enum") or [schema["const"]]))
        if schema.get("type") == "array":
            inner = self._type(schema.get("items", {}))
            return "list" if inner == "anything" else f"list of ({inner})" if " or " in inner else f"list of {inner}"
        return "map" if "$ref" in schema else _WORDS.get(schema.get("type", ""), "anything")


def _code(value: object) -> str:
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"

"""Loads the generated JSON Schemas, and coerces a document's scalars to the types that they expect."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Sequence

from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.bundled import SCHEMAS
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import closest

_GROUPED_DIGITS = re.compile(r"[0-9][0-9_]{0,30}")
_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}


@functools.cache
def load_schema(name: str) -> Json:
    """Loads `STEM` or `STEM#DEFINITION` from schemas/, with every `$ref` inlined."""
    stem, _, definition = name.partition("#")
    if definition:
        return dict(load_schema(stem)["$defs"][definition])
    document: Json = json.loads((SCHEMAS / f"{stem}.schema.json").read_bytes())
    _inline(document, document.get("$defs", {}))
    return document


def _inline(schema: object, definitions: Json) -> None:
    for child in list(schema.values()) if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        _inline(child, definitions)
    if isinstance(schema, dict) and isinstance(schema.get("$ref"), str):
        target = definitions[schema.pop("$ref").rpartition("/")[2]]
        schema.update(target | schema)


def json_type(value: object) -> str:
    return _JSON_TYPES.get(type(value), "null")


def accepts_type(schema: Json, value: object) -> bool:
    """Whether the schema allows values of this value's JSON type."""
    kind = json_type(value)
    if "type" in schema:
        return bool(schema["type"] == kind or (schema["type"], kind) == ("number", "integer"))
    return kind in map(json_type, schema["enum"]) if "enum" in schema else True


def coerce_to_schema(node: Node, schema: Json, findings: Findings, name: str = "") -> Node:
    """Coerces scalars to the schema's types, drops keys left empty, and warns of keys that have no effect."""
    choices = schema.get("anyOf") or (schema,)
    for chosen in choices:
        if accepts_type(chosen, node.value):
            break
    else:
        return _coerce_scalar(node, choices)
    if not isinstance(node.value, (dict, list)):
        return node
    if node.is_list:
        if "items" not in chosen or not chosen["items"]:
            return node
        return node.with_value([coerce_to_schema(entry, chosen["items"], findings, name) for entry in node if entry])
    fields, others = chosen.get("properties", {}), chosen.get("additionalProperties")
    entries = {}
    for key, child in node.items():
        field = fields.get(key, others if isinstance(others, dict) else None)
        dotted = f"{name}.{key}".removeprefix(".")
        if field is None:
            entries[key] = child
            if chosen.get("x-warn-of-extras") and not key.startswith("x-"):
                match = closest(key, fields)
                remedy = f"Did you mean '{match}'?" if match else f"Name it x-{key} to keep it without a warning."
                findings.warn(child, f"{dotted} has no effect", remedy)
        elif child:
            entries[key] = coerce_to_schema(child, field, findings, dotted)
            if "x-ignored" in field and child.value not in ([], {}):
                findings.warn(child, f"{dotted} has no effect", field["x-ignored"])
    return node.with_value(entries)


def _coerce_scalar(node: Node, choices: Sequence[Json]) -> Node:
    """Converts a value whose type no choice accepts, if it is a scalar that can be read in another way."""
    if node.raw_text is None or not node or node.is_map or node.is_list:
        return node
    if any(accepts_type(choice, "") for choice in choices):
        return node.with_value(node.raw_text)
    if any(accepts_type(choice, 0) for choice in choices):
        if isinstance(node.value, float) and node.value.is_integer():
            return node.with_value(int(node.value))
        if _GROUPED_DIGITS.fullmatch(node.raw_text):
            return node.with_value(int(node.raw_text.replace("_", "")))
    return node

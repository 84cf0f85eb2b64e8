"""Rewrites a tool's JSON Schema into a form that every provider accepts: one bad schema fails the whole request.

Where the rewrite cannot keep the meaning, it allows more than the original does.
"""

from __future__ import annotations

import json
import math
import re
import warnings
from functools import lru_cache
from typing import Any

from mas_runtime.core.event_json import as_text
from mas_runtime.core.messages import Json

_ONE_SCHEMA = (
    *("items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_LIST_OF_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = tuple(end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains"))
_KINDS = {"title": str, "description": str, "format": str, "enum": list, "examples": list, "uniqueItems": bool}
_DROPPED = ("definitions", "additionalItems", "dependencies", "id")
_NOT_AT_THE_TOP = ("allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else", "$ref", "items")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
# References that each use another twice double in size at every level.
_MAX_INLINED_PARTS = 1000
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_ANY_SCALAR = [{"type": "string"}, {"type": "number"}, {"type": "boolean"}]
_ANY_VALUE = [
    *_ANY_SCALAR,
    {"type": "object"},
    {"type": "array", "items": {"anyOf": [*_ANY_SCALAR, {"type": "object"}]}},
]


def portable_tool(tool: Json, *, typed: bool) -> Json:
    """An entry of a request's `tools`, with a portable schema. With `typed`, every subschema also names its types."""
    function = tool["function"]
    return tool | {"function": function | {"parameters": _rewritten(as_text(function.get("parameters")), typed)}}


# Cached, because every step sends the same tools again.
@lru_cache(maxsize=1024)
def _rewritten(schema: str, typed: bool) -> Json:
    rewritten = portable(json.loads(schema))
    return _with_types(rewritten) if typed else rewritten


def _with_types(schema: Json) -> Json:
    """Spells out what a schema with no type allows. litellm would tell Gemini that it is an object."""
    schema = dict(schema)
    if schema.get("prefixItems") and not schema.get("items"):  # Gemini reads only `items`.
        options = [each for at, each in enumerate(schema["prefixItems"]) if each not in schema["prefixItems"][:at]]
        schema["items"] = options[0] if len(options) == 1 else {"anyOf": options}
    if "items" in schema:
        schema["items"] = _with_types(schema["items"])
    for key in schema.keys() & _LIST_OF_SCHEMAS:
        schema[key] = [_with_types(each) for each in schema[key]]
    for key in schema.keys() & {"properties", "$defs"}:
        schema[key] = {name: _with_types(each) for name, each in schema[key].items()}
    if schema.keys() & {"type", "anyOf", "oneOf", "allOf", "$ref", "properties"}:
        return schema
    kinds = {_JSON_TYPES.get(type(value)) for value in schema.get("enum", [schema.get("const")])}
    return schema | ({"type": kinds.pop()} if len(kinds) == 1 and None not in kinds else {"anyOf": _ANY_VALUE})


def portable(schema: object) -> Json:
    """Returns an object schema with references inlined, and with invalid or outdated keywords fixed or dropped."""
    rewriter = _Rewriter(schema if isinstance(schema, dict) else {})
    try:
        top = _flattened(rewriter.rewrite(rewriter.root, ("#",)))
        definitions = rewriter.definitions()
    except RecursionError:
        top, definitions = {}, {}
    top |= {"type": "object", "properties": top.get("properties", {})}
    return top | {"$defs": definitions} if definitions else top


class _Rewriter:
    """Rewrites subschemas and inlines each `$ref`, which small models and several providers cannot follow."""

    def __init__(self, root: Json) -> None:
        self.root = root
        self._parts = 0
        self._kept: dict[str, str] = {}

    def definitions(self) -> Json:
        """The `$defs` for references that were not inlined, because they are recursive or used too often."""
        done: Json = {}
        while waiting := [(reference, name) for reference, name in self._kept.items() if name not in done]:
            for reference, name in waiting:
                done[name] = self.rewrite(self._target(reference), (reference,))
        return done

    def rewrite(self, schema: object, within: tuple[str, ...]) -> Json:
        if not isinstance(schema, dict):
            return {"not": {}} if schema is False else {}
        self._parts += 1
        result: Json = {}
        for key, value in _modernised(schema).items():
            if (value := self._keyword(key, value, within)) is not None or (key in ("const", "default")):
                result[key] = value
        kinds = result.get("type", [])
        if "array" in (kinds if isinstance(kinds, list) else [kinds]):
            result.setdefault("items", {})
        patterns = schema.get("patternProperties")
        if isinstance(patterns, dict) and len(patterns) != len(result.get("patternProperties", ())):
            result.pop("additionalProperties", None)
        if isinstance(reference := schema.get("$ref"), str):
            return _merge_all_of(self._follow(reference, within), result)
        return result

    def _keyword(self, key: str, value: Any, within: tuple[str, ...]) -> Any:
        """The rewritten value of a keyword, or None to drop the keyword."""
        if key in _ONE_SCHEMA:
            is_switch = isinstance(value, bool) and key.startswith(("additional", "unevaluated"))
            return value if is_switch else self.rewrite(value, within) if isinstance(value, dict | bool) else None
        if key in _LIST_OF_SCHEMAS:
            return [self.rewrite(each, within) for each in value] if value and isinstance(value, list) else None
        if key in _SCHEMAS_BY_NAME:
            names = [n for n in value if key != "patternProperties" or _compiles(n)] if isinstance(value, dict) else []
            return {name: self.rewrite(value[name], within) for name in names} if names or value == {} else None
        return value if _is_usable(key, value) else None

    def _follow(self, reference: str, within: tuple[str, ...]) -> Json:
        target = self._target(reference)
        if target is None:
            return {}
        if reference not in within and self._parts < _MAX_INLINED_PARTS:
            return self.rewrite(target, (*within, reference))
        if reference not in self._kept:
            name = re.sub(r"\W", "", reference.rpartition("/")[2], flags=re.ASCII) or "Arguments"
            self._kept[reference] = f"{name}_{len(self._kept)}" if name in self._kept.values() else name
        return {"$ref": f"#/$defs/{self._kept[reference]}"}

    def _target(self, reference: str) -> object:
        """Resolves a reference. Returns None if it is broken or external: nothing is fetched."""
        from referencing import Registry
        from referencing.exceptions import Unresolvable
        from referencing.jsonschema import DRAFT202012

        try:
            return Registry().resolver_with_root(DRAFT202012.create_resource(self.root)).lookup(reference).contents
        except (Unresolvable, LookupError, AttributeError, TypeError, ValueError):
            return None


def _modernised(schema: Json) -> Json:
    """Converts keywords of older drafts and of OpenAPI to draft 2020-12."""
    schema = dict(schema)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems", {})
    for exclusive, limit in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if schema.get(exclusive) is True:
            schema[exclusive] = schema.pop(limit, None)
    if schema.pop("nullable", None) is True and schema.get("type") in _TYPES[:-1]:
        schema["type"] = [schema["type"], "null"]
    if isinstance(schema.get("required"), list):
        schema["required"] = list(dict.fromkeys(name for name in schema["required"] if isinstance(name, str)))
    return schema


def _is_usable(key: str, value: Any) -> bool:
    if key.startswith("$") or key in _DROPPED:
        return False
    if key == "type":
        return bool(value) and all(each in _TYPES for each in (value if isinstance(value, list) else [value]))
    if key == "pattern":
        return isinstance(value, str) and _compiles(value)
    if key in _NUMBERS:
        is_number = type(value) is int or (type(value) is float and math.isfinite(value))
        return is_number and (key != "multipleOf" or value > 0)
    if key in _COUNTS:
        return type(value) is int and value >= 0
    return isinstance(value, list if key == "required" else _KINDS.get(key, object))


def _compiles(pattern: str) -> bool:
    """Whether Python accepts a pattern. JavaScript syntax such as `\\p{L}` is also refused by some providers."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            re.compile(pattern)
        except (re.error, Warning, OverflowError):
            return False
    return True


def _merge_all_of(first: Json, second: Json) -> Json:
    merged = first | second
    if "properties" in first and "properties" in second:
        shared = first["properties"].keys() & second["properties"].keys()
        merged["properties"] = first["properties"] | second["properties"]
        merged["properties"] |= {
            name: _merge_all_of(first["properties"][name], second["properties"][name]) for name in shared
        }
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    if second.get("items") == {} and "items" in first:
        merged["items"] = first["items"]
    return merged


def _flattened(schema: Json) -> Json:
    """Merges a top-level `allOf`, `anyOf` or `oneOf` into one object schema, as providers require."""
    flat = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    for part in schema.get("allOf", ()):
        flat = _merge_all_of(_flattened(part), flat)
    for key in ("anyOf", "oneOf"):
        if key in schema:
            flat = _merge_all_of(_merge_any_of([_flattened(part) for part in schema[key]]), flat)
    return flat


def _merge_any_of(options: list[Json]) -> Json:
    forms: dict[str, list[Json]] = {}
    for option in options:
        for name, form in option.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    needs = [option.get("required", []) for option in options]
    required = [name for name in needs[0] if all(name in each for each in needs)]
    return {"properties": properties} | ({"required": required} if required else {})

"""A fast check for values that are plainly valid under their JSON Schema.

Importing jsonschema takes a fifth of a one-question run, so it is imported only when this check does not pass.
"""

from __future__ import annotations

import operator
import re
from typing import Any

_TYPES: dict[type, tuple[str, ...]] = {
    dict: ("object",),
    list: ("array",),
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    type(None): ("null",),
}
_BOUNDS = {"minimum": operator.ge, "maximum": operator.le, "exclusiveMinimum": operator.gt}
_NOTES = frozenset({"description", "title", "default", "deprecated", "examples", "$defs", "$comment"})
_OF_OBJECTS = frozenset({"properties", "patternProperties", "additionalProperties"})
_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def surely_valid(schema: Any, value: Any, *, partial: bool = False) -> bool:
    """True means valid. False means invalid or unknown, since an unsupported keyword gives False too.

    With `partial`, required fields may be missing, as in an overlay.
    """
    try:
        return _fits(schema, value, partial)
    except (TypeError, AttributeError, RecursionError, re.error):  # The schema itself is odd.
        return False


def _fits(schema: Any, value: Any, partial: bool) -> bool:
    if schema is True or schema is False:
        return bool(schema)
    kind = type(value)
    for keyword, wanted in schema.items():
        if keyword in _NOTES or keyword in _OF_OBJECTS:
            continue
        if keyword == "type":
            holds = wanted in _TYPES.get(kind, ())
        elif keyword == "anyOf":
            holds = any(_fits(choice, value, partial) for choice in wanted)
        elif keyword == "required":
            holds = partial or kind is not dict or all(key in value for key in wanted)
        elif keyword == "items":
            holds = kind is not list or all(_fits(wanted, entry, partial) for entry in value)
        else:
            holds = _other_holds(keyword, wanted, value)
        if not holds:
            return False
    return kind in _TYPES and (
        kind is not dict or all(_field_fits(schema, key, each, partial) for key, each in value.items())
    )


def _other_holds(keyword: str, wanted: Any, value: Any) -> bool:
    kind = type(value)
    if keyword in ("enum", "const"):
        choices = wanted if keyword == "enum" else [wanted]
        return kind not in (dict, list) and any(type(each) is kind and each == value for each in choices)
    if keyword in _BOUNDS:
        return kind not in (int, float) or bool(_BOUNDS[keyword](value, wanted))
    if keyword in ("minLength", "minItems"):
        return kind is not (str if keyword == "minLength" else list) or bool(len(value) >= wanted)
    if keyword == "pattern":
        return kind is not str or bool(re.search(wanted, value))
    return keyword.startswith("x-") or (keyword, wanted) == ("$schema", _DIALECT)


def _field_fits(schema: Any, key: str, value: Any, partial: bool) -> bool:
    is_named = key in schema.get("properties", ())
    if is_named and not _fits(schema["properties"][key], value, partial):
        return False
    for pattern, rule in schema.get("patternProperties", {}).items():
        if re.search(pattern, key):
            is_named = True
            if not _fits(rule, value, partial):
                return False
    return is_named or _fits(schema.get("additionalProperties", True), value, partial)

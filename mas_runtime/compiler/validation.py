"""Validates a document against its JSON Schema, and words each error with its place, cause and remedy."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.schemas import accepts_type, coerce_to_schema, json_type, load_schema
from mas_runtime.compiler.yaml_loader import NO_BREAK_AFTER_KEY
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Problem, closest, suggest
from mas_runtime.core.schema_precheck import surely_valid

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_Path = tuple[str | int, ...]
_TYPE_WORDS = {
    "object": "a map",
    "array": "a list",
    "string": "text",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "null": "empty",
}
_BOUNDS = {"minimum": "at least", "exclusiveMinimum": "more than", "maximum": "at most"}
_BELONGS_IN_INFRA = ("api_base", "api_key", "api_key_env", "base_url")
_MAY_HOLD_SECRETS = {"headers", "env", "args", "proxy", "server", "cache"}
_NEVER_PRUNED: tuple[_Path, ...] = ((), ("spec",), ("metadata",))


def check(node: Node, schema: str, findings: Findings, *, name: str = "", partial: bool = False) -> Node:
    """Reports a document's errors, and returns it without the invalid parts, so that later stages can go on.

    A `partial` document is one layer of several, and may lack required keys.
    """
    node = coerce_to_schema(node, load_schema(schema), findings, name)
    if surely_valid(load_schema(schema), node.plain(), partial=partial):
        return node
    reporting = True
    while True:
        invalid: set[_Path] = set()
        for error in _errors(schema, node):
            if error.validator != "required" or not partial:
                for path, problem in _explain(error, node, name):
                    invalid.add(path)
                    findings.extend([problem] if reporting else [])
        pruned = _without(node, invalid.difference(_NEVER_PRUNED), ())
        if partial or not invalid.difference(_NEVER_PRUNED):
            return pruned
        # A dropped part may have been required by its parent, which then has to be dropped too.
        node, reporting = pruned, False


@functools.cache
def _validator(schema: str) -> Validator:
    from jsonschema import Draft202012Validator

    return Draft202012Validator(load_schema(schema))


def _errors(schema: str, node: Node) -> Iterator[ValidationError]:
    pending = list(_validator(schema).iter_errors(node.plain()))
    while pending:
        error = pending.pop(0)
        choices = _schema_of(error).get("anyOf", []) if error.validator == "anyOf" else []
        # The alternatives differ in type, so report only the errors of the one that has the value's type.
        intended = next((at for at, choice in enumerate(choices) if accepts_type(choice, error.instance)), None)
        if intended is None:
            yield error
        else:
            pending += [each for each in error.context if each.relative_schema_path[0] == intended]


def _schema_of(error: ValidationError) -> Json:
    return dict(error.schema) if isinstance(error.schema, dict) else {}


def _explain(error: ValidationError, root: Node, prefix: str) -> Iterator[tuple[_Path, Problem]]:
    """Turns a jsonschema error into Problems, each with the path of the part to drop."""
    path, node, schema = tuple(error.absolute_path), root, _schema_of(error)
    for step in path:
        node = node.value[step]
    name = ".".join([prefix, *(step for step in path if isinstance(step, str))]).removeprefix(".") or "the file"
    label = f"an entry of {name}" if path and isinstance(path[-1], int) else name
    fields = schema.get("properties", {})
    if error.validator == "additionalProperties":
        for key, child in node.items():
            if key not in fields and not key.startswith("x-"):
                cause = f"unknown key '{key}'" + (f" in {name}" if path or prefix else "")
                problem = Problem(child.place, cause, _unknown_key_remedy(key, fields))
                if _is_foreign_param(name, key, fields):
                    problem = Problem(child.place, f"'{key}' has no effect in {name}", problem.remedy, "warning")
                yield (*path, key), problem
    elif error.validator == "required":
        for key in schema["required"]:
            if key not in node:
                hint = f"Add `{key}: {fields[key]['const']}`." if "const" in fields[key] else f"Add `{key}:`."
                yield path, Problem(node[key].place, f"{label} needs '{key}'", f"{hint} {fields[key]['description']}")
    elif error.validator in ("type", "anyOf") and "enum" not in schema and "const" not in schema:
        wanted = [choice.get("type", "string") for choice in schema.get("anyOf", [schema])]
        cause = f"{label} must be {' or '.join(_TYPE_WORDS[each] for each in wanted)}, but is {_shown(node)}"
        if _MAY_HOLD_SECRETS.intersection(path) and node.text:
            cause, node = cause.partition(", but is")[0], Node("", node.place)
        yield path, Problem(node.place, cause, _type_remedy(node, wanted))
    elif error.validator != "type":
        yield path, Problem(node.place, *_out_of_range(str(error.validator), schema, node, label))


def _is_foreign_param(block: str, key: str, fields: Json) -> bool:
    """Whether an unknown key is likely one of the params that MAS-Lab's policies and patterns have, and no mistake."""
    is_params = re.fullmatch(r"the params of \w+|.*\bpolicies\.params", block)
    return bool(is_params) and not (closest(key, fields) or key in _BELONGS_IN_INFRA or (key,) in _NEVER_PRUNED)


def _out_of_range(keyword: str, schema: Json, node: Node, label: str) -> tuple[str, str]:
    if keyword in ("enum", "const"):
        allowed = [str(each).lower() if isinstance(each, bool) else each for each in schema.get("enum", [])]
        remedy = suggest(node.text, allowed) if allowed else f"Write `{schema['const']}`."
        return f"{label} cannot be {_shown(node)}", remedy
    if keyword in _BOUNDS:
        return f"{label} must be {_BOUNDS[keyword]} {schema[keyword]}, but is {node.text}", "Change the number."
    if keyword == "pattern":  # The value is not shown: it may be a key that was pasted in the wrong place.
        return f"{label} must be {schema['x-means']}", "Correct it."
    return f"{label} is empty", "Give it a value, or remove it."


def _unknown_key_remedy(key: str, fields: Json) -> str:
    if key in _BELONGS_IN_INFRA and "api_base" not in fields:
        return "Endpoints and keys belong in an infra file; see docs/infra.md."
    if key == "model" and "models" in fields:
        return "Did you mean 'models'? Write `models: [{model: NAME}]`."
    if match := closest(key, fields):
        return f"Did you mean '{match}'?"
    inner = next((name for name, field in fields.items() if key in field.get("properties", {})), None)
    if inner:
        return f"Indent it under '{inner}'."
    in_use = [name for name, field in fields.items() if "x-ignored" not in field]
    return f"{suggest(key, in_use, label='The keys here are')} Keys of your own start with x-."


def _type_remedy(node: Node, wanted: list[str]) -> str:
    if "$op" in node:
        return "`$op` works only in an overlay."
    if NO_BREAK_AFTER_KEY.match(node.text):
        return "A no-break space follows the colon; type an ordinary one."
    if "boolean" in wanted and node.text:
        return "Only `true` and `false`, without quotes, are booleans."
    if {"number", "integer"}.intersection(wanted):
        if re.fullmatch(r"[-+.\de]+", node.text) and node.raw_text is None:
            return "Remove the quotes."
        return "Write it in digits alone, such as 1500 or 0.5." if "number" in wanted else "Write it in digits alone."
    if "string" in wanted and (node.is_map or node.is_list):
        return "Quote text that holds `: ` or starts with a bracket, or start it with `|`."
    if "array" in wanted:
        return f"Write `[{node.text}]`." if 0 < len(node.text) < 60 else "Start each entry with `- `."
    return "Write `key: value` lines under it, with a space after each colon."


def _shown(node: Node) -> str:
    if not node.text:
        return _TYPE_WORDS[json_type(node.value)] if node.value != "" else "empty"
    # Cut between words: half of a secret could no longer be recognised and taken out.
    return repr(node.text if len(node.text) <= 60 else node.text[:57].rpartition(" ")[0] + "...")


def _without(node: Node, unwanted: set[_Path], path: _Path) -> Node:
    if not any(each[: len(path)] == path for each in unwanted):
        return node
    steps = node.items() if node.is_map else list(enumerate(node))
    kept = {step: _without(child, unwanted, (*path, step)) for step, child in steps if (*path, step) not in unwanted}
    return node.with_value(kept if node.is_map else list(kept.values()))

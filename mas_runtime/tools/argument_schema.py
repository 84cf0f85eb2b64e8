"""Derives the JSON Schema of a tool's arguments from its type hints and docstring."""

from __future__ import annotations

import inspect
import json
import re
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple

from mas_runtime.core.messages import Json

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
_SECTION = re.compile(r"^\s*(?:[:@](?:param|arg)|(?:Args|Arguments|Param(?:eter)?s):?\s*$)", re.M)
_GOOGLE_SECTION = re.compile(r"\n\s*Args:\n((?: +\w+: .*(?:\n|$))+)\Z")
_PARAMETER_BLOCKS = re.compile(
    r"^(?:Args|Arguments|Param(?:eter)?s):[ ]*\n(?:(?:[ ].*)?\n)*"  # Google: the indented lines below the heading.
    r"|^Parameters\n-+\n(?:(?:\w+(?: ?:.*)?(?!\n-)|[ ].*)?\n)*"  # NumPy: names, each with indented lines.
    r"|^[:@](?:param|arg|type)\b.*\n(?:[ ].*\n)*",  # Sphinx and Epydoc: one field.
    re.M,
)


class Signature(NamedTuple):
    schema: Json
    convert: Callable[[Json], dict[str, Any]]
    """Converts arguments that are valid under the schema to the Python types in the hints."""


class Docstring(NamedTuple):
    text: str
    parameters: dict[str, str]
    """The description of each parameter, by name."""
    first_release: str
    """The tool's description in the first release, which left out sections such as `Note:` and `Raises:`."""

    def description(self, described_elsewhere: Collection[str]) -> str:
        """The whole text. Only its list of parameters is left out, and only if nothing is lost by that."""
        if self.parameters and all(name in described_elsewhere for name in self.parameters):
            return _PARAMETER_BLOCKS.sub("", self.text + "\n").strip()
        return self.text


def read_docstring(docstring: str) -> Docstring:
    text = docstring.strip()
    if not _SECTION.search(docstring):
        return Docstring(text, {}, text)
    if plain := _GOOGLE_SECTION.search(docstring):  # The usual form, read without the cost of an import.
        lines = plain[1].splitlines()
        if len({len(line) - len(line.lstrip()) for line in lines}) == 1:
            parameters = dict(line.strip().split(": ", 1) for line in lines)
            return Docstring(text, parameters, docstring[: plain.start()].strip())
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    returns = f"Returns: {parsed.returns.description}" if parsed.returns and parsed.returns.description else ""
    summary = "\n\n".join(filter(None, (parsed.short_description, parsed.long_description, returns)))
    parameters = {each.arg_name: " ".join((each.description or "").split()) for each in parsed.params}
    return Docstring(text, parameters, summary)


def read_signature(
    parameters: list[inspect.Parameter], descriptions: Mapping[str, str], *, takes_kwargs: bool
) -> Signature:
    """Builds the schema. Simple hints take a fast path, since importing pydantic costs a tenth of a second."""
    properties: Json = {}
    for parameter in parameters:
        schema = _simple_hint_schema(parameter.annotation)
        default = parameter.default
        if schema is None or not (default is parameter.empty or _is_json(default)):
            return _schema_from_pydantic(parameters, descriptions, takes_kwargs)
        schema |= {"description": descriptions[parameter.name]} if descriptions.get(parameter.name) else {}
        properties[parameter.name] = schema if default in (parameter.empty, None) else schema | {"default": default}
    required = [each.name for each in parameters if each.default is each.empty]
    whole = {"type": "object", "properties": properties, "required": required, "additionalProperties": takes_kwargs}
    return Signature(whole, lambda arguments: with_integers(arguments, whole))


def _is_json(value: object) -> bool:
    try:
        return type(value) in (*_SCALARS, list, dict, type(None)) and bool(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return False


def _simple_hint_schema(hint: Any) -> Json | None:
    """Returns the schema of a scalar, string Literal, list, dict or optional hint, and None for any other."""
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if hint in (inspect.Parameter.empty, Any):
        return {}
    if isinstance(hint, type) and hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    if origin is Literal and all(type(each) is str for each in inner):
        return {"type": "string", "enum": list(inner)}
    if list in (hint, origin) and (items := _simple_hint_schema(inner[0] if inner else Any)) is not None:
        return {"type": "array", "items": items}
    if dict in (hint, origin) and inner in ((), (str, Any)):
        return {"type": "object"}
    if origin in (typing.Union, types.UnionType) and len(inner) == 2 and inner[1] is type(None):
        value_schema = _simple_hint_schema(inner[0])
        return value_schema and {"anyOf": [value_schema, {"type": "null"}]}
    return None


def with_integers(value: Any, schema: Json) -> Any:
    """Turns floats into ints where the schema says integer: JSON Schema accepts 3.0 as one, but `range` does not."""
    schema = schema.get("anyOf", [schema])[0]
    if isinstance(value, dict):
        return {key: with_integers(each, schema.get("properties", {}).get(key, {})) for key, each in value.items()}
    if isinstance(value, list):
        return [with_integers(each, schema.get("items", {})) for each in value]
    return int(value) if isinstance(value, float) and schema.get("type") == "integer" else value


def _schema_from_pydantic(
    parameters: list[inspect.Parameter], descriptions: Mapping[str, str], takes_kwargs: bool
) -> Signature:
    import pydantic
    from pydantic.fields import FieldInfo

    # Fields get numbered names and aliases, since pydantic reserves some: `schema`, `copy`, `model_config`.
    fields: dict[str, Any] = {}
    for number, each in enumerate(parameters):
        hint = Any if each.annotation is each.empty else each.annotation
        texts = [extra for extra in getattr(hint, "__metadata__", ()) if isinstance(extra, str)]
        described: dict[str, Any] = (
            {"description": note} if (note := descriptions.get(each.name) or " ".join(texts)) else {}
        )
        named = typing.Annotated[hint, pydantic.Field(alias=each.name, **described)]  # type: ignore[valid-type]
        fields[f"field{number}"] = (named, ... if each.default is each.empty else each.default)
    config = pydantic.ConfigDict(extra="allow" if takes_kwargs else "forbid")
    model = pydantic.create_model("Arguments", __config__=config, **fields)

    def convert(arguments: Json) -> dict[str, Any]:
        # The schema has checked the types. A strict model would refuse JSON's form of a date, enum or tuple.
        valid = model.model_validate(arguments, strict=False)
        passed = [
            (each.name, getattr(valid, f"field{number}"))
            for number, each in enumerate(parameters)
            if each.name in arguments or isinstance(each.default, FieldInfo)
        ]
        return dict(passed) | (valid.model_extra or {})

    schema = model.model_json_schema()
    for part in (schema, *schema["properties"].values()):
        part.pop("title", None)
    return Signature(schema, convert)

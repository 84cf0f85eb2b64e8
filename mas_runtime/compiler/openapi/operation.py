"""Turns one operation of an OpenAPI document into a tool: its arguments' schema, and where each argument goes."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any

from mas_runtime.compiler.openapi.document import Document, Listed, UnusableError, as_map
from mas_runtime.compiler.yaml_loader import resolve_scalar
from mas_runtime.core.messages import Json
from mas_runtime.core.nesting import MAX_JSON_DEPTH, nests_too_deep
from mas_runtime.spec.openapi_tools import FORM, PLACEHOLDER, ApiField, ApiOperation, ApiServer

MAX_DESCRIPTION = 1024
"""Azure OpenAI refuses a longer one."""
_STYLES = {
    "path": ("simple",),
    "header": ("simple",),
    "cookie": ("form",),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "form": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
}
# OpenAPI says to ignore the first three. With the others, a model could choose the host, the route or the method.
_RESERVED_HEADER = re.compile(
    r"accept|content-type|authorization|cookie|host|forwarded|content-length|transfer-encoding|connection|upgrade"
    r"|proxy-.*|x-forwarded-.*|x-(original|rewrite)-ur[il]|x-(http-)?method(-override)?",
    re.IGNORECASE,
)
_JSON_TYPE = re.compile(r"application/(json|[\w.-]+\+json)\s*(;.*)?")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_BOUND = re.compile(r"(min|max)(imum|Length|Items|Properties|Contains)|exclusiveM(in|ax)imum|multipleOf")
_DATA = ("enum", "const", "default")
_FOR_READERS = ("example", "examples", "xml", "externalDocs", "discriminator", "readOnly", "writeOnly", "$defs")


def read_operation(document: Document, listed: Listed, api: ApiServer, warn: Callable[[str], None]) -> ApiOperation:
    """Raises UnusableError if the operation is malformed, or needs something that is not supported."""
    schemas, fields = _Schemas(document, warn), dict[str, ApiField]()
    properties: Json = {}
    required = []
    for parameter in _parameters(document, listed, api):
        argument = _argument_name(parameter, {"body", *fields})
        fields[argument] = _field(parameter["name"], parameter["in"], parameter)
        media = next(iter(as_map(parameter.get("content")).values()), parameter)
        note = f"Sent as `{parameter['name']}`." if argument != parameter["name"] else ""
        properties[argument] = _described(
            schemas.copy(as_map(media).get("schema", {"type": "string"})), parameter, note
        )
        required += [argument] if parameter.get("required") is True or parameter["in"] == "path" else []
    body = as_map(document.resolved(listed.operation.get("requestBody")))
    body_type, media = _media(as_map(body.get("content")))
    if body_type:
        properties["body"] = _described(schemas.copy(media.get("schema", {"type": "object"})), body)
        required += ["body"] if body.get("required") is True else []
    parameters = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    encodings = as_map(media.get("encoding")) if body_type == FORM else {}
    return ApiOperation(
        api,
        listed.id,
        listed.id,
        listed.method,
        listed.route,
        _description(listed),
        parameters | schemas.definitions(),
        fields,
        body_type,
        {
            name: _field(name, "form", each)
            for name, each in encodings.items()
            if as_map(each).keys() & {"style", "explode"}
        },
        document.routes_within(listed),
    )


def _parameters(document: Document, listed: Listed, api: ApiServer) -> list[Json]:
    """The parameters that the model fills. The operation's own override those of its path."""
    # Documents often leave out a parameter that the route names.
    found = {("path", name): {"in": "path", "name": name} for name in PLACEHOLDER.findall(listed.route)}
    from_infra = {name.lower() for name in api.headers}
    for written in (listed.path_item.get("parameters") or [], listed.operation.get("parameters") or []):
        if not isinstance(written, list):
            raise UnusableError("its parameters are not a list")
        for parameter in (as_map(document.resolved(each)) for each in written):
            location, name = parameter.get("in"), parameter.get("name")
            if location not in ("path", "query", "header", "cookie") or not isinstance(name, str) or not name:
                raise UnusableError("a parameter needs a `name`, and an `in` of path, query, header or cookie")
            if location in ("header", "cookie") and not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise UnusableError(f"{name!r} cannot be the name of a {location}")
            is_reserved = location == "header" and (name.lower() in from_infra or _RESERVED_HEADER.fullmatch(name))
            if not is_reserved and (location != "path" or (location, name) in found):
                found[location, name] = parameter
    return list(found.values())


def _argument_name(parameter: Json, taken: Collection[str]) -> str:
    """A name that providers accept: Anthropic allows up to 64 letters, digits, `_`, `.` and `-`."""
    name: str = parameter["name"]
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
        spelt = name.replace("<", "_lt").replace(">", "_gt")
        name = re.sub(r"[^\w.-]+", "_", spelt, flags=re.ASCII).strip("_")[:50] or "argument"
    if name in taken:
        name = f"{name[:50]}_{parameter['in']}"
    return f"{name}_{len(taken)}" if name in taken else name


def _field(name: str, location: Any, written: Json) -> ApiField:
    if "content" in written:
        return ApiField(name, location, "json", False)
    style = written.get("style", _STYLES[location][0])
    if style not in _STYLES[location]:
        raise UnusableError(f"the style {style} of '{name}' is not supported")
    return ApiField(name, location, style, written.get("explode", style == "form") is True)


def _media(content: Json) -> tuple[str, Json]:
    """The type of body to send, and its description. JSON is preferred, since it keeps the values' types."""
    as_json = [name for name in content if _JSON_TYPE.fullmatch(name.lower())]
    if as_json:
        chosen = "application/json" if "application/json" in as_json else as_json[0]
        return chosen, as_map(content[chosen])
    for name, media in content.items():
        if name.lower().startswith(FORM) or name in ("*/*", "application/*"):
            return "application/json" if "*" in name else FORM, as_map(media)
    if content:
        raise UnusableError(f"its body is {' or '.join(content)}, and only JSON and forms can be sent")
    return "", {}


def _description(listed: Listed) -> str:
    texts = (str(listed.operation.get(key) or "").strip() for key in ("summary", "description"))
    text = "\n".join(dict.fromkeys(filter(None, texts))) or f"{listed.method} {listed.route}"
    text = f"Deprecated. {text}" if listed.operation.get("deprecated") is True else text
    return text if len(text) <= MAX_DESCRIPTION else text[: MAX_DESCRIPTION - 3] + "..."


def _described(schema: object, owner: Json, note: str = "") -> Json:
    text = f"{owner.get('description') or as_map(schema).get('description') or ''} {note}".strip()
    return as_map(schema) | ({"description": text} if text else {})


class _Schemas:
    """Copies schemas out of the document, and collects those that they refer to as the tool's own `$defs`."""

    def __init__(self, document: Document, warn: Callable[[str], None]) -> None:
        self._document, self._warn = document, warn
        self._names: dict[str, str] = {}
        self._waiting: list[str] = []

    def definitions(self) -> Json:
        found: Json = {}
        while self._waiting:
            reference = self._waiting.pop()
            self._document.resolved({"$ref": reference})  # Refuses a loop of references that holds no schema.
            found[self._names[reference]] = self.copy(self._document.target(reference))
        return {"$defs": found} if found else {}

    def copy(self, schema: object) -> Any:
        if nests_too_deep(schema):
            raise UnusableError(f"a schema nests past the limit of {MAX_JSON_DEPTH} levels")
        return self._copy(schema)

    def _copy(self, schema: object) -> Any:
        if not isinstance(schema, dict):
            return [self._copy(each) for each in schema] if isinstance(schema, list) else schema
        # The server sets read-only properties, so a request leaves them out even if they are `required`.
        read_only = [name for name, each in as_map(schema.get("properties")).items() if self._is_read_only(each)]
        copied: Json = {}
        for key, value in schema.items():
            if key == "$ref" and isinstance(value, str):
                copied[key] = f"#/$defs/{self._name_of(value)}"
            elif key in _BY_NAME:
                copied[key] = {name: self._copy(each) for name, each in as_map(value).items() if name not in read_only}
            elif key == "required" and isinstance(value, list):
                copied[key] = [name for name in value if name not in read_only]
            elif _BOUND.fullmatch(key) and isinstance(value, str | float):
                copied[key] = self._bound(key, value)
            elif key not in _FOR_READERS and not key.startswith("x-"):
                copied[key] = value if key in _DATA else self._copy(value)
        return copied

    def _bound(self, key: str, written: str | float) -> object:
        """Generated documents often have "10" or 10.0 for 10, which JSON Schema does not take as a length."""
        value = resolve_scalar(written.strip()) if isinstance(written, str) else written
        if isinstance(value, str):
            self._warn(f"the {key} {written!r} is not a number, so it is not enforced")
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _is_read_only(self, schema: object) -> bool:
        return as_map(schema).get("readOnly", as_map(self._document.resolved(schema)).get("readOnly")) is True

    def _name_of(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"\W", "_", reference.rpartition("/")[2], flags=re.ASCII) or "Schema"
            self._names[reference] = f"{name}_{len(self._names)}" if name in self._names.values() else name
            self._waiting.append(reference)
        return self._names[reference]

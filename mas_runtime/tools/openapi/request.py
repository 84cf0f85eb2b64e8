"""Builds an operation's HTTP request. Every argument is encoded, so none can change the host or the route."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

from mas_runtime.core.messages import Json
from mas_runtime.core.version import __version__
from mas_runtime.net.address import Url
from mas_runtime.spec.openapi_tools import FORM, PLACEHOLDER, ApiField, ApiOperation, route_pattern

_SEPARATORS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
_ROUTE_PUNCTUATION = "%/:=&~+!$,;'@()*"


class BadArgumentError(Exception):
    """An argument fits the schema, and still cannot be sent. The message is for the model."""


class Request(NamedTuple):
    url: Url
    headers: dict[str, str]
    body: bytes


def build_request(operation: ApiOperation, arguments: Json, base: Url, fixed_headers: dict[str, str]) -> Request:
    """`fixed_headers` have lower-case names. They, and the query of `base`, win over arguments."""
    given = [(field, arguments[name]) for name, field in operation.fields.items() if arguments.get(name) is not None]
    # Some documents tell operations apart with a query or a fragment in the route.
    route, _, route_query = operation.route.partition("#")[0].partition("?")
    query = [each for each in (base.query, quote(route_query, _ROUTE_PUNCTUATION)) if each]
    query += _unless_fixed("&".join(query), [(field, value) for field, value in given if field.location == "query"])
    url = base._replace(path=base.path.rstrip("/") + _path(operation, route, given), query="&".join(query))
    headers = {"accept": "application/json, */*;q=0.5", "user-agent": f"mas-ctl/{__version__}"}
    headers |= {field.name.lower(): _header(field, value) for field, value in given if field.location == "header"}
    headers |= fixed_headers
    if cookies := [(field, value) for field, value in given if field.location == "cookie"]:
        fixed = headers.get("cookie", "")
        headers["cookie"] = "; ".join(filter(None, (fixed, *_unless_fixed(fixed.replace(";", "&"), cookies))))
    if not operation.body_type or "body" not in arguments:
        return Request(url, headers, b"")
    return Request(url, headers | {"content-type": operation.body_type}, _body(operation, arguments["body"]))


def _path(operation: ApiOperation, route: str, given: list[tuple[ApiField, object]]) -> str:
    values = {field.name: ",".join(_simple(field, value)) for field, value in given if field.location == "path"}
    parts = PLACEHOLDER.split(route)
    if missing := [name for name in parts[1::2] if not values.get(name)]:
        raise BadArgumentError(f"{missing[0]} is empty, and the path needs it")
    parts[::2] = [quote(text, _ROUTE_PUNCTUATION) for text in parts[::2]]
    parts[1::2] = [values[name] for name in parts[1::2]]
    path = "".join(parts)
    # Servers resolve these two even when they are percent-encoded.
    if {".", ".."}.intersection(path.split("/")):
        raise BadArgumentError("a value in the path cannot be '.' or '..'")
    if any(route_pattern(other).fullmatch(each) for other in operation.other_routes for each in (path, unquote(path))):
        raise BadArgumentError(f"{path} is the route of another operation")
    return path


def _header(field: ApiField, value: object) -> str:
    text = unquote(",".join(_simple(field, value)))
    if not (text.isascii() and text.isprintable()):
        raise BadArgumentError(f"{field.name} goes in a header, so it must be one line of ASCII")
    return text


def _body(operation: ApiOperation, body: object) -> bytes:
    if operation.body_type != FORM:
        return json.dumps(body, ensure_ascii=False).encode("utf-8", "replace")
    if not isinstance(body, dict):
        raise BadArgumentError("body is sent as a form, so it must be an object")
    pairs: list[str] = []
    for name, value in body.items():
        default = ApiField(name, "form", "json" if isinstance(value, dict) else "form", True)
        pairs += _pairs(operation.form_fields.get(name, default), value) if value is not None else ()
    return "&".join(pairs).encode()


def _unless_fixed(fixed: str, given: list[tuple[ApiField, object]]) -> list[str]:
    """The arguments as `name=value`, without those whose name is already in the query `fixed`, such as a key."""
    names = {name.strip() for name, _ in parse_qsl(fixed, keep_blank_values=True)}
    return [pair for each in given for pair in _pairs(*each) if unquote(pair.partition("=")[0]) not in names]


def _pairs(field: ApiField, value: object) -> list[str]:
    """A value as encoded `name=value` pairs, in the field's style."""
    if field.style == "deepObject":
        return list(_bracketed(field.name, value))
    if field.style != "json" and field.explode and isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else [(field.name, each) for each in value]
        return [f"{_encoded(name)}={_encoded(each)}" for name, each in pairs]
    return [f"{_encoded(field.name)}={_SEPARATORS.get(field.style, ',').join(_simple(field, value))}"]


def _bracketed(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", each)
    elif value is not None:
        yield f"{_encoded(name)}={_encoded(value)}"


def _simple(field: ApiField, value: object) -> list[str]:
    """The encoded items of a value, for the caller to join."""
    if field.style == "json":
        return [_encoded(json.dumps(value, ensure_ascii=False, separators=(",", ":")))]
    if isinstance(value, dict):
        return [f"{_encoded(key)}{'=' if field.explode else ','}{_encoded(each)}" for key, each in value.items()]
    return [_encoded(each) for each in (value if isinstance(value, list) else [value])]


def _encoded(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # JSON Schema takes 3.0 for an integer, and servers do not.
        value = int(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return quote(text, safe="", errors="replace")

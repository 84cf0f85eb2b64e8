"""Reads an OpenAPI document, lists its operations, and resolves its references."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from mas_runtime.compiler.files import Files
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.openapi.plain_yaml import plain_yaml
from mas_runtime.compiler.yaml_loader import parse_yaml
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.text import decode
from mas_runtime.core.tools import normalize_name
from mas_runtime.spec.openapi_tools import PLACEHOLDER, route_pattern

MAX_DOCUMENT_BYTES = 50_000_000
_METHODS = ("get", "head", "post", "put", "patch", "delete", "options")


class UnusableError(Exception):
    """An operation cannot be a tool. The message says why."""


class Listed(NamedTuple):
    """An operation as the document has it."""

    id: str
    method: str
    route: str
    operation: Json
    path_item: Json


class Document:
    """A parsed document. Only the operations that an agent chooses are looked at closely."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self.operations: list[Listed] = []
        self._routes: dict[tuple[str, int], list[str]] = {}
        taken: set[str] = set()
        for route, written in root["paths"].items():
            item = as_map(self.resolved(written)) if route.startswith("/") else {}
            for method in (each for each in item if each in _METHODS and isinstance(item[each], dict)):
                name = _unique_id(item[method].get("operationId"), method, route, taken)
                self.operations.append(Listed(name, method.upper(), route, item[method], item))
                self._routes.setdefault((method.upper(), route.count("/")), []).append(PLACEHOLDER.sub("{}", route))

    @property
    def server_url(self) -> str:
        """The first of the document's `servers`, with its variables' defaults. Empty unless that is a whole URL."""
        servers = self._root.get("servers")
        first = as_map(servers[0] if isinstance(servers, list) and servers else None)
        variables = as_map(first.get("variables"))
        url = PLACEHOLDER.sub(
            lambda name: str(as_map(variables.get(name[1])).get("default", "{")), str(first.get("url"))
        )
        # A `${VAR}` left in it would be expanded, which would let the document send the user's variables anywhere.
        return url if re.fullmatch(r"https?://[^{}\s]+", url) else ""

    def routes_within(self, listed: Listed) -> tuple[str, ...]:
        """The routes of other operations with the same method that this one's template also matches."""
        own, pattern = PLACEHOLDER.sub("{}", listed.route), route_pattern(listed.route)
        alike = self._routes[listed.method, listed.route.count("/")] if "{" in own else ()
        return tuple(route for route in filter(pattern.fullmatch, alike) if route != own)

    def target(self, reference: str) -> Any:
        """What a `$ref` points to. Raises UnusableError if it is broken or leaves the document."""
        if not reference.startswith("#/"):
            raise UnusableError(f"it refers to {reference}, outside the document; bundle that into one file")
        found: Any = self._root
        try:
            for step in unquote(reference).split("/")[1:]:
                found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, ValueError, TypeError):
            raise UnusableError(f"it refers to {reference}, which the document lacks") from None
        return found

    def resolved(self, value: Any) -> Any:
        """The value, or if it is a reference, what that leads to."""
        seen = set()
        while isinstance(reference := as_map(value).get("$ref"), str):
            if reference in seen:
                raise UnusableError(f"{reference} refers only to itself")
            seen.add(reference)
            value = self.target(reference)
        return value


def as_map(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _unique_id(written: object, method: str, route: str, taken: set[str]) -> str:
    """The `operationId`, or one made of the method and the route. A repeated one gets a number."""
    name = re.sub(r"[*?\[\]]", "_", str(written)) if written else "_".join([method, *re.findall(r"\w+", route)])
    unique, count = name, 1
    while normalize_name(unique) in taken:
        count += 1
        unique = f"{name}_{count}"
    taken.add(normalize_name(unique))
    return unique


def read_document(path: Path, files: Files, findings: Findings) -> Document | None:
    """The document, or None after reporting why it cannot be read."""

    def work(own: Findings) -> Document:
        root = as_map(_parsed(decode(files.read_large(path, MAX_DOCUMENT_BYTES), str(path)), str(path), own))
        if "swagger" in root:
            cause, remedy = "this is Swagger 2.0", "Convert it to OpenAPI 3, for example with swagger2openapi."
        elif not re.match(r"3\.[01]\b", str(root.get("openapi"))):
            cause, remedy = (
                "this is not an OpenAPI 3.0 or 3.1 document",
                "One starts with a line like `openapi: 3.1.0`.",
            )
        elif not as_map(root.get("paths")):
            cause, remedy = "this OpenAPI document has no paths", "Describe its operations under `paths`."
        else:
            try:
                return Document(root)
            except UnusableError as error:
                cause, remedy = f"one of the paths cannot be read: {error}", ""
        raise ManifestError([Problem(Place(str(path), 1, 1), cause, remedy)])

    return files.once("openapi", path, findings, work)


def _parsed(text: str, name: str, findings: Findings) -> object:
    import orjson

    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        # The slow parser words the errors of both forms, and takes the comments that a JSON file may have.
        return (not text.lstrip().startswith(("{", "/")) and plain_yaml(text)) or parse_yaml(
            text, name, findings
        ).plain()

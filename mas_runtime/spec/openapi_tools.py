"""The operations of OpenAPI documents, as a Plan holds them.

A Plan holds all that a call needs, so a waiting turn sends the request that was approved even if the document changes.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from mas_runtime.core.messages import Json
from mas_runtime.core.tool_names import legal_characters
from mas_runtime.core.tools import ToolEffect
from mas_runtime.spec.code import Code
from mas_runtime.spec.tool_sources import ListedTool, ToolOptions

PREFIX = "openapi:"
FORM = "application/x-www-form-urlencoded"
PLACEHOLDER = re.compile(r"\{([^{}/]*)\}")


@dataclass(frozen=True, slots=True)
class ApiServer:
    """Where an API is served. `url` and `headers` may hold `env:VAR` and `${VAR}` references."""

    id: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    timeout: float = 30.0


@dataclass(frozen=True, slots=True)
class ApiField:
    """A parameter, or a field of a form, and how its value is written."""

    name: str
    """Its name in the request."""
    location: Literal["path", "query", "header", "cookie", "form"]
    style: str
    """One of OpenAPI's styles, or `json`."""
    explode: bool


@dataclass(frozen=True, slots=True)
class ApiOperation:
    """One operation of an API, which is one tool."""

    api: ApiServer
    id: str
    name: str
    """The name that the model sees: `id`, made legal and unique."""
    method: str
    route: str
    description: str
    parameters: Json
    """The JSON Schema of the tool's arguments."""
    fields: dict[str, ApiField] = field(default_factory=dict)
    """The parameters, by the name of the argument that fills each."""
    body_type: str = ""
    form_fields: dict[str, ApiField] = field(default_factory=dict)
    """The fields of a form body that have a style of their own."""
    other_routes: tuple[str, ...] = ()
    """Routes of other operations that an argument could spell, such as `/users/me` for `/users/{id}`."""
    options: ToolOptions = field(default_factory=ToolOptions)

    code: ClassVar[None] = None
    params: ClassVar[Json] = {}
    server: ClassVar[None] = None

    @property
    def listed_name(self) -> str:
        return f"{PREFIX}{self.api.id}/{self.id}"

    @property
    def origin(self) -> str:
        return f"tool/{self.listed_name}"

    @property
    def method_effect(self) -> ToolEffect:
        return "read" if self.method in ("GET", "HEAD") else "write"

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that a rule can match it by."""
        own = (self.id, legal_characters(self.id))
        in_full = (f"{PREFIX}{self.api.id}/{each}" for each in reversed(own))
        return tuple(dict.fromkeys((self.name, *own, PREFIX + self.api.id, *in_full)))

    def list_tools(self) -> list[ListedTool]:
        return [ListedTool(self.names, (self.method_effect,))]

    def allowlist_names(self) -> list[tuple[str, ...]]:
        return [self.names]

    def identity(self) -> list[object]:
        return [self.api.id, self.api.url, self.method, self.route]

    def describe(self, name_code: Callable[[Code], str]) -> str:
        return f"{self.method} {self.route} of the API {self.api.id}"

    def diff_settings(self) -> ApiOperation:
        return self


def route_pattern(route: str) -> re.Pattern[str]:
    """Matches the paths that a route's template stands for."""
    return re.compile("[^/]+".join(map(re.escape, PLACEHOLDER.split(route)[::2])))

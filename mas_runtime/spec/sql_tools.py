"""The `sql` entry of an agent's `tools`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from mas_runtime.core.messages import Json
from mas_runtime.core.tools import ToolEffect
from mas_runtime.spec.code import Code
from mas_runtime.spec.endpoint import variables_in
from mas_runtime.spec.tool_sources import ListedTool, ToolOptions

DEFAULT_MAX_ROWS = 200
POSTGRES_SCHEME = re.compile(r"^postgres(ql)?(\+\w+)?://")
"""SQLAlchemy's form, which names a driver after `+`, is what DATABASE_URL often holds."""


@dataclass(frozen=True, slots=True)
class SqlTools:
    """`sql_schema` and `sql`, on one database."""

    dialect: Literal["SQLite", "PostgreSQL"]
    database: str
    """SQLite's file or Postgres's URL. It may refer to variables."""
    write: bool = False
    max_rows: int = DEFAULT_MAX_ROWS
    options: ToolOptions = field(default_factory=ToolOptions)

    code: ClassVar[None] = None
    params: ClassVar[Json] = {}
    server: ClassVar[None] = None
    listed_name: ClassVar[str] = "sql"
    origin: ClassVar[str] = "tool/sql"

    @property
    def is_relative_file(self) -> bool:
        """Whether `database` is a path from the Plan's root."""
        return self.dialect == "SQLite" and not self.database.startswith("/") and not variables_in(self.database)

    @property
    def query_effect(self) -> ToolEffect:
        return "write" if self.write else "read"

    def list_tools(self) -> list[ListedTool]:
        return [ListedTool(("sql_schema",), ("read",)), ListedTool(("sql",), (self.query_effect,))]

    def allowlist_names(self) -> list[tuple[str, ...]]:
        return [(self.listed_name,)]

    def identity(self) -> list[object]:
        return ["sql", self.database, self.write]

    def describe(self, name_code: Callable[[Code], str]) -> str:
        return f"the {self.dialect} database {self.database}, {'writable' if self.write else 'read-only'}"

    def diff_settings(self) -> SqlTools:
        return self

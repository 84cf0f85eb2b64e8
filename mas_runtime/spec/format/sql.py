"""The params of the `sql` tool."""

from __future__ import annotations

from mas_runtime.spec.format.base import Block, Count, Text
from mas_runtime.spec.sql_tools import DEFAULT_MAX_ROWS


class SqlParams(Block):
    """The `params` of the `sql` tool."""

    path: Text | None = None
    """An SQLite file, relative to the file that names it. May be `env:VAR`."""
    url: Text | None = None
    """A Postgres URL, such as `postgresql://agent@db.example.com/ops`. May be `env:VAR`."""
    write: bool = False
    """Allow statements that change the database."""
    max_rows: Count = DEFAULT_MAX_ROWS
    """The most rows that one statement returns."""

"""The `sql_schema` and `sql` tools, on SQLite or Postgres."""

from mas_runtime.tools.sql.tools import SqlClient

__all__ = ["SqlClient"]

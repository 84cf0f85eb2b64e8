"""Describes the two tools to the model, opens the database, and words the results."""

from __future__ import annotations

import functools
import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from mas_runtime.core.errors import SetupError, import_extra
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import display_path
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.tools import DEFAULT_TIMEOUT_S, Tool, ToolResult
from mas_runtime.spec.endpoint import expand, variables_in
from mas_runtime.spec.plan import Plan
from mas_runtime.spec.sql_tools import POSTGRES_SCHEME, SqlTools
from mas_runtime.tools.builtin import BuiltinTool, object_schema, spec_of
from mas_runtime.tools.sql.database import Database, OutcomeUnknownError, Rows, StatementError, cell

# The database stops a statement itself, and then it is certain that nothing changed. The caller's time-out comes later.
_GRACE_S = 3.0
_QUERY = {"query": {"type": "string", "description": "One SQL statement."}}


class SqlClient:
    """An agent's database."""

    def __init__(self, source: SqlTools, plan: Plan, key: str, env: Mapping[str, str], secrets: Secrets) -> None:
        self._source, self._plan, self._env, self._secrets = source, plan, env, secrets
        self._place = plan.origin(key, source.origin, "database")
        self._seconds = source.options.timeout or DEFAULT_TIMEOUT_S
        self._database: Database | None = None

    def tools(self) -> list[Tool]:
        source = self._source
        access = "It may change the database, and is committed at once" if source.write else "It is read-only"
        about = (
            f"Run one statement on the {source.dialect} database. {access}. Returns the column names, and then up to "
            f"{source.max_rows} rows, each as a JSON array. Look at sql_schema first."
        )
        offers = [
            ("List the database's tables and views, with their columns.", {}, self._schema),
            (about, _QUERY, self._run),
        ]
        tools: list[Tool] = []
        for listed, (description, properties, work) in zip(source.list_tools(), offers, strict=True):
            spec = spec_of(listed, source.options, description, object_schema(properties), self._seconds + _GRACE_S)
            tools.append(BuiltinTool(spec, functools.partial(_call, work)))
        return tools

    def prepare(self) -> Database:
        """Finds the database, without connecting to it. Raises SetupError if it cannot be used."""
        if self._database is None:
            written = self._source.database
            if not (target := expand(written, self._env).strip()):
                cause = f"the database of sql comes from {variables_in(written)[0]}, which is not set"
                raise SetupError(f"{self._place}: {cause}. Set it in the environment or in .env.")
            self._database = self._sqlite(target) if self._source.dialect == "SQLite" else self._postgres(target)
        return self._database

    def _sqlite(self, target: str) -> Database:
        from mas_runtime.tools.sql.sqlite import Sqlite

        from_a_variable = variables_in(self._source.database)
        path = Path(os.path.abspath(os.path.expanduser(target))) if from_a_variable else self._plan.path(target)
        if not os.path.isfile(path):
            shown = self._secrets.redact(target if "://" in target else display_path(path))
            raise SetupError(f"{self._place}: there is no SQLite file {shown}. Create it, or correct the path.")
        return Sqlite(path, self._source.write, self._seconds)

    def _postgres(self, target: str) -> Database:
        module = import_extra("mas_runtime.tools.sql.postgres", "postgres", "The sql tool on Postgres")
        url, is_postgres = POSTGRES_SCHEME.subn("postgresql://", target)
        if not is_postgres or not module.is_valid_url(url):
            # The value stays out of the message, since it may hold a password.
            raise SetupError(
                f"{self._place}: the url of sql is not one such as postgresql://USER:PASSWORD@HOST/DATABASE. "
                "Percent-encode punctuation in a password. For SQLite, set `path` instead."
            )
        database: Database = module.Postgres(url, self._source.write, self._seconds)
        return database

    async def _schema(self, _: Json) -> str:
        return "\n".join(await self.prepare().schema()) or "The database has no tables that you may read."

    async def _run(self, arguments: Json) -> str:
        statement, limit = arguments["query"], self._source.max_rows
        # Drivers stop at a NUL, and would run less than the statement that a person approved.
        if "\0" in statement or not statement.strip("; \t\r\n"):
            raise StatementError("query must be an SQL statement, with no NUL character in it")
        return _as_text(await self.prepare().run(statement, limit + 1), limit)


async def _call(work: Callable[[Json], Awaitable[str]], arguments: Json) -> ToolResult:
    try:
        return {"status": "ok", "content": await work(arguments)}
    except StatementError as error:
        result: ToolResult = {"status": "error", "content": f"Error: {str(error).rstrip('.')}."}
        return result | {"no_reply": True} if isinstance(error, OutcomeUnknownError) else result


def _as_text(result: Rows, limit: int) -> str:
    table = [map(cell, result.columns), *result.rows[:limit]] if result.columns else []
    lines = [f"[{', '.join(row)}]" for row in table]
    if len(result.rows) > limit:
        lines.append(f"These are the first {limit} rows, and there are more. Filter, aggregate, or use OFFSET.")
    if result.changed is not None:
        lines.append(f"Done. Rows changed: {result.changed}.")
    elif not result.rows:
        lines.append("No rows.")
    return "\n".join(lines)

"""Runs the model's statements on Postgres."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import TextLoader

from mas_runtime.tools.sql.database import (
    ONE_STATEMENT,
    OutcomeUnknownError,
    Rows,
    StatementError,
    StatementTimeoutError,
    cell,
    cut_cell,
)

_Connection = psycopg.AsyncConnection[tuple[Any, ...]]
_CONNECT_TIMEOUT_S = 10
# Postgres nests comments, so one that holds `/*` is not skipped, and the statement then counts as a query.
_FIRST_WORD = re.compile(r"(?:[\s(]|--[^\r\n]*|/\*(?:(?!/\*|\*/).)*+\*/)*+(\w*)", re.DOTALL)
_QUERIES = ("select", "with", "table", "values", "")
_REPORTS = ("explain", "show")
_CHANGES = (
    *("insert", "update", "delete", "merge", "truncate", "call"),
    *("create", "alter", "drop", "comment", "refresh", "analyze"),
)
_MAY_CHANGE = re.compile(r"\b(insert|update|delete|merge|into)\b", re.IGNORECASE)
_KEPT_AS_TEXT = ("date", "time", "timetz", "timestamp", "timestamptz", "interval")  # Python has no `infinity`.

# A read-only transaction does not stop a superuser's functions from writing files or ending sessions, and SET ROLE can
# be undone by the query. Inside a SECURITY DEFINER function it cannot. The rollback removes the function.
_GIVE_UP_SUPERUSER = """
    CREATE FUNCTION pg_temp.mas_read(query text, most bigint) RETURNS TABLE (names text[], cells text[])
    LANGUAGE plpgsql SECURITY DEFINER SET row_security = off AS $$
    DECLARE item record; results refcursor;
    BEGIN
        OPEN results NO SCROLL FOR EXECUTE query;
        WHILE most > 0 LOOP
            FETCH results INTO item;
            EXIT WHEN NOT FOUND;
            RETURN QUERY SELECT array_agg(key), array_agg(value::text) FROM json_each(row_to_json(item));
            most := most - 1;
        END LOOP;
    END $$;
    ALTER FUNCTION pg_temp.mas_read OWNER TO pg_read_all_data;
    SELECT set_config('search_path', string_agg(quote_ident(name), ','), true)
    FROM unnest(current_schemas(false)) name"""

_SCHEMA = """
    SELECT format(E'%s %s (%s\\n  %s\\n);',
        CASE WHEN c.relkind IN ('v', 'm') THEN 'VIEW' ELSE 'TABLE' END,
        c.oid::regclass,
        ' /* ' || obj_description(c.oid, 'pg_class') || ' */',
        array_to_string(ARRAY(
            SELECT concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
                (SELECT '(' || string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) || ')'
                    FROM pg_enum WHERE enumtypid = atttypid),
                CASE WHEN attnotnull THEN 'NOT NULL' END,
                '/* ' || col_description(c.oid, attnum) || ' */')
            FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND has_column_privilege(c.oid, attnum, 'SELECT')
            ORDER BY attnum
        ) || ARRAY(
            SELECT pg_get_constraintdef(oid) FROM pg_constraint
            WHERE conrelid = c.oid AND contype IN ('p', 'f', 'u', 'c') ORDER BY contype DESC, conname
        ), E',\\n  '))
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
        AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY n.nspname, c.relname"""


def is_valid_url(url: str) -> bool:
    try:
        # With a bare `@` in the password, its end is taken for the host, which errors would then quote.
        return "@" not in str(conninfo_to_dict(url).get("host", ""))
    except psycopg.Error:
        return False


class Postgres:
    """Without `write`, each statement runs in a read-only transaction that is never committed."""

    def __init__(self, url: str, write: bool, seconds: float) -> None:
        self._url, self._write, self._seconds = url, write, seconds

    async def schema(self) -> list[str]:
        async with self._transaction() as connection:
            return [text for (text,) in await (await connection.execute(_SCHEMA)).fetchall()]

    async def run(self, statement: str, limit: int) -> Rows:
        word = self._first_word(statement)
        async with self._transaction() as connection:
            if self._write:
                changes = word in _CHANGES or (word in ("select", "with") and _MAY_CHANGE.search(statement))
                if changes or word in _REPORTS:
                    rows = await _whole(connection, statement, limit)
                else:  # A query may call a function that writes, for rows beyond the limit too.
                    rows = await _through_cursor(connection, statement, limit, finish=True)
                await _commit(connection)
                return rows
            is_superuser = connection.info.parameter_status("is_superuser") == "on"
            if is_superuser:
                await _give_up_superuser(connection)
            # A query has run by now, and after that Postgres lets nothing make the transaction writable again.
            await connection.execute("SET TRANSACTION READ ONLY")
            if is_superuser:
                return await _without_superuser(connection, statement, limit)
            if word in _REPORTS:
                return await _whole(connection, statement, limit)
            return await _through_cursor(connection, statement, limit, finish=False)

    def _first_word(self, statement: str) -> str:
        """Refuses the wrong kind of statement with a clear message. Without `write`, Postgres would refuse it too."""
        found = _FIRST_WORD.match(statement)
        word = found[1].lower() if found else ""
        allowed = (*_QUERIES, *_REPORTS, *(_CHANGES if self._write else ()))
        if word not in allowed:
            cause = "this kind of statement is not allowed" if self._write else "the database is read-only"
            raise StatementError(f"{cause}. Start with one of: {', '.join(filter(None, allowed)).upper()}")
        return word

    @contextlib.asynccontextmanager
    async def _transaction(self) -> AsyncIterator[_Connection]:
        try:
            connection = await psycopg.AsyncConnection.connect(
                self._url,
                connect_timeout=min(_CONNECT_TIMEOUT_S, math.ceil(self._seconds)),
                client_encoding="UTF8",
                fallback_application_name="mas-ctl",
            )
        except psycopg.Error as error:
            raise StatementError(f"cannot connect to the database: {str(error).splitlines()[0]}") from None
        try:
            for name in _KEPT_AS_TEXT:
                connection.adapters.register_loader(name, TextLoader)
            milliseconds = str(math.ceil(min(self._seconds, 86_400) * 1000))
            await connection.execute("SELECT set_config('statement_timeout', %s, true)", [milliseconds])
            yield connection
        except psycopg.Error as error:
            raise self._explained(error) from None
        finally:
            await connection.close()  # This rolls back whatever was not committed.

    def _explained(self, error: psycopg.Error) -> StatementError:
        cause = error.diag.message_primary or str(error)
        if isinstance(error, psycopg.errors.QueryCanceled):
            return StatementTimeoutError(self._seconds)
        if re.search("multiple commands|multi-query", cause):
            return StatementError(ONE_STATEMENT)
        parts = (cause, error.diag.message_detail, error.diag.message_hint)
        return StatementError(". ".join(part.rstrip(".") for part in parts if part))


async def _through_cursor(connection: _Connection, statement: str, limit: int, *, finish: bool) -> Rows:
    """Postgres allows only a single query in a cursor, and sends no more rows than are fetched."""
    async with connection.cursor("mas_rows") as cursor:
        await cursor.execute(statement.encode("utf-8", "replace"))
        rows = _rows(cursor.description, await cursor.fetchmany(limit))
        if finish:
            await connection.execute("MOVE ALL IN mas_rows")
        return rows


async def _whole(connection: _Connection, statement: str, limit: int) -> Rows:
    # Postgres refuses to prepare more than one statement.
    cursor = await connection.execute(statement.encode("utf-8", "replace"), prepare=True)
    rows = _rows(cursor.description, await cursor.fetchmany(limit) if cursor.description else [])
    is_query = cursor.description and str(cursor.statusmessage).startswith(("SELECT", "EXPLAIN", "SHOW"))
    return rows if is_query else rows._replace(changed=max(cursor.rowcount, 0))


async def _give_up_superuser(connection: _Connection) -> None:
    try:
        await connection.execute(_GIVE_UP_SUPERUSER)
    except (psycopg.errors.ReadOnlySqlTransaction, psycopg.errors.UndefinedObject):
        cause = "a superuser cannot be made read-only on a read-only server, or before Postgres 14"
        raise StatementError(f"{cause}. The agent's url must name an ordinary role") from None


async def _without_superuser(connection: _Connection, statement: str, limit: int) -> Rows:
    cursor = await connection.execute("SELECT * FROM pg_temp.mas_read(%s, %s)", [statement, limit])
    found = await cursor.fetchall()
    return Rows(found[0][0] or () if found else (), [list(map(cut_cell, cells or ())) for _, cells in found])


async def _commit(connection: _Connection) -> None:
    try:
        await connection.commit()
    except psycopg.Error:
        if connection.broken:
            raise OutcomeUnknownError("the connection broke during the commit, so it may have taken effect") from None
        raise


def _rows(columns: Sequence[psycopg.Column] | None, rows: Sequence[Sequence[object]]) -> Rows:
    return Rows([each.name for each in columns or ()], [[cell(value) for value in row] for row in rows])

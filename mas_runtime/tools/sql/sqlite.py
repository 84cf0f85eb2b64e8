"""Runs the model's statements on an SQLite file."""

from __future__ import annotations

import contextlib
import itertools
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import apsw
import apsw.ext

from mas_runtime.core.threads import in_thread
from mas_runtime.tools.sql.database import ONE_STATEMENT, Rows, StatementError, StatementTimeoutError, cell

MAX_VALUE_BYTES = 10_000_000
_T = TypeVar("_T")
_NO_STATEMENT = re.compile(r"(?:[\s;]|--[^\n]*|/\*.*?(?:\*/|\Z))*+", re.DOTALL)
_SCHEMA = """
    SELECT sql || ';' FROM sqlite_schema
    WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'
        AND name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')
    ORDER BY name"""
# Other pragmas can change the file, or settings of the whole process such as its heap limit.
_PRAGMAS_THAT_DESCRIBE = (
    *("table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo"),
    *("foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"),
)
_PRAGMAS_TO_READ = ("data_version", "schema_version", "user_version", "page_size", "page_count", "encoding")


class Sqlite:
    """Without `write`, SQLite opens the file read-only. No statement can ever reach another file."""

    def __init__(self, path: Path, write: bool, seconds: float) -> None:
        self._path, self._write, self._seconds = path, write, seconds

    async def schema(self) -> list[str]:
        return await self._with_connection(lambda db: [str(text) for (text,) in db.execute(_SCHEMA)], write=False)

    async def run(self, statement: str, limit: int) -> Rows:
        return await self._with_connection(lambda db: _run(db, statement, limit), write=self._write)

    async def _with_connection(self, work: Callable[[apsw.Connection], _T], *, write: bool) -> _T:
        deadline, abandoned = time.monotonic() + self._seconds, threading.Event()

        def in_a_transaction() -> _T:
            flags = apsw.SQLITE_OPEN_READWRITE if write else apsw.SQLITE_OPEN_READONLY
            with contextlib.closing(apsw.Connection(str(self._path), flags)) as db:  # Closing rolls back.
                db.set_busy_timeout(int(min(self._seconds, 86_400) * 1000))
                db.set_progress_handler(lambda: abandoned.is_set() or time.monotonic() > deadline, 1000)
                db.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
                db.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
                db.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
                db.execute("PRAGMA foreign_keys = ON; BEGIN" if write else "PRAGMA query_only = ON; BEGIN")
                db.authorizer = _authorize
                result = work(db)
                db.authorizer = None
                db.execute("ROLLBACK" if abandoned.is_set() else "COMMIT")
                return result

        try:
            return await in_thread(in_a_transaction)
        except apsw.InterruptError:
            raise StatementTimeoutError(self._seconds) from None
        except apsw.ReadOnlyError as error:
            raise StatementError(str(error) if write else "the database is read-only") from None
        except apsw.AuthError:
            raise StatementError("ATTACH, transactions, and pragmas that set something are not allowed") from None
        except apsw.TooBigError:
            raise StatementError(f"a value passes the limit of {MAX_VALUE_BYTES // 10**6} MB") from None
        except apsw.BindingsError:
            raise StatementError("the statement has a placeholder. Write the value in its place") from None
        except (apsw.Error, UnicodeError) as error:
            raise StatementError(str(error)) from None
        finally:
            abandoned.set()


def _run(db: apsw.Connection, statement: str, limit: int) -> Rows:
    query = apsw.ext.query_info(db, statement)
    if not _NO_STATEMENT.fullmatch(query.query_remaining or ""):
        raise StatementError(ONE_STATEMENT)
    cursor = db.execute(query.first_query)
    rows = [[cell(value) for value in row] for row in itertools.islice(cursor, limit)]
    cursor.close(force=True)  # SQLite makes all of a statement's changes before it returns the first row.
    changed = None if query.is_readonly or query.is_explain else db.changes()
    return Rows([name for name, _ in query.description], rows, changed)


def _authorize(action: int, name: str | None, argument: str | None, *_: object) -> int:
    if action == apsw.SQLITE_PRAGMA:
        pragma = str(name).lower()
        allowed = pragma in _PRAGMAS_THAT_DESCRIBE or (pragma in _PRAGMAS_TO_READ and argument is None)
    else:
        allowed = action not in (apsw.SQLITE_ATTACH, apsw.SQLITE_TRANSACTION, apsw.SQLITE_SAVEPOINT)
    return apsw.SQLITE_OK if allowed else apsw.SQLITE_DENY

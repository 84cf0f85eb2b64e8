"""Runs the same SQL on SQLite and on Postgres, in tables that versioned migrations create.

Write `?` for each parameter, and use that character for nothing else. TEXT, BIGINT and DOUBLE PRECISION columns,
`ON CONFLICT` and `RETURNING` work on both. Postgres sums a BIGINT to a Decimal, unless you CAST it back.
"""

from __future__ import annotations

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from mas_runtime.core.errors import SetupError, StoreUnavailableError

Row = tuple[Any, ...]
_UNSTORABLE = re.compile("[\0\ud800-\udfff\uffff]")
_ESCAPED = re.compile("\uffff([0-9a-f]{4})")
_SQLITE_WAIT_S = 10


class Schema(NamedTuple):
    """A group of tables, with a version of its own. Begin their names with `mas_`."""

    name: str
    migrations: Sequence[str]
    """Each one is statements separated by `;`, and raises the version by one. Never change one that is released."""


class Execute(Protocol):
    def __call__(self, sql: str, parameters: Sequence[object] = (), /) -> list[Row]:
        """Runs one statement, and returns its rows."""


class Database(ABC):
    """The tables of one `Schema`, migrated on first use. Its methods block, and any thread may call them.

    They raise StoreUnavailableError if the database cannot be used, and SetupError if its tables are a newer release's.
    """

    def __init__(self, schema: Schema, location: str) -> None:
        self.schema, self.location = schema, location

    @abstractmethod
    def transaction(self) -> contextlib.AbstractContextManager[Execute]:
        """Commits at the end of the block, or rolls back on an exception. On Postgres, others run at the same time."""

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """Runs and commits one statement, and returns its rows."""
        with self.transaction() as execute:
            return execute(sql, parameters)

    def _migrate(self, execute: Execute) -> None:
        """Call it in a transaction that keeps other processes from doing the same."""
        name, migrations = self.schema
        execute("CREATE TABLE IF NOT EXISTS mas_schemas (name TEXT PRIMARY KEY, version BIGINT NOT NULL)")
        version = next((row[0] for row in execute("SELECT version FROM mas_schemas WHERE name = ?", [name])), 0)
        if version > len(migrations):
            raise SetupError(
                f"{self.location} has version {version} of the {name} tables, "
                f"and this mas-ctl reads up to {len(migrations)}. Upgrade mas-ctl."
            )
        if version < len(migrations):
            for statement in filter(str.strip, ";".join(migrations[version:]).split(";")):
                execute(statement)
            upsert = "INSERT INTO mas_schemas VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET version = excluded.version"
            execute(upsert, [name, len(migrations)])


class SqliteDatabase(Database):
    """Connects for each transaction, so that there is nothing to close, or to share between threads and forks."""

    def __init__(self, schema: Schema, path: Path, *, durable: bool = True) -> None:
        super().__init__(schema, str(path))
        self.path, self._durable = path, durable

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Execute]:
        import sqlite3

        def execute(sql: str, parameters: Sequence[object] = ()) -> list[Row]:
            return [unescaped(row) for row in connection.execute(sql, escaped(parameters))]

        try:
            self._create_file()
            connection = sqlite3.connect(self.path, timeout=_SQLITE_WAIT_S, isolation_level=None)
            with contextlib.closing(connection), connection:
                execute("PRAGMA secure_delete = ON")  # Or a deleted row's text would stay in the file.
                execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'OFF'}")
                execute("BEGIN IMMEDIATE")
                self._migrate(execute)
                yield execute
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DatabaseError as error:
            raise self._unavailable(error) from error

    def _create_file(self) -> None:
        """SQLite would make it readable by everyone."""
        try:
            if not self.path.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                os.close(os.open(self.path, os.O_CREAT, 0o600))
        except OSError as error:
            raise self._unavailable(error.strerror) from error

    def _unavailable(self, cause: object) -> StoreUnavailableError:
        return StoreUnavailableError(f"cannot use {self.path}: {cause}. Check the disk and the folder's permissions.")


def escaped(values: Sequence[object]) -> Row:
    """Postgres stores no NUL in text, and neither database a lone surrogate. Each becomes U+FFFF and four digits."""
    return tuple(
        _UNSTORABLE.sub(lambda found: f"\uffff{ord(found[0]):04x}", each) if isinstance(each, str) else each
        for each in values
    )


def unescaped(row: Row) -> Row:
    return tuple(
        _ESCAPED.sub(lambda found: chr(int(found[1], 16)), each) if isinstance(each, str) and "\uffff" in each else each
        for each in row
    )

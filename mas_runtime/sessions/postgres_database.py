"""Connections to the Postgres database that `MAS_DATABASE_URL` names. No call waits for it without a time limit."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from mas_runtime.core.errors import SetupError, StoreUnavailableError
from mas_runtime.sessions.database import Database, Execute, Row, Schema, escaped, unescaped

WAIT_S = 10
POOL_SIZE = 8
SILENCE_S = 20
"""After this long, the server hangs up on a client that has frozen or whose machine has gone, and frees its locks."""
_OLDEST_SERVER = 14
_MIGRATION_LOCK = "SELECT pg_advisory_xact_lock(hashtext('mas_schemas'), 0)"
_CONNECTIONS: weakref.WeakSet[Connection] = weakref.WeakSet()


class Connection(psycopg.Connection[Row]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """Gives up on a server that has stopped answering, which no setting of libpq does."""
        try:
            return super().wait(gen, interval, WAIT_S)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError(f"it did not answer within {WAIT_S} seconds") from None

    def run(self, sql: str, parameters: Sequence[object] = ()) -> list[Row]:
        """An `Execute`."""
        cursor = self.execute(sql.replace("%", "%%").replace("?", "%s").encode(), escaped(parameters))
        return [unescaped(row) for row in cursor.fetchall()] if cursor.description else []


class Pool:
    """Connects on demand. psycopg's own pool makes callers wait out a time limit while the server is down."""

    def __init__(self, url: str) -> None:
        self._settings = {"connect_timeout": 5, "application_name": "mas-ctl"} | _parsed(url)
        host, port, name = (self._settings.get(key, "") for key in ("host", "port", "dbname"))
        self.location = f"postgresql://{host}{port and f':{port}'}/{name}"
        self._idle: list[Connection] = []
        self._free = threading.Semaphore(POOL_SIZE)
        self.versions: dict[str, int] = {}
        """The version that each schema was found at, or raised to."""

    def connect(self) -> Connection:
        """A connection that is not the pool's. Raises psycopg.Error, or SetupError if the server does not fit."""
        settings: dict[str, Any] = self._settings | {"client_encoding": "UTF8"}
        connection = Connection.connect(autocommit=True, **settings)
        _CONNECTIONS.add(connection)
        is_old = connection.info.server_version < _OLDEST_SERVER * 10000
        if is_old or connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            connection.close()
            raise SetupError(f"{self.location} must be a UTF8 database on Postgres {_OLDEST_SERVER} or later.")
        connection.run(f"SET idle_in_transaction_session_timeout = '{SILENCE_S}s'")
        return connection

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Execute]:
        with self.holding(self._free), self.explaining_errors():
            connection = self._begin()
            try:
                yield connection.run
                connection.commit()
            except BaseException:
                connection.close()
                raise
            self._idle.append(connection)

    @contextlib.contextmanager
    def holding(self, lock: threading.Semaphore | threading.RLock) -> Iterator[None]:
        """Holds a lock that others keep while they wait for the database."""
        if not lock.acquire(timeout=WAIT_S):
            raise self.unavailable(f"it did not answer within {WAIT_S} seconds")
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.IntegrityError:
            raise
        except psycopg.Error as error:
            raise self.unavailable(str(error).partition("\n")[0].rstrip(".")) from None

    def unavailable(self, cause: str) -> StoreUnavailableError:
        return StoreUnavailableError(
            f"cannot use the sessions' database {self.location}: {cause}. Check it and MAS_DATABASE_URL."
        )

    def close(self) -> None:
        """Closes the idle connections. The pool can still be used."""
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _begin(self) -> Connection:
        with contextlib.suppress(IndexError, psycopg.OperationalError):
            connection = self._idle.pop()
            connection.execute("BEGIN")
            return connection
        self.close()  # If the server has dropped the one that was used last, the others are gone too.
        connection = self.connect()
        connection.execute("BEGIN")
        return connection


class PostgresDatabase(Database):
    def __init__(self, schema: Schema, pool: Pool) -> None:
        super().__init__(schema, pool.location)
        self._pool = pool

    def transaction(self) -> contextlib.AbstractContextManager[Execute]:
        self.migrate()
        return self._pool.transaction()

    def migrate(self) -> None:
        if self._pool.versions.get(self.schema.name) != len(self.schema.migrations):
            with self._pool.transaction() as execute:
                execute(_MIGRATION_LOCK)
                self._migrate(execute)
            self._pool.versions[self.schema.name] = len(self.schema.migrations)


def _parsed(url: str) -> dict[str, Any]:
    """Quotes no part of a bad URL: libpq may have taken a piece of the password for something else."""
    with contextlib.suppress(psycopg.Error, ValueError):
        parts = conninfo_to_dict(url)
        is_split_rightly = "@" not in "".join(str(parts.get(key)) for key in ("host", "port", "dbname"))
        if url.startswith(("postgresql://", "postgres://")) and is_split_rightly:
            return parts
    raise SetupError(
        "MAS_DATABASE_URL is not a URL such as postgresql://user:password@host:5432/name. "
        "In the password, write @ as %40, / as %2F and % as %25."
    )


def _let_go_in_child() -> None:
    """A forked process, such as a tool's, would keep our connections open, and so our locks, after we have died."""
    nothing = os.open(os.devnull, os.O_RDONLY)
    for connection in list(_CONNECTIONS):
        with contextlib.suppress(psycopg.Error):
            os.dup2(nothing, connection.fileno(), inheritable=False)
    os.close(nothing)
    _CONNECTIONS.clear()


os.register_at_fork(after_in_child=_let_go_in_child)

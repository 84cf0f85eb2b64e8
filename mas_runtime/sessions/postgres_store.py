"""Keeps sessions in Postgres, so that processes which share no disk can share them. One schema is one workspace."""

from __future__ import annotations

import atexit
import functools
import json
import os
import time
from collections.abc import Sequence

from mas_runtime.sessions.database import Database, Schema
from mas_runtime.sessions.journal import check_format
from mas_runtime.sessions.postgres_database import Pool, PostgresDatabase
from mas_runtime.sessions.postgres_leases import Leases, PostgresLease, lock_key
from mas_runtime.sessions.retention import Retention
from mas_runtime.sessions.store import SessionInfo, session_busy, session_key
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.sessions.summary import SessionFilter, SessionPage
from mas_runtime.sessions.summary_table import CREATE_SUMMARIES, select_page, summary_of

# A session's lines are those of its journal, with the header at position 0. They are text: `jsonb` refuses \u0000.
_CREATE_EVENTS = """
    ALTER TABLE mas_sessions ADD lease TEXT NOT NULL, ADD version TEXT NOT NULL;
    CREATE TABLE mas_events (
        name TEXT REFERENCES mas_sessions ON DELETE CASCADE, position BIGINT, seq BIGINT NOT NULL, line TEXT NOT NULL,
        PRIMARY KEY (name, position)
    )
"""
SCHEMA = Schema("sessions", [CREATE_SUMMARIES + _CREATE_EVENTS])
_LOCKS = """
    SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
# `xmin` changes with every write, so a turn that has come to life since it was picked is left alone.
_MARK_DEAD_TURNS = f"""
    UPDATE mas_sessions SET status = 'unfinished' FROM (
        SELECT name, xmin AS seen FROM mas_sessions WHERE status = 'running' AND {lock_key("name")} NOT IN ({_LOCKS})
    ) AS dead WHERE mas_sessions.name = dead.name AND mas_sessions.xmin = dead.seen
"""
_DELETE_UNCHANGED = f"""
    DELETE FROM mas_sessions WHERE (name, updated) IN (
        SELECT * FROM unnest(?::text[], ?::float8[]) AS old (name, updated)
        WHERE pg_try_advisory_xact_lock({lock_key("old.name")})
    )
"""
_PRUNE_BATCH = 200


class PostgresStore:
    """A `SessionStore`. It connects on first use, and again after the connection breaks."""

    is_remote = True

    def __init__(self, url: str) -> None:
        self._pool = Pool(url)
        self._database, self._leases = PostgresDatabase(SCHEMA, self._pool), Leases(self._pool)
        self._pruned: dict[Retention, float] = {}

    @property
    def location(self) -> str:
        return self._pool.location

    def open(self, name: str) -> PostgresLease:
        session_key(name)
        self._database.migrate()
        self._leases.add(lease := PostgresLease(name, self._leases, self._read))
        return lease

    def read(self, name: str, after: int = 0) -> StoredSession | None:
        session_key(name)
        return self._read(name, after)[0]

    def list(self) -> Sequence[SessionInfo]:
        rows = self._database.execute("SELECT summary, status, updated FROM mas_sessions ORDER BY updated DESC")
        return [SessionInfo(each.name, each.is_named, each.folder, each.updated) for each in map(summary_of, rows)]

    def page(self, where: SessionFilter, cursor: str | None = None, limit: int = 50) -> SessionPage:
        with self._database.transaction() as execute:
            execute(_MARK_DEAD_TURNS)
            return select_page(execute, where, cursor, limit)

    def is_held(self, name: str) -> bool:
        return bool(self._database.execute(f"SELECT {lock_key('?')} IN ({_LOCKS})", [name])[0][0])

    def delete(self, name: str) -> None:
        with self._database.transaction() as execute:
            if is_free := execute(f"SELECT pg_try_advisory_xact_lock({lock_key('?')})", [name])[0][0]:
                execute("DELETE FROM mas_sessions WHERE name = ?", [name])
        if not is_free:
            raise session_busy(name)

    def is_due_for_pruning(self, retention: Retention) -> bool:
        return retention.is_due(self._pruned.get(retention, 0))

    def prune(self, retention: Retention) -> None:
        self._pruned[retention] = time.time()
        expired = retention.expired(self._database)
        names = list(expired)
        for start in range(0, len(names), _PRUNE_BATCH):
            batch = names[start : start + _PRUNE_BATCH]
            self._database.execute(_DELETE_UNCHANGED, [batch, [expired[name] for name in batch]])

    def database(self, schema: Schema) -> Database:
        return PostgresDatabase(schema, self._pool)

    def close(self) -> None:
        """Drops the connections, and with them any lease."""
        self._leases.close()
        self._pool.close()

    def _read(self, name: str, after: int = 0) -> tuple[StoredSession | None, int]:
        """The session, and the length of its lines."""
        select = "SELECT line FROM mas_events WHERE name = ? AND (position = 0 OR seq > ?) ORDER BY position"
        lines = [row[0] for row in self._database.execute(select, [name, after])]
        if not lines:
            return None, 0
        header, *events = map(json.loads, lines)
        location = f"the session '{name}' in {self.location}"
        check_format(location, header)
        return StoredSession(name, header, events, location), sum(map(len, lines))


@functools.cache
def shared_store(url: str) -> PostgresStore:
    """One store for each database, so that a process's runtimes share its connections."""
    store = PostgresStore(url)
    atexit.register(store.close)
    return store


os.register_at_fork(after_in_child=shared_store.cache_clear)

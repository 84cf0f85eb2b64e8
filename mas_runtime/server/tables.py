"""The server's own tables, beside the sessions: what must outlast a restart, or be seen by other replicas."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Sequence

from mas_runtime.core.errors import StoreUnavailableError
from mas_runtime.core.threads import in_thread
from mas_runtime.server.logs import JsonLog
from mas_runtime.sessions.database import Database, Row, Schema, SqliteDatabase
from mas_runtime.sessions.store import SessionStore

SCHEMA = Schema(
    "server",
    [
        """
        CREATE TABLE mas_background_turns (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, session TEXT NOT NULL, answer TEXT NOT NULL,
            attempts BIGINT NOT NULL DEFAULT 0, text_seq BIGINT NOT NULL DEFAULT 0, text TEXT NOT NULL DEFAULT ''
        );
        CREATE INDEX mas_background_turns_session ON mas_background_turns (session);
        CREATE TABLE mas_cancellations (session TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL);
        CREATE TABLE mas_request_keys (
            key TEXT PRIMARY KEY, body TEXT NOT NULL, run TEXT NOT NULL, session TEXT NOT NULL, seal TEXT NOT NULL,
            expires DOUBLE PRECISION NOT NULL
        );
        CREATE INDEX mas_request_keys_expires ON mas_request_keys (expires);
        CREATE TABLE mas_webhooks (
            id TEXT PRIMARY KEY, agent TEXT NOT NULL, body TEXT NOT NULL, attempts BIGINT NOT NULL,
            due DOUBLE PRECISION, expires DOUBLE PRECISION NOT NULL
        );
        CREATE INDEX mas_webhooks_due ON mas_webhooks (due)
        """
    ],
)
_EXPIRING = ("mas_cancellations", "mas_request_keys", "mas_webhooks")
_AT_ONCE = 4


class Tables:
    """Runs statements on threads, a few at a time. Raises StoreUnavailableError."""

    def __init__(self, store: SessionStore) -> None:
        self._database, self._slots = store.database(SCHEMA), asyncio.Semaphore(_AT_ONCE)

    async def execute(self, sql: str, *parameters: object) -> list[Row]:
        if _is_unused(self._database) and not sql.lstrip().startswith("INSERT"):
            return []
        async with self._slots:
            return await in_thread(lambda: self._database.execute(sql, parameters))

    async def execute_each(self, sql: str, rows: Sequence[Row]) -> None:
        """Runs the statement once for each row of parameters, in one transaction."""

        def execute_all() -> None:
            with self._database.transaction() as execute:
                for row in rows:
                    execute(sql, row)

        async with self._slots:
            await in_thread(execute_all)

    async def delete_expired(self, now: float) -> None:
        for table in _EXPIRING:
            await self.execute(f"DELETE FROM {table} WHERE expires < ?", now)


def forget_records(store: SessionStore, user: str, sessions: Sequence[str]) -> int:
    """Deletes the rows about these sessions, and the user's undelivered webhooks. Returns how many."""
    database, deleted = store.database(SCHEMA), list[Row]()
    if _is_unused(database):
        return 0
    with database.transaction() as execute:
        for table in ("mas_background_turns", "mas_cancellations", "mas_request_keys"):
            for session in set(sessions).intersection(row[0] for row in execute(f"SELECT session FROM {table}")):
                deleted += execute(f"DELETE FROM {table} WHERE session = ? RETURNING session", [session])
        for message_id, body in execute("SELECT id, body FROM mas_webhooks WHERE body != ''"):
            if json.loads(body)["data"]["user"] == user:
                deleted += execute("DELETE FROM mas_webhooks WHERE id = ? RETURNING id", [message_id])
    return len(deleted)


def copy_records(source: SessionStore, target: SessionStore) -> None:
    """Copies the rows that `target` lacks, so that after a move no turn is dropped, and no retry repeats a write."""
    if _is_unused(database := source.database(SCHEMA)):
        return
    for table in ("mas_background_turns", *_EXPIRING):
        with target.database(SCHEMA).transaction() as execute:
            for row in database.execute(f"SELECT * FROM {table}"):
                execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))}) ON CONFLICT DO NOTHING", row)


def _is_unused(database: Database) -> bool:
    """Whether its file is missing. Looking for rows would create it."""
    return isinstance(database, SqliteDatabase) and not database.path.exists()


async def repeat(job: Callable[[], Awaitable[object]], pause: Callable[[], Awaitable[object]], log: JsonLog) -> None:
    """Pauses and runs `job` until cancelled. A store that is down is not logged here, since requests report it."""
    while True:
        await pause()
        try:
            with contextlib.suppress(StoreUnavailableError):
                await job()
        except Exception as error:
            log.bug(error)

"""Leases on sessions in Postgres.

A lease is an advisory lock, which the server frees when its connection ends. One connection holds all the locks of a
process and carries all its writes, many sessions' in one commit. Each lease also leaves a random token in the session's
row, and writes only while that is still there. So after the connection breaks, a lease goes on if nobody else has
opened the session meanwhile, and otherwise stores nothing more.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator

from mas_runtime.core.errors import MasError, SessionBusyError, StoreUnavailableError
from mas_runtime.core.event_json import as_line
from mas_runtime.core.messages import Json
from mas_runtime.core.threads import in_thread
from mas_runtime.sessions.database import Row, escaped
from mas_runtime.sessions.journal import JOURNAL_FORMAT
from mas_runtime.sessions.postgres_database import SILENCE_S, WAIT_S, Connection, Pool
from mas_runtime.sessions.store import session_busy
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.sessions.summary import SessionSummary
from mas_runtime.sessions.summary_table import columns_of, summary_of

_HEARTBEAT_S = 1
_GATHER_S = 0.02
_SEQ = re.compile(rb'"seq": ?(\d+)')
_WRITE_STARTS = re.compile(rb'"effect": ?"write"')
_BATCH_BYTES = 16 * 2**20
_TAKE = """
    UPDATE mas_sessions SET lease = token, status = CASE status WHEN 'running' THEN 'unfinished' ELSE status END
    FROM unnest(?::text[], ?::text[]) AS taken (session, token) WHERE name = session
    RETURNING summary, status, updated, name, version,
        (SELECT max(position) + 1 FROM mas_events WHERE name = session),
        (SELECT line FROM mas_events WHERE name = session AND position = 0)
"""
# The same lines may come twice, if the connection broke before their commit was confirmed.
_WRITE = """
    WITH batch AS (
        SELECT * FROM json_to_recordset(?::json) AS batch (
            session mas_sessions, start bigint, seqs bigint[], lines text[]
        )
    ), own AS (
        INSERT INTO mas_sessions SELECT (session).* FROM batch
        WHERE start = 0 OR (SELECT TRUE FROM mas_sessions WHERE name = (session).name)
        ON CONFLICT (name) DO UPDATE SET (updated, agent, user_id, status, approval_id, keep_days, summary, version) = (
            excluded.updated, excluded.agent, excluded.user_id, excluded.status, excluded.approval_id,
            excluded.keep_days, excluded.summary, excluded.version
        ) WHERE mas_sessions.lease = excluded.lease RETURNING name
    ), added AS (
        INSERT INTO mas_events SELECT name, start + number - 1, seq, line
        FROM batch JOIN own ON name = (session).name, unnest(seqs, lines) WITH ORDINALITY AS added (seq, line, number)
        ON CONFLICT DO NOTHING
    ) SELECT name FROM own
"""


def lock_key(name: str) -> str:
    """SQL for a session's advisory lock. Locks span a database, so the table's id keeps its schemas apart."""
    return f"hashtextextended({name}, 'mas_sessions'::regclass::oid::bigint)"


class PostgresLease:
    """A `Lease`. `append` only buffers, and `Leases` stores the buffer within milliseconds."""

    def __init__(self, name: str, leases: Leases, read: Callable[[str], tuple[StoredSession | None, int]]) -> None:
        self.name, self._leases, self._read = name, leases, read
        self.token = os.urandom(8).hex()
        self.version: object = None
        self.size = 0
        self.updated: float | None = None
        """Stored in place of the time of the write, for a session that is being copied."""
        self.buffer: list[bytes] = []
        self.is_closed = self.is_lost = False
        self._failure: StoreUnavailableError | None = None
        self._summary, self._seal, self._stored_lines = SessionSummary(name), "", 0
        self._changing = threading.Lock()

    def read(self) -> StoredSession | None:
        if self.buffer:
            self._leases.sync()
        stored, self.size = self._read(self.name) if self._stored_lines else (None, 0)
        return stored

    def create(self, header: Json) -> None:
        self._summary, self._seal = SessionSummary.of_header(self.name, header), header["seal"]
        self.append(as_line({"journal": JOURNAL_FORMAT, **header}))

    def append(self, lines: bytes) -> None:
        self._check()
        with self._changing:
            self.buffer += lines.split(b"\n")[:-1]
            self.version = f"{self.token} {self._stored_lines + len(self.buffer)}"
        self._leases.has_work.set()

    async def flush(self, *, durable: bool = False) -> None:
        """Always durable. It waits some seconds for a database that is down, so that a restart ends no turn."""
        with self._changing:
            wanted = self._stored_lines + len(self.buffer)
        while self._stored_lines < wanted:
            self._check()
            try:
                await in_thread(self._leases.sync)
            except StoreUnavailableError as error:
                if self._leases.seconds_down() >= WAIT_S:
                    self._give_up(error)
                    raise
                await asyncio.sleep(0.25)
        self._check()

    def close(self) -> None:
        """If the database is down, the buffer is stored when it is back, provided that this process still lives."""
        self.is_closed = True
        if not self._leases.seconds_down():
            with contextlib.suppress(MasError):
                self._leases.sync()

    def continue_from(self, row: Row) -> None:
        """Takes in a row of `_TAKE`."""
        self._summary, self.version, self._stored_lines = summary_of(row), row[4], row[5]
        self._seal = json.loads(row[6])["seal"]

    def unstored(self) -> Json:
        """The buffer and the session's new row, for `_WRITE`. Call `confirm` once they are committed."""
        with self._changing:
            lines = list(self.buffer)
        for line in lines:  # A second time changes nothing.
            self._summary.observe_line(line, self._seal)
        self._summary.updated = self.updated or time.time()
        version = f"{self.token} {self._stored_lines + len(lines)}"
        row = columns_of(self._summary) | {"lease": self.token, "version": version}
        return {
            "session": dict(zip(row, escaped(list(row.values())), strict=True)),
            "start": self._stored_lines,
            "seqs": [int(found[1]) if (found := _SEQ.search(line)) else 0 for line in lines],
            "lines": escaped([line.decode() for line in lines]),
        }

    def confirm(self, count: int) -> None:
        with self._changing:
            del self.buffer[:count]
            self._stored_lines += count

    def _give_up(self, error: StoreUnavailableError) -> None:
        """A write that was waiting for its start to be stored will not run. Stored later, it would be in doubt."""
        with self._changing:
            starts = (index for index, line in enumerate(self.buffer) if _WRITE_STARTS.search(line))
            del self.buffer[next(starts, len(self.buffer)) :]
            self._failure, self.version = error, object()

    def _check(self) -> None:
        if self.is_lost:
            raise SessionBusyError(
                f"another process took the session '{self.name}' while this one was cut off from the database. "
                "Read the session to see how it stands."
            )
        if self._failure:
            raise StoreUnavailableError(str(self._failure))


class Leases:
    """The leases that this process holds in one database, and the thread that keeps them alive and stored."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._held: dict[str, PostgresLease] = {}
        self._wanted: set[PostgresLease] = set()
        self._connection: Connection | None = None
        self._last_answer = 0.0
        self._lock = threading.RLock()
        self._is_kept = False
        self._down_since: float | None = None
        self.has_work = threading.Event()

    def add(self, lease: PostgresLease) -> None:
        """Takes the lease, and those that other threads are waiting for. Raises SessionBusyError."""
        self._wanted.add(lease)
        try:
            with self._pool.holding(self._lock):
                if (earlier := self._held.get(lease.name)) and earlier.is_closed:
                    self.sync()
                if lease in self._wanted:
                    self._take({each.name: each for each in [*self._wanted.copy(), lease]})
                if lease in self._wanted:
                    raise session_busy(lease.name)
        except BaseException:
            self._wanted.discard(lease)
            lease.is_closed = True  # Another thread may be taking it for us.
            raise

    def sync(self) -> None:
        """Commits every buffer, and frees the locks of the leases that are closed or lost."""
        with self._pool.holding(self._lock):
            held = self._held.values()
            closed = {each for each in held if each.is_closed}  # Before the commit, so that no last line is missed.
            if closed or any(each.buffer or each.is_lost for each in held):
                with self._connected() as connection:
                    _commit(connection, [each for each in held if each.buffer and not each.is_lost])
                    if ended := [each.name for each in held if each in closed or each.is_lost]:
                        for name in ended:
                            del self._held[name]
                        _lock_each(connection, "pg_advisory_unlock", ended)

    def seconds_down(self) -> float:
        since = self._down_since
        return 0 if since is None else time.monotonic() - since

    def close(self) -> None:
        if self._lock.acquire(timeout=_HEARTBEAT_S):  # libpq would crash if another thread were using the connection.
            self._disconnect()
            self._lock.release()

    def _disconnect(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def _take(self, wanted: dict[str, PostgresLease]) -> None:
        with self._connected() as connection:
            # A connection is given its own lock again, so that alone would not keep two of our leases apart.
            names = _lock_each(connection, "pg_try_advisory_lock", [name for name in wanted if name not in self._held])
            # A statement of its own, so that it sees the last commit of whoever had the lock before.
            for row in connection.run(_TAKE, [names, [wanted[name].token for name in names]]):
                wanted[row[3]].continue_from(row)
        self._held |= {name: wanted[name] for name in names}
        self._wanted.difference_update([wanted[name] for name in names])

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Connection]:
        """After any error the connection is dropped, since we no longer know which locks it holds."""
        began = time.monotonic()
        try:
            with self._pool.explaining_errors():
                yield self._live_connection()
        except BaseException:
            self._down_since = self._down_since or began
            self._disconnect()
            raise
        self._down_since, self._last_answer = None, time.monotonic()

    def _live_connection(self) -> Connection:
        if self._connection:
            with contextlib.suppress(StoreUnavailableError), self._pool.explaining_errors():
                if time.monotonic() - self._last_answer > _GATHER_S:
                    self._connection.run("")
                return self._connection
            self._disconnect()
        self._connection = connection = self._pool.connect()
        connection.run(f"SET idle_session_timeout = '{SILENCE_S}s'")
        for name in self._held.keys() - _lock_each(connection, "pg_try_advisory_lock", list(self._held)):
            self._held.pop(name).is_lost = True
        # Even with nothing to add: this finds out whose token is gone, and shows the others as running again.
        _commit(connection, [each for each in self._held.values() if each.version is not None])
        if not self._is_kept:
            self._is_kept = True
            threading.Thread(target=self._keep, name="mas-leases", daemon=True).start()
        return connection

    def _keep(self) -> None:
        while True:
            if was_woken := self.has_work.wait(_HEARTBEAT_S):
                time.sleep(_HEARTBEAT_S if self.seconds_down() else _GATHER_S)
                self.has_work.clear()
            with self._lock, contextlib.suppress(MasError):
                if not self._held and not was_woken:
                    self._disconnect()
                    self._is_kept = False
                    return
                if not was_woken:
                    with self._connected():
                        pass  # Tells the server that we are alive, or takes the locks again if it has restarted.
                self.sync()


def _lock_each(connection: Connection, function: str, names: list[str]) -> list[str]:
    """Calls an advisory lock function for these sessions, and returns those for which it succeeded."""
    sql = f"SELECT name FROM unnest(?::text[]) AS name WHERE {function}({lock_key('name')})"
    return [row[0] for row in connection.run(sql, [names])] if names else []


def _commit(connection: Connection, leases: list[PostgresLease]) -> None:
    """One statement for many leases: beside a busy event loop, each round trip waits its turn for the interpreter."""
    while leases:
        batch, size = {}, 0
        while leases and size < _BATCH_BYTES:
            lease = leases.pop()
            batch[lease] = lease.unstored()
            size += sum(map(len, batch[lease]["lines"]))
        # As ASCII, so that `run` does not escape the text a second time.
        written = {row[0] for row in connection.run(_WRITE, [json.dumps(list(batch.values()))])}
        for lease, unstored in batch.items():
            if lease.name in written:
                lease.confirm(len(unstored["lines"]))
            else:
                lease.is_lost = True

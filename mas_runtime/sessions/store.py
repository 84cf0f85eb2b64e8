"""The interface to session storage. tests/sessions/test_store.py is the contract that both stores keep."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol
from urllib.parse import quote

from mas_runtime.compiler.variables import workspace_variables
from mas_runtime.core.errors import SessionBusyError, SetupError, import_extra
from mas_runtime.core.event_json import as_line
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, digest
from mas_runtime.sessions.stored import StoredSession

if TYPE_CHECKING:
    from mas_runtime.sessions.database import Database, Schema
    from mas_runtime.sessions.retention import Retention
    from mas_runtime.sessions.summary import SessionFilter, SessionPage, SessionSummary

_MAX_KEY_LENGTH = 200
_PAGE_SIZE = 500
_GENERATED_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{10}")


class SessionInfo(NamedTuple):
    """What a listing tells about a session without reading its events."""

    name: str
    is_named: bool
    """False if the name was generated. Such a session is deleted when it gets old."""
    folder: str
    """The working folder of the process that created the session."""
    updated: float
    """The time of the last write, in seconds since the epoch."""


class Lease(Protocol):
    """The exclusive right to write one session. It lasts until it is closed or its process dies."""

    @property
    def size(self) -> int:
        """About how many bytes the session took when it was read."""

    @property
    def version(self) -> object:
        """A value that changes with every write, so that a cached copy of the session can be checked against it."""

    def read(self) -> StoredSession | None:
        """The session as it is stored, or None if it has yet to be created."""

    def create(self, header: Json) -> None:
        """Stores the header of a new session: its `session` name, `named`, `seal`, `workspace` and `folder`."""

    def append(self, lines: bytes) -> None:
        """Adds events, given as JSON lines: all of them, or none and RunError. A store may buffer until `flush`."""

    async def flush(self, *, durable: bool = False) -> None:
        """Returns once the events would survive the death of this process, or with `durable` a power cut."""

    def close(self) -> None:
        """Stores what is buffered, and gives up the lease."""


class SessionStore(Protocol):
    """Holds the sessions of one workspace, by name. Its methods block, and may raise StoreUnavailableError."""

    @property
    def is_remote(self) -> bool:
        """Whether even `open` and a lease's `read` and `close` wait for a network, and so belong on a thread."""

    @property
    def location(self) -> str:
        """Where the sessions are kept, for messages."""

    def open(self, name: str) -> Lease:
        """Takes the lease on a session, which need not exist yet. Raises SessionBusyError if it is taken."""

    def read(self, name: str, after: int = 0) -> StoredSession | None:
        """The session, with the events whose `seq` is above `after`, or None if there is none. Needs no lease."""

    def list(self) -> Sequence[SessionInfo]:
        """All sessions, the most recently written first."""

    def page(self, where: SessionFilter, cursor: str | None = None, limit: int = 50) -> SessionPage:
        """Summaries, the most recently written first. Raises SetupError for a cursor that no page gave.

        No session comes twice. One that is written between two pages moves to the front, and is not on a later one.
        """

    def is_held(self, name: str) -> bool:
        """Whether a live process, which may be this one, has the session's lease."""

    def delete(self, name: str) -> None:
        """Removes a session, if it exists. Raises SessionBusyError if its lease is taken."""

    def is_due_for_pruning(self, retention: Retention) -> bool:
        """Whether `prune` should run again, as it does about once an hour. This does not block."""

    def prune(self, retention: Retention) -> None:
        """Deletes the sessions that have expired, except those whose lease is taken. It may take seconds."""

    def database(self, schema: Schema) -> Database:
        """Other tables that all users of this store share. This does not block: they are created on first use."""


def open_store(root: str | Path, env: Mapping[str, str] | None = None) -> SessionStore:
    """The store of the workspace at `root`. `env` is a run's variables; without it, the workspace's own are read."""
    if url := (workspace_variables(Path(root)) if env is None else env).get("MAS_DATABASE_URL", "").strip():
        import_extra("psycopg", "postgres", "MAS_DATABASE_URL")
        from mas_runtime.sessions.postgres_store import shared_store

        return shared_store(url)
    from mas_runtime.sessions.file_store import FileStore

    return FileStore.for_workspace(root)


def summaries(store: SessionStore, where: SessionFilter) -> Iterator[SessionSummary]:
    """The sessions of every page, each page fetched when it is reached."""
    page = store.page(where, None, _PAGE_SIZE)
    yield from page.sessions
    while page.cursor:
        page = store.page(where, page.cursor, _PAGE_SIZE)
        yield from page.sessions


def overview_of(store: SessionStore, name: str, summary: SessionSummary | None) -> Json | None:
    """A session's `overview`, or None if it has gone. The session is read only if its summary does not tell enough."""
    if row := summary and summary.overview():
        return row
    return stored.overview() if (stored := store.read(name)) else None


def session_busy(name: str) -> SessionBusyError:
    return SessionBusyError(
        f"the session '{name}' is in use by another process. Wait for it to end, or use another name."
    )


def is_generated_name(name: str) -> bool:
    return bool(_GENERATED_NAME.fullmatch(name))


@functools.lru_cache(maxsize=1024)  # Each model call needs it.
def seal_for(session_seal: str) -> str:
    """The seal used on Temporal. It is a hash, so that the history does not reveal the journal's seal."""
    return digest(["seal", session_seal])[:16]


def new_session_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(5).hex()}"


def session_key(name: str) -> str:
    """The name, percent-encoded so that it is safe as a file name. Raises SetupError if it is not a valid name."""

    def escape(found: re.Match[str]) -> str:
        return found[0] if len(found[0]) > 1 else f"%{ord(found[0]):02X}"

    # Capitals are escaped too, since some file systems would take `Bob` for `bob`.
    key = re.sub(r"%..|[A-Z]|^\.", escape, quote(name, safe="", errors="replace"))
    if not name.strip() or not name.isprintable() or name[0] == "-" or len(key) > _MAX_KEY_LENGTH:
        raise SetupError(
            f"{name[:80]!r} cannot be a session's name. Use up to 60 printable characters, with no '-' first."
        )
    return key


async def fork_session(store: SessionStore, source: StoredSession, name: str, turns: int | None = None) -> None:
    """Copies the first `turns` turns to a new session.

    An unfinished turn is left out, since both sessions could otherwise run its pending write.
    """
    count, events = source.state().turn_count, source.sealed
    if turns is not None and turns > count:
        raise SetupError(f"the session '{source.name}' has only {count} turns.")
    starts = [index for index, event in enumerate(events) if event["event"] == "turn_start"]
    if turns is not None and turns < count:
        events = events[: starts[turns]]
    latest = dataclasses.replace(source, sealed=events).state().latest
    if latest and latest.status not in ("ok", "stopped"):
        events = events[: starts[latest.start["turn"] - 1]]
    await store_copy(store, source, name, events)


async def store_copy(store: SessionStore, source: StoredSession, name: str, events: Sequence[Event]) -> None:
    """Stores `events`, which come from `source`, as a new session."""
    with contextlib.closing(store.open(name)) as lease:
        if lease.read():
            raise SetupError(f"there is a session '{name}' already. Choose another name, or remove that one.")
        lease.create(source.header | {"session": name, "named": True})
        lease.append(b"".join(as_line({**event, "session": name}) for event in events))
        await lease.flush(durable=True)

"""Copies a workspace's sessions from its files to Postgres. It changes no file, and can be run again."""

from __future__ import annotations

import asyncio
import contextlib
import operator
from collections.abc import Callable

from mas_runtime.core.errors import SetupError
from mas_runtime.core.event_json import as_line
from mas_runtime.sessions.postgres_store import PostgresStore
from mas_runtime.sessions.store import SessionInfo, SessionStore


def copy_workspace(source: SessionStore, target: SessionStore, warn: Callable[[str], None]) -> tuple[int, int, int]:
    """How many sessions were copied, were there already, and were refused with a warning."""
    assert isinstance(target, PostgresStore)
    target.page({}, limit=1)  # Creates the tables, or refuses a newer release's.
    outcomes: list[bool | None] = []
    for info in source.list():
        try:
            outcomes.append(_copy_session(source, target, info))
        except (SetupError, OSError) as error:
            warn(str(error))
            outcomes.append(None)
    return outcomes.count(True), outcomes.count(False), outcomes.count(None)


def _copy_session(source: SessionStore, target: PostgresStore, info: SessionInfo) -> bool:
    """Copies the events that `target` lacks, and returns whether there were any. Raises SetupError."""
    with contextlib.closing(source.open(info.name)), contextlib.closing(target.open(info.name)) as lease:
        stored, there = source.read(info.name), lease.read()
        if stored is None or not stored.header:
            return False
        lease.updated = info.updated
        if there is None:
            lease.create(stored.header)
        elif there.header["seal"] != stored.header["seal"] or any(map(operator.ne, there.sealed, stored.sealed)):
            raise SetupError(
                f"the database has another session '{info.name}', or it has gone on in both places. "
                "To keep the file's, unset MAS_DATABASE_URL, and fork it under a new name."
            )
        missing = stored.sealed[len(there.sealed) if there else 0 :]
        if missing:
            lease.append(b"".join(map(as_line, missing)))
        asyncio.run(lease.flush())
        return bool(missing) or there is None

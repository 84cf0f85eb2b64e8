"""The table of session summaries, which is the same in the file store's index and in Postgres."""

from __future__ import annotations

import base64
import dataclasses
import json

from mas_runtime.core.errors import SetupError
from mas_runtime.core.event_json import as_text
from mas_runtime.core.messages import digest
from mas_runtime.sessions.database import Execute, Row
from mas_runtime.sessions.summary import SessionFilter, SessionPage, SessionSummary

# Each index holds the other filters' columns too, so that a page is quick whichever index the database chooses.
CREATE_SUMMARIES = """
    CREATE TABLE mas_sessions (
        name TEXT PRIMARY KEY, is_named BIGINT NOT NULL, updated DOUBLE PRECISION NOT NULL, agent TEXT NOT NULL,
        user_id TEXT, status TEXT NOT NULL, approval_id TEXT, keep_days DOUBLE PRECISION, summary TEXT NOT NULL
    );
    CREATE INDEX mas_sessions_by_time ON mas_sessions (updated, name, agent, is_named, status);
    CREATE INDEX mas_sessions_by_status ON mas_sessions (status, updated, name, agent, user_id);
    CREATE INDEX mas_sessions_by_user ON mas_sessions (user_id, updated, name, agent, status);
    CREATE INDEX mas_sessions_by_approval ON mas_sessions (approval_id) WHERE approval_id IS NOT NULL;
"""
_MAX_INDEXED_LENGTH = 200


def columns_of(summary: SessionSummary) -> dict[str, object]:
    fields = {each.name: getattr(summary, each.name) for each in dataclasses.fields(summary)}
    filtered = {_column(key): _indexed(getattr(summary, key)) for key in SessionFilter.__annotations__}
    return filtered | {"updated": summary.updated, "keep_days": summary.keep_days, "summary": as_text(fields)}


def summary_of(row: Row) -> SessionSummary:
    """Reads a row that begins with the columns `summary`, `status` and `updated`."""
    return SessionSummary(**json.loads(row[0]) | {"status": row[1], "updated": row[2]})


def select_page(execute: Execute, where: SessionFilter, cursor: str | None, limit: int) -> SessionPage:
    conditions = [f"{_column(key)} {'IS NULL' if value is None else '= ?'}" for key, value in where.items()]
    parameters = [_indexed(value) for value in where.values() if value is not None]
    if cursor:
        conditions.append("(updated, name) < (?, ?)")
        parameters += _position(cursor)
    rows = execute(
        f"SELECT summary, status, updated, name FROM mas_sessions WHERE {' AND '.join(conditions) or 'TRUE'} "
        "ORDER BY updated DESC, name DESC LIMIT ?",
        [*parameters, limit + 1],
    )
    return SessionPage(
        list(map(summary_of, rows[:limit])), _cursor_at(rows[limit - 1][2:]) if len(rows) > limit else None
    )


def _cursor_at(position: Row) -> str:
    """The cursor for the sessions that come after this `updated` and `name`."""
    return base64.urlsafe_b64encode(json.dumps(position).encode()).decode().rstrip("=")


def _position(cursor: str) -> list[object]:
    try:
        updated, name = json.loads(base64.urlsafe_b64decode(cursor + "=="))
        return [float(updated), str(name)]
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise SetupError("that is not a cursor of this listing. Pass the one from the previous page.") from None


def _column(key: str) -> str:
    return "user_id" if key == "user" else key


def _indexed(value: object) -> object:
    """Postgres refuses to index long text."""
    if isinstance(value, str) and len(value) > _MAX_INDEXED_LENGTH:
        return value[:_MAX_INDEXED_LENGTH] + digest(value)
    return int(value) if isinstance(value, bool) else value

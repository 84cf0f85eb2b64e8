"""What a listing shows of a session. A store keeps it up to date as events arrive, so that listing reads none."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict, cast

from mas_runtime.core.effects import Question
from mas_runtime.core.events import Event, TurnStart
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.secrets import Secrets

_QUERY_CHARACTERS = 200
# Picks the lines that are worth parsing. It may pick too many, since a tool's arguments can look the same.
_MAY_MATTER = re.compile(rb'"event": ?"(?:turn_|session_|approval_request|governance_decision)')


@dataclass(slots=True)
class SessionSummary:
    """A session and its latest turn, with secrets redacted."""

    name: str
    is_named: bool = True
    folder: str = ""
    updated: float = 0.0
    """The time of the last write, in seconds since the epoch."""
    agent: str = ""
    user: str | None = None
    status: str = "empty"
    """That of `turn_end`; or `running`; or `unfinished` if its process has gone; or `empty`; or `damaged`."""
    turns: int = 0
    first_query: str = ""
    query: str = ""
    """Like `first_query`, cut to 200 characters."""
    trace_id: str = ""
    """See `approval_scope`."""
    engine: str = ""
    """An `unfinished` turn may still be running on `temporal`."""
    keep_days: float | None = None
    """The flavour's `sessions.keep_days` when the latest turn began."""
    timestamp: str = ""
    """That of the last event that began or ended something."""
    pending: dict[str, Question] = field(default_factory=dict)
    """The questions that nobody has answered, by id."""
    was_reset: bool = False
    """The turns before a reset may be another user's."""

    @classmethod
    def of_header(cls, name: str, header: Json) -> SessionSummary:
        return cls(name, bool(header.get("named", True)), str(header.get("folder", "")))

    @property
    def approval_id(self) -> str | None:
        return approval_id_of(self.trace_id, self.turns, self.pending) if self.status == "suspended" else None

    def overview(self) -> Json | None:
        """As `StoredSession.overview`, or None if the session has to be read for that."""
        if self.status in ("damaged", "empty") or len(self.query) == _QUERY_CHARACTERS:
            return None
        status = "unfinished" if self.status == "running" else self.status
        row = {"session": self.name, "agent": self.agent, "turns": self.turns, "status": status}
        return row | {"updated": self.timestamp, "query": self.query}

    def observe_line(self, line: bytes, seal: str) -> None:
        """Takes in the session's next event, as it is stored."""
        if _MAY_MATTER.search(line):
            event = json.loads(line)
            self._observe(Secrets().restore(event, seal) if seal.encode() in line else event)

    def _observe(self, event: Event) -> None:
        self.timestamp = event["timestamp"]
        match event["event"]:
            case "turn_start":
                self.agent, self.user, self.trace_id = event["agent"], event.get("user"), approval_scope(event)
                self.status, self.turns, self.pending = "running", event["turn"], {}
                self.query = event["query"][:_QUERY_CHARACTERS]
                self.first_query = self.first_query or self.query
                if plan := event.get("plan"):
                    self.engine, self.keep_days = plan.get("engine", ""), plan.get("telemetry", {}).get("keep_days")
            case "turn_resume":
                self.status = "running"
            case "turn_end":
                self.status = event["status"]
            case "session_start" | "session_end" if self.status == "running":
                self.status = "unfinished"  # Whoever holds the lease now is not running that turn.
            case "session_reset":
                self.status, self.pending, self.first_query, self.was_reset = "empty", {}, "", True
            case "approval_request":
                fields = {key: value for key, value in event.items() if key in Question.__annotations__}
                self.pending[event["id"]] = cast(Question, fields)
            case "governance_decision":
                self.pending.pop(event["id"], None)


class SessionFilter(TypedDict, total=False):
    """The values that a `SessionSummary` must have. `user: None` asks for sessions without a user."""

    name: str
    agent: str
    user: str | None
    status: str
    approval_id: str
    is_named: bool


class SessionPage(NamedTuple):
    sessions: list[SessionSummary]
    cursor: str | None
    """Asks for the next page, or is None on the last."""


def approval_scope(start: TurnStart) -> str:
    """The turn's trace id. One that a caller gave may span many sessions, so the session's name is added to it.

    A turn without a `layout` is an earlier release's, and keeps the approval id that its client has.
    """
    return start["trace_id"] + (start["session"] if "traceparent" in start and "layout" in start else "")


def approval_id_of(trace_id: str, turn: int, pending: Mapping[str, Question]) -> str:
    """Identifies a turn's open questions, so that a late or repeated answer cannot apply to other ones."""
    return digest([trace_id, turn, {key: asked["digest"] for key, asked in pending.items()}])[:16]

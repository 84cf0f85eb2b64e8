"""Decides which sessions are old enough to delete."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mas_runtime.sessions.database import Database

UNNAMED_KEPT_DAYS = 30
UNNAMED_KEPT_COUNT = 5000
_PRUNE_EVERY_S = 3600
_DAY_S = 86400
_NEWEST_SURPLUS = "SELECT updated FROM mas_sessions WHERE is_named = 0 ORDER BY updated DESC LIMIT 1 OFFSET ?"
# A session's own `keep_days` counts too, or a `chat` under another flavour would delete what the server has to keep.
_EXPIRED = f"""
    SELECT name, updated FROM mas_sessions WHERE status NOT IN ('suspended', 'damaged') AND CASE
        WHEN agent = ? THEN updated < ?
        WHEN is_named = 1 THEN FALSE
        WHEN keep_days IS NOT NULL THEN (? - updated) / {_DAY_S} > keep_days
        ELSE updated < ? OR (updated <= ? AND status NOT IN ('running', 'unfinished'))
    END
"""


class Retention(NamedTuple):
    """A flavour's `sessions.keep_days`. Agents share a store, so it applies only to the one that runs under it."""

    agent: str = ""
    keep_days: float | None = None

    def is_due(self, last_pruned: float) -> bool:
        return time.time() - last_pruned >= min(_PRUNE_EVERY_S, self._kept_s)

    def newest_expiry(self) -> float:
        """No session that was written after this time is too old."""
        return time.time() - min(self._kept_s, UNNAMED_KEPT_DAYS * _DAY_S)

    def expired(self, summaries: Database) -> dict[str, float]:
        """The names of the sessions to delete, each with the time of its last write."""
        now = time.time()
        surplus = next((row[0] for row in summaries.execute(_NEWEST_SURPLUS, [UNNAMED_KEPT_COUNT])), 0.0)
        own = [self.agent if self.keep_days else None, now - self._kept_s]
        return dict(summaries.execute(_EXPIRED, [*own, now, now - UNNAMED_KEPT_DAYS * _DAY_S, surplus]))

    @property
    def _kept_s(self) -> float:
        return (self.keep_days or UNNAMED_KEPT_DAYS) * _DAY_S

"""Decides which sessions are old enough to delete."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mas_runtime.sessions.summary import SessionSummary

UNNAMED_KEPT_DAYS = 30
UNNAMED_KEPT_COUNT = 5000
PRUNE_EVERY_S = 3600
_DAY_S = 86400


class Retention(NamedTuple):
    """A flavour's `sessions.keep_days`. Agents share a store, so it applies only to the one that runs under it."""

    agent: str = ""
    keep_days: float | None = None

    def newest_expiry(self) -> float:
        """No session that was written after this time is too old."""
        return time.time() - min(self.keep_days or UNNAMED_KEPT_DAYS, UNNAMED_KEPT_DAYS) * _DAY_S

    def expires(self, session: SessionSummary, *, is_surplus: bool) -> bool:
        """`is_surplus` says that `UNNAMED_KEPT_COUNT` unnamed sessions are newer."""
        days = self.keep_days if session.agent == self.agent else None
        if session.status in ("suspended", "damaged") or (session.is_named and not days):
            return False
        age_days = (time.time() - session.updated) / _DAY_S
        # Or a `chat` under another flavour would delete what the server has promised to keep.
        if days := days or session.keep_days:
            return age_days > days
        return age_days > UNNAMED_KEPT_DAYS or (is_surplus and session.status not in ("running", "unfinished"))

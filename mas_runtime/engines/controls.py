"""`spec.control`: a rate limit and a circuit breaker, which span every turn of a process."""

from __future__ import annotations

import asyncio
import sys
import time
from collections import Counter, deque
from collections.abc import Callable

from mas_runtime.spec.rules import Controls


class Control:
    """The rate limiter and circuit breaker of one agent. A callee is a model or a tool."""

    def __init__(self, settings: Controls) -> None:
        self._settings = settings
        per_minute = min(settings.requests_per_minute or 1, sys.maxsize // 2)
        self._starts: deque[float] = deque(maxlen=max(1, int(per_minute)))
        self._period = 60 * max(1, int(per_minute)) / per_minute
        self._failures: Counter[str] = Counter()
        self._open_until: dict[str, float] = {}

    async def pace(self, on_wait: Callable[[float], None]) -> None:
        """Waits until the rate limit allows a call. If it has to, it first tells `on_wait` for how many seconds."""
        if not self._settings.requests_per_minute:
            return
        now = time.monotonic()
        start = max(now, self._starts[0] + self._period) if len(self._starts) == self._starts.maxlen else now
        self._starts.append(start)
        if start > now:
            on_wait(start - now)
            await asyncio.sleep(start - now)

    def refusal(self, callee: str) -> str:
        """Why the breaker refuses a call, or an empty string. After each time-out, it lets one trial call through."""
        threshold, now = self._settings.failure_threshold, time.monotonic()
        if threshold is None or self._failures[callee] < threshold:
            return ""
        if now >= self._open_until[callee]:
            self._open_until[callee] = now + self._settings.reset_timeout_s
            return ""
        return (
            f"control.circuit_breaker is open: {callee} failed {self._failures[callee]} times in a row, "
            f"and is not called for another {self._open_until[callee] - now:.0f} seconds."
        )

    def report(self, callee: str, *, failed: bool) -> None:
        self._failures[callee] = self._failures[callee] + 1 if failed else 0
        self._open_until[callee] = time.monotonic() + self._settings.reset_timeout_s

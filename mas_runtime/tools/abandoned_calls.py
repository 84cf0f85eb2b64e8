"""Tracks write tools that timed out or were cancelled but still run, since a Python thread cannot be stopped."""

from __future__ import annotations

import asyncio
import threading
import time
from typing import NamedTuple

_POLL_S = 0.02


class _AbandonedCall(NamedTuple):
    session: str
    tool: str
    busy: threading.Lock


# Process-wide, like the threads, since a session's next turn may come on another event loop.
_abandoned: list[_AbandonedCall] = []
_lock = threading.Lock()


def track_abandoned_call(session: str, tool: str, busy: threading.Lock) -> None:
    """Records an abandoned call. `busy` is held for as long as the tool's code runs."""
    with _lock:
        _abandoned[:] = [each for each in (*_abandoned, _AbandonedCall(session, tool, busy)) if each.busy.locked()]


async def wait_for_abandoned_calls(session: str, seconds: float) -> str:
    """Waits up to `seconds` for the session's abandoned calls. Returns the name of a tool that still runs, or ""."""
    deadline = time.monotonic() + seconds
    while running := [each.tool for each in _abandoned if each.session == session and each.busy.locked()]:
        if time.monotonic() >= deadline:
            return running[0]
        await asyncio.sleep(_POLL_S)
    return ""

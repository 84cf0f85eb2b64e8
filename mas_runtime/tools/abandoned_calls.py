"""Writes that nobody waits for any more, but whose Python code cannot be stopped and still runs."""

from __future__ import annotations

import asyncio
import threading
import time
from typing import NamedTuple

_POLL_S = 0.02


class _Overrun(NamedTuple):
    session: str
    tool: str
    busy: threading.Lock


# Of the process, like the threads: a session's next turn may come on another event loop.
_overruns: list[_Overrun] = []
_changing = threading.Lock()


def note_overrun(session: str, tool: str, busy: threading.Lock) -> None:
    """`busy` is held for as long as the tool's code runs."""
    with _changing:
        _overruns[:] = [each for each in (*_overruns, _Overrun(session, tool, busy)) if each.busy.locked()]


async def wait_for_overruns(session: str, seconds: float) -> str:
    """The name of a tool of this session that is still running after that long, or nothing."""
    deadline = time.monotonic() + seconds
    while running := [each.tool for each in _overruns if each.session == session and each.busy.locked()]:
        if time.monotonic() >= deadline:
            return running[0]
        await asyncio.sleep(_POLL_S)
    return ""

"""Blocking work that must be done one piece at a time."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from mas_runtime.core.threads import in_thread

_T = TypeVar("_T")


class PerLoopLock(threading.local):
    """An in-process memory is shared by the loops of `run` and `run_sync`, and an asyncio.Lock serves only one."""

    _loop: asyncio.AbstractEventLoop | None = None

    def __call__(self) -> asyncio.Lock:
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._lock = loop, asyncio.Lock()
        return self._lock


class Serial:
    def __init__(self) -> None:
        # Waiting on the loop keeps the order, and a thousand turns from taking a thread each.
        self._queue = PerLoopLock()
        # A cancelled caller leaves the queue while its work still runs.
        self._running = threading.Lock()

    async def run(self, work: Callable[[], _T]) -> _T:
        def alone() -> _T:
            with self._running:
                return work()

        async with self._queue():
            return await in_thread(alone)

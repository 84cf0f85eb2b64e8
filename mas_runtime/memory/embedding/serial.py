"""Runs blocking calls on a thread, one at a time and in order."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

from mas_runtime.core.threads import in_thread

_T = TypeVar("_T")


class PerLoopLock(threading.local):
    """Gives each event loop its own asyncio.Lock, since the loops of `run` and `run_sync` can share a memory."""

    _loop: asyncio.AbstractEventLoop | None = None

    def __call__(self) -> asyncio.Lock:
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._lock = loop, asyncio.Lock()
        return self._lock


class SerialRunner:
    def __init__(self) -> None:
        # Callers queue on the event loop, which keeps their order and needs no thread for each.
        self._queue = PerLoopLock()
        # A thread lock too, since a cancelled caller leaves the queue while its work still runs.
        self._running = threading.Lock()

    async def run(self, work: Callable[[], _T]) -> _T:
        def locked() -> _T:
            with self._running:
                return work()

        async with self._queue():
            return await in_thread(locked)

"""Runs blocking work in daemon threads, without holding up the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
CALL_WAS_ABANDONED = threading.Event()
"""Set once users' code has timed out or been cancelled, and so may have left threads that never end."""
_MAX_IDLE = 16
_idle: list[queue.SimpleQueue[Callable[[], Callable[[], None]]]] = []
os.register_at_fork(after_in_child=_idle.clear)


def in_thread(work: Callable[[], _T]) -> asyncio.Future[_T]:
    """Like `asyncio.to_thread`, but work that hangs neither starves other work nor keeps the process from exiting."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[_T] = loop.create_future()
    variables = contextvars.copy_context()

    def settle(setter: Callable[[Any], None], outcome: object) -> None:
        if not future.done():
            setter(outcome)

    def job() -> Callable[[], None]:
        outcome: tuple[Callable[[Any], None], object]
        try:
            outcome = future.set_result, variables.run(work)
        except BaseException as error:
            # SystemExit would stop the loop, and a future refuses StopIteration.
            ordinary = isinstance(error, Exception) and not isinstance(error, StopIteration)
            outcome = future.set_exception, error if ordinary else RuntimeError(repr(error))

        def report() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed: nobody waits any more.
                loop.call_soon_threadsafe(settle, *outcome)

        return report

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="mas-worker", daemon=True).start()
    inbox.put(job)
    return future


def _serve(inbox: queue.SimpleQueue[Callable[[], Callable[[], None]]]) -> None:
    stays = True
    while stays:
        report = inbox.get()()
        # Idle before reporting, so that the caller's next job finds this thread instead of starting one.
        if stays := len(_idle) < _MAX_IDLE:
            _idle.append(inbox)
        report()


class PerLoopLock(threading.local):
    """Gives each event loop its own asyncio.Lock, since the loops of `run` and `run_sync` can share an object."""

    _loop: asyncio.AbstractEventLoop | None = None

    def __call__(self) -> asyncio.Lock:
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._lock = loop, asyncio.Lock()
        return self._lock


class SerialRunner:
    """Runs blocking calls on a thread, one at a time and in order."""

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

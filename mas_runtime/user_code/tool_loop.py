"""A separate event loop for users' async code, so that a tool that blocks cannot stall timeouts or other turns."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable, Callable
from typing import Any

_CLEAN_UP_S = 1.0


class ToolLoop:
    """Runs coroutines on a background loop. It is off inside a host program, whose tools may need the host's loop."""

    def __init__(self) -> None:
        self.is_on = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._start_lock = threading.Lock()

    async def run(self, work: Callable[[], Awaitable[Any]]) -> Any:
        if not self.is_on:
            return await work()
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

        async def run_on_tool_loop() -> None:
            if not outcome.set_running_or_notify_cancel():  # It timed out while queued, so it must not start.
                return
            try:
                outcome.set_result(await work())
            except BaseException as error:  # SystemExit would stop the loop.
                outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

        task = asyncio.run_coroutine_threadsafe(run_on_tool_loop(), self._running_loop())
        try:
            return await asyncio.wrap_future(outcome)
        except asyncio.CancelledError:
            if not outcome.cancel():
                task.cancel()
                cleaned_up = asyncio.wrap_future(outcome)
                try:
                    await asyncio.wait([cleaned_up], timeout=_CLEAN_UP_S)
                finally:
                    _ = cleaned_up.cancel() or cleaned_up.exception()
            raise

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        with self._start_lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="mas-tools", daemon=True).start()
            return self._loop


TOOL_LOOP = ToolLoop()

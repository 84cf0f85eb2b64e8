"""The Runtimes behind one `Agent`. Connections belong to an event loop, so each loop gets its own."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.session_writer import Sessions
from mas_runtime.spec.plan import Plan


class RuntimePerLoop:
    """Opens a Runtime for each event loop on first use. They share in-process memory."""

    def __init__(self, plan: Plan, live: dict[str, Any]) -> None:
        self.plan, self._live = plan, live
        self._current: dict[asyncio.AbstractEventLoop, Runtime] = {}
        self._outdated: dict[Runtime, asyncio.AbstractEventLoop] = {}
        self._turns: Counter[Runtime] = Counter()
        self._lock = threading.Lock()

    def __contains__(self, loop: object) -> bool:
        return loop in self._current

    def change(self, plan: Plan, live: dict[str, Any]) -> None:
        """Gives later turns a Plan with other tools. Running turns keep theirs."""
        with self._lock:
            self.plan, self._live = plan, live

    def current(self) -> Runtime:
        loop = asyncio.get_running_loop()
        with self._lock:
            earlier = self._current.get(loop)
            if earlier and earlier.plan is self.plan:
                return earlier
            runtime = Runtime(self.plan, live_tools=self._live)
            if earlier:
                runtime.sessions = Sessions(earlier.store, earlier.sessions.locks)
                runtime.resources.memories = earlier.resources.memories
                self._outdated[earlier] = loop
            for other_loop, other in list(self._current.items()):
                runtime.resources.share_memories_of(other.resources)
                if other_loop.is_closed():
                    self._current.pop(other_loop).sinks.close()
            self._current[loop] = runtime
            return runtime

    @contextlib.asynccontextmanager
    async def for_turn(self) -> AsyncIterator[Runtime]:
        """The current Runtime. Afterwards, closes the outdated ones that no turn is using."""
        runtime, here = self.current(), asyncio.get_running_loop()
        self._turns[runtime] += 1
        try:
            yield runtime
        finally:
            with self._lock:
                self._turns[runtime] -= 1
                idle = [each for each, loop in self._outdated.items() if loop is here and not self._turns[each]]
                for each in idle:
                    del self._outdated[each], self._turns[each]
            for each in idle:
                each.resources.memories = {}  # Its successor has them now.
                await each.aclose()

    async def aclose(self) -> None:
        here = asyncio.get_running_loop()
        with self._lock:
            for outdated in self._outdated:
                outdated.resources.memories = {}
            opened = self._outdated | {runtime: loop for loop, runtime in self._current.items()}
            self._current, self._outdated = {}, {}
        for runtime, loop in opened.items():
            if loop is not here and loop.is_running():
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(runtime.aclose(), loop))
            else:
                await runtime.aclose()

"""A turn under way, as its caller may follow it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator

from mas_runtime.core.events import RESETS_STREAMED_TEXT, Event
from mas_runtime.core.messages import Json
from mas_runtime.server.errors import Refusal, refusal_for
from mas_runtime.server.outcomes import Outcome

_HEARTBEAT_S = 15
_PREAMBLE_CHARS, _PREAMBLE_S = 200, 1.0


class Run:
    """Its updates are `token`, `reset`, `tool` and `delegation`. The tokens since the last reset make the answer.

    They are built from a few named fields, never from whole events: arguments, results, drafts, reasoning,
    memories and whatever governance holds back are the operator's to see, and not the caller's.

    With `holds_back`, the start of each reply waits a moment, since "Let me look that up" is no part of the answer
    and some protocols cannot take text back.
    """

    task: asyncio.Task[Outcome]

    def __init__(self, *, streaming: bool = False, holds_back: bool = False) -> None:
        self.streaming, self._holds_back = streaming, holds_back
        self.session = ""
        self.is_stored = False
        self._begun = False
        self._updates: list[Json] = []
        self._shown: list[str] = []
        self._held, self._held_since = "", 0.0
        self._news = asyncio.Event()

    def follow(self, task: asyncio.Task[Outcome]) -> None:
        self.task = task
        task.add_done_callback(lambda _: self._news.set())

    def watch(self, event: Event) -> None:
        kind = event["event"]
        if kind in ("turn_start", "turn_resume"):
            self._begun = True
            self._news.set()
        elif kind == "text_delta":
            self._hear(event["text"])
        else:
            if kind in RESETS_STREAMED_TEXT:
                self._void()
            if kind == "tool_call_start" and "effect" in event:
                self._add(type="tool", agent=event["agent"], tool=event["tool"], status="started")
            elif kind == "tool_call_end" and event.get("ran"):
                status = "held" if event.get("held") else event["status"]
                self._add(type="tool", agent=event["agent"], tool=event["tool"], status=status)
            elif kind in ("delegation_start", "delegation_end"):
                status = event.get("status", "started")
                self._add(type="delegation", agent=event["agent"], member=event["member"], status=status)

    async def begun(self) -> None:
        """Raises Refusal if it ends before its turn starts, so that a stream can still be refused with a status."""
        while not self._begun and not self.task.done():
            await self._wait()
        if not self._begun:
            await self.outcome()

    async def updates(self) -> AsyncIterator[list[Json]]:
        """All that is new, each time. After a long silence that is nothing. For one reader."""
        while not self.task.done():
            if self._updates or not await self._wait() or self._updates:
                updates, self._updates = self._updates, []
                yield updates
        failed = self.task.cancelled() or self.task.exception()
        self._end_with("" if failed else self.task.result().answer)
        if self._updates:
            yield self._updates

    async def outcome(self) -> Outcome:
        """Raises Refusal."""
        if not self.task.done():
            await asyncio.wait([self.task])
        if refusal := self.refusal():
            raise refusal
        return self.task.result()

    def refusal(self) -> Refusal | None:
        if self.task.cancelled():
            refusal = Refusal(503, "interrupted", "the turn was interrupted.", headers={"x-should-retry": "false"})
        elif error := self.task.exception():
            refusal = refusal_for(error)
        else:
            return None
        refusal.session = self.session if self._begun and self.is_stored else None
        return refusal

    async def _wait(self) -> bool:
        self._news.clear()
        try:
            async with asyncio.timeout(_HEARTBEAT_S):
                return await self._news.wait()
        except TimeoutError:
            return False

    def _hear(self, text: str) -> None:
        if self._holds_back and not self._shown:
            self._held_since = self._held_since if self._held else time.monotonic()
            self._held += text
            if len(self._held) < _PREAMBLE_CHARS and time.monotonic() - self._held_since < _PREAMBLE_S:
                return
            text, self._held = self._held, ""
        self._show(text)

    def _show(self, text: str) -> None:
        self._shown.append(text)
        self._add(type="token", text=text)

    def _void(self) -> None:
        self._held = ""
        if self._shown:
            self._shown.clear()
            self._add(type="reset")

    def _end_with(self, answer: str) -> None:
        if not answer.startswith("".join(self._shown)):
            self._void()
        if rest := answer[sum(map(len, self._shown)) :]:
            self._show(rest)

    def _add(self, **update: object) -> None:
        self._updates.append(update)
        self._news.set()

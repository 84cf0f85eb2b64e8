"""Streams a session's turn to a client that may come late, come back, or be connected to another replica.

An event's id says which stored event the client has seen last, and how many characters of the answer it holds. Any
replica can go on from that, since neither depends on how the text was cut into tokens.
"""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Iterable

from mas_runtime import MasError
from mas_runtime.core.events import RESETS_STREAMED_TEXT, Event
from mas_runtime.core.messages import Json, text_of
from mas_runtime.core.threads import in_thread
from mas_runtime.server.access import Caller
from mas_runtime.server.background import is_background
from mas_runtime.server.errors import ApiError
from mas_runtime.server.responses import HEARTBEAT, frame
from mas_runtime.server.rest import error_body, reply_body
from mas_runtime.server.runs import HEARTBEAT_S, LiveRun, progress_of
from mas_runtime.server.service import AgentService
from mas_runtime.server.sessions import SessionView, no_such_session, shown_name
from mas_runtime.server.stored_turns import StoredTurn, last_seq, read_state, was_cut_off

_IDS_PER_EVENT = 10_000_000
_POLL_S = 0.25


class _Position:
    """What a client has been sent. Its methods return the frames that bring the client further."""

    def __init__(self, last_id: int, start: Json) -> None:
        self._start = start
        self.seq, self._length = divmod(last_id, _IDS_PER_EVENT)
        self._text: str | None = None if self._length else ""
        """The answer so far. It is None while only its length is known, from the id."""
        self.text_seq = 0
        """The number of the event at which the answer so far began."""

    def after_events(self, events: Iterable[Event]) -> str:
        frames = []
        for event in events:
            if event["event"] in RESETS_STREAMED_TEXT:
                self.text_seq = max(self.text_seq, event["seq"])
            if event["seq"] <= self.seq or event["event"] in ("turn_end", "session_start", "session_end"):
                continue
            if event["event"] in RESETS_STREAMED_TEXT:
                frames.append(self._reset())
            elif event["event"] == "llm_call_end" and self._text is None and "message" in event:
                self._text = text_of(event["message"])[: self._length]
            self.seq = event["seq"]
            if update := self._start if event["event"] == "turn_start" else progress_of(event):
                frames.append(self._frame(update))
        return "".join(frames)

    def after_text(self, text: str, *, is_final: bool = False) -> str:
        if len(text) <= self._length and not is_final:
            return ""
        goes_on = len(text) >= self._length and text.startswith(self._text or "")
        frames = "" if goes_on else self._reset()
        rest, self._text, self._length = text[self._length :], text, len(text)
        return frames + (self._frame({"type": "token", "text": rest}) if rest else "")

    def ending(self, seq: int, answer: str, update: Json) -> str:
        self.seq = seq - 1
        frames = self.after_text(answer, is_final=True)
        self.seq, self._length = seq, 0
        return frames + self._frame(update)

    def _reset(self) -> str:
        had_text, self._text, self._length = self._length > 0, "", 0
        return frame({"type": "reset"}, "reset") if had_text else ""

    def _frame(self, update: Json) -> str:
        event_id = self.seq * _IDS_PER_EVENT + min(self._length, _IDS_PER_EVENT - 1)
        return f"id: {event_id}\n" + frame(update, update["type"])


class TurnStream:
    """One turn as Server-Sent Events: the latest, or the one in which the event after `last_id` lies."""

    def __init__(self, service: AgentService, caller: Caller, session: SessionView, last_id: int) -> None:
        self._service, self._caller, self._name = service, caller, session.stored.name
        start = {"type": "start", "request_id": caller.request_id, "session": shown_name(self._name, caller)}
        self._position = _Position(last_id, start)
        self._turn = StoredTurn.holding(_first_unseen(session, self._position.seq), session.stored, session.state)
        self.is_over = not self._goes_on() and last_id == self._last_seq() * _IDS_PER_EVENT
        """Whether the client has had the turn's last event already."""

    async def frames(self) -> AsyncIterator[str]:
        """Ends with `done` or `error`, unless the client leaves or the server shuts down."""
        last_sent, gone = time.monotonic(), self._caller.disconnected
        try:
            async for frames in self._follow():
                if gone and gone.done():
                    return
                if frames or time.monotonic() - last_sent >= HEARTBEAT_S:
                    last_sent = time.monotonic()
                    yield frames or HEARTBEAT
        except (ApiError, MasError) as error:
            shown = self._service.error_for(error, self._caller)
            yield frame({"type": "error", **error_body(shown, self._caller)}, "error")

    async def _follow(self) -> AsyncIterator[str]:
        service = self._service
        while True:
            log = self._turn.log
            yield self._position.after_events([log.start, *log.events])
            if not self._goes_on():
                break
            if log.status != "running" and not await service.background.take_up(self._name):
                await self._read_again()  # Another replica may have finished it just now.
                yield self._position.after_events(self._turn.log.events)
                break
            run = service.run_in(self._name)
            if run is None and service.is_closing:
                return
            async for frames in self._from_run(run) if run else self._from_store():
                yield frames
            await self._read_again()
        yield self._ending()

    async def _from_run(self, run: LiveRun) -> AsyncIterator[str]:
        events, count = run.events, 0
        while run.conversation:
            new, count, text = events[count:], len(events), run.text
            if any(event["event"] == "turn_start" and event["seq"] > self._turn.log.start["seq"] for event in new):
                return
            frames = self._position.after_events(new)
            frames += self._position.after_text(text) if run.text_seq == self._position.text_seq else ""
            yield frames
            if not frames and run.conversation:
                await run.wait_for_change()

    async def _from_store(self) -> AsyncIterator[str]:
        store, position = self._service.runtime.store, self._position
        while not self._service.run_in(self._name) and not self._service.is_closing:
            await asyncio.sleep(_POLL_S)
            is_held, stored = await in_thread(lambda: (store.is_held(self._name), store.read(self._name, position.seq)))
            new = stored.events() if stored else []
            if not is_held or any(event["event"] in ("turn_start", "turn_end") for event in new):
                return
            yield position.after_events(new)
            yield position.after_text(await self._service.background.shared_text(self._name, position.text_seq))

    async def _read_again(self) -> None:
        before = self._turn
        stored, state = await in_thread(lambda: read_state(self._service.runtime.store, self._name))
        if stored is None or stored.header["seal"] != before.stored.header["seal"]:
            raise no_such_session(self._name)
        self._turn = StoredTurn.holding(before.log.start["seq"], stored, state)

    def _goes_on(self) -> bool:
        log = self._turn.log
        return log.status == "running" or (self._turn.is_latest and is_background(log) and was_cut_off(log))

    def _last_seq(self) -> int:
        """The number of the turn's end. A turn that was killed has none, and takes that of the next event."""
        log = self._turn.log
        return log.end["seq"] if log.end else last_seq(log) + 1

    def _ending(self) -> str:
        try:
            outcome = self._turn.outcome(self._service.runtime)
        except ApiError as error:
            return self._position.ending(self._last_seq(), "", {"type": "error", **error_body(error, self._caller)})
        done = {"type": "done", **reply_body(outcome, self._caller)}
        return self._position.ending(self._last_seq(), outcome.answer, done)


def _first_unseen(session: SessionView, seen: int) -> int:
    """The number of an event in the turn to stream. Turns before a reset are left out: they may be another user's."""
    latest = session.turn.start["seq"]
    since_reset = itertools.takewhile(lambda event: event["event"] != "session_reset", reversed(session.stored.sealed))
    unseen = [event["seq"] for event in since_reset if event["event"] == "turn_end" and seen < event["seq"] < latest]
    return unseen[-1] if seen and unseen else latest

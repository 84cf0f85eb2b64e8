"""Follows one workflow run: publishes its events in the session, and signals steering and answers to it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from datetime import timedelta

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from mas_runtime.core.effects import Answer, Question, Suspension
from mas_runtime.core.events import Event, TurnEnd
from mas_runtime.core.messages import Json
from mas_runtime.engines.engine import TurnHost
from mas_runtime.engines.temporal.codec import MAX_PAYLOAD, Codec, single_payload, too_large
from mas_runtime.engines.temporal.event_transport import Inbox
from mas_runtime.engines.temporal.streaming import TEXT_SIGNAL, TextReceiver
from mas_runtime.engines.temporal.watchdog import FatalRunError, Watchdog

Run = WorkflowHandle[object, object]
_CANCEL = timedelta(seconds=3)
_WRITE_GRACE_S = 10
_cancelling: set[asyncio.Task[bool]] = set()


async def cancel_run(run: Run) -> bool:
    """Asks to cancel the run, even if the caller is cancelled again. Returns whether the server accepted that."""

    async def request() -> bool:
        with contextlib.suppress(RPCError, TimeoutError):
            await asyncio.wait_for(run.cancel(rpc_timeout=_CANCEL), _CANCEL.total_seconds())
            return True
        return False

    task = asyncio.create_task(request())
    _cancelling.add(task)
    task.add_done_callback(_cancelling.discard)
    return await asyncio.shield(task)


async def stop_run(run: Run, reason: str) -> None:
    """Terminates the run, which needs no worker. A running write first gets some seconds, or it would be in doubt."""
    deadline, was_writing = time.monotonic() + _WRITE_GRACE_S, False
    while time.monotonic() < deadline:
        described = (await run.describe()).raw_description
        # Only a write is never tried again. Its result is on record once the workflow's next task is done.
        writing = any(each.maximum_attempts == 1 for each in described.pending_activities)
        if not writing and not (was_writing and described.HasField("pending_workflow_task")):
            break
        was_writing = True
        await asyncio.sleep(0.2)
    try:
        await run.terminate(reason=reason)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:  # It has ended meanwhile.
            raise


class Relay:
    """Skips the first `seen` events, which the session already has. If the run `is_over`, no question is asked."""

    def __init__(
        self, host: TurnHost, run: Run, codec: Codec, watchdog: Watchdog, seen: int = 0, is_over: bool = False
    ) -> None:
        self._host, self._run, self._codec, self._watchdog = host, run, codec, watchdog
        self._seen, self._is_over = seen, is_over
        self._inbox = Inbox(codec)
        self._text = TextReceiver(host, codec)
        self._last_entry = 0
        self._questions: asyncio.Queue[Json] = asyncio.Queue()
        self._asking: tuple[str, asyncio.Task[Answer | None]] | None = None
        self.turn_end: TurnEnd | None = None
        self.cause = ""
        """Why Temporal closed the run, if the workflow did not."""

    @property
    def ending(self) -> Json:
        return self._inbox.ending or {}

    async def follow(self) -> None:
        """Relays until the run is closed. Cancelling this cancels the run, unless the host is detached."""
        reading = asyncio.create_task(self._read())
        helpers = [asyncio.create_task(self._watchdog.watch(self._run, lambda: self._asking is not None))]
        if not self._is_over:
            helpers += [asyncio.create_task(self._forward_steering()), asyncio.create_task(self._ask_questions())]
        try:
            done, _ = await asyncio.wait([reading, *helpers], return_when=asyncio.FIRST_COMPLETED)
            (reading if reading in done else done.pop()).result()
        except FatalRunError as fatal:
            with contextlib.suppress(RPCError):
                await self._run.terminate(reason="no worker can run it", rpc_timeout=_CANCEL)
            raise fatal.error from None
        except BaseException as error:
            gave_up_waiting = helpers[0].done() and not isinstance(error, asyncio.CancelledError)
            if not gave_up_waiting and not self._host.is_detached:
                await self._cancel(reading, helpers)
            raise
        finally:
            for task in (reading, *helpers):
                task.cancel()
            await asyncio.gather(reading, *helpers, return_exceptions=True)
            self._host.steering[:0] = self.ending.get("unheard", ())

    async def _cancel(self, reading: asyncio.Task[None], helpers: list[asyncio.Task[None]]) -> None:
        for task in helpers:
            task.cancel()
        if await cancel_run(self._run):
            await asyncio.wait([reading], timeout=_CANCEL.total_seconds())

    async def _read(self) -> None:
        while True:
            try:
                async for entry in self._run.fetch_history_events(wait_new_event=True):
                    if entry.event_id > self._last_entry + 1:
                        break  # The server can skip entries when more than a page come at once, so read again.
                    if entry.event_id > self._last_entry:
                        self._last_entry = entry.event_id
                        self._take(entry)
                else:
                    return
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    self.cause = "the server no longer has it"
                    return
            await asyncio.sleep(1)  # The watchdog decides how long to keep trying.

    def _take(self, entry: HistoryEvent) -> None:
        kind = entry.WhichOneof("attributes") or ""
        if kind == "workflow_task_completed_event_attributes":
            self._watchdog.on_progress()
        elif kind == "workflow_task_failed_event_attributes":
            self._watchdog.last_failure = entry.workflow_task_failed_event_attributes.failure.message
        elif kind == "workflow_execution_failed_event_attributes":
            self.cause = entry.workflow_execution_failed_event_attributes.failure.message or "it failed"
        elif kind == "workflow_execution_terminated_event_attributes":
            self.cause = f"it was terminated ({entry.workflow_execution_terminated_event_attributes.reason})"
        elif kind == "workflow_execution_signaled_event_attributes":
            signal = entry.workflow_execution_signaled_event_attributes
            if signal.signal_name == TEXT_SIGNAL and not self._seen:
                self._text.on_piece(self._codec.unpack(single_payload(signal.input.payloads)))
        for item in self._inbox.read(entry):
            if "question" in item:
                self._questions.put_nowait(item)
            elif "event" in item and self._seen:
                self._seen -= 1
                self._text.on_event(item["event"])
            elif "event" in item:
                self._publish(item["event"])
            elif not self._seen:
                self._text.on_whole(item["show"])

    def _publish(self, event: Event) -> None:
        event["relayed"] = True
        self._host.publish(event)
        self._text.on_event(event)
        if event["event"] == "turn_end":
            self.turn_end = event
        if self._asking and not self._is_open(self._asking[0]):  # An earlier client had answered it.
            self._asking[1].cancel()

    def _is_open(self, question_id: str) -> bool:
        turn = self._host.state.latest
        return turn is not None and question_id in turn.pending and self.turn_end is None

    async def _ask_questions(self) -> None:
        while True:
            item = await self._questions.get()
            if not self._is_open(item["question"]["id"]):
                continue
            asking = asyncio.create_task(self._ask(item["question"]))
            self._asking = item["question"]["id"], asking
            try:
                await asyncio.wait([asking])
            finally:
                asking.cancel()
                self._asking = None
            if not asking.cancelled():
                await self._signal("answer", {"number": item["number"], "answer": asking.result()})

    async def _ask(self, question: Question) -> Answer | None:
        try:
            return await self._host.ask(question)
        except Suspension:
            return None

    async def _forward_steering(self) -> None:
        waiting, added, loop = self._host.steering, asyncio.Event(), asyncio.get_running_loop()
        self._host.on_steer = lambda: loop.call_soon_threadsafe(added.set)
        try:
            while True:
                if not waiting or not await self._steer(waiting):
                    await added.wait()
                    added.clear()
        finally:
            self._host.on_steer = lambda: None

    async def _steer(self, waiting: list[str]) -> bool:
        """Signals the oldest steering text. If the run is closed, keeps it for the next turn and returns False."""
        text = waiting.pop(0)
        sending = asyncio.ensure_future(self._signal("steer", text))
        try:
            return await asyncio.shield(sending)
        finally:  # The run may have received it and ended before the server's reply is here.
            await asyncio.wait([sending], timeout=_CANCEL.total_seconds())
            if sending.cancel() or not sending.result():
                waiting.insert(0, text)

    async def _signal(self, name: str, value: object) -> bool:
        """Sends a signal, and retries until the server answers. Returns False if the run is closed."""
        raw = self._codec.raw(value)
        if len(raw.payload.data) > MAX_PAYLOAD:
            raise too_large(f"the text to {name} with", len(raw.payload.data), MAX_PAYLOAD, "Say less.")
        while True:
            try:
                await self._run.signal(name, raw)
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return False
                await asyncio.sleep(1)
            else:
                return True

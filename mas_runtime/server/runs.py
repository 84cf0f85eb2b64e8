"""A running turn, and the stream of updates that clients read from it."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import AsyncIterator

from mas_runtime.core.events import RESETS_STREAMED_TEXT, Event
from mas_runtime.core.messages import Json
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.server.access import Caller
from mas_runtime.server.errors import ApiError, api_error_for
from mas_runtime.server.outcomes import Answering, TurnOutcome, outcome_of, task_id
from mas_runtime.server.request_keys import RETRY_GAP_S, RequestKey
from mas_runtime.server.stored_turns import interrupted

HEARTBEAT_S = 15
_PREAMBLE_CHARS, _PREAMBLE_S = 200, 1.0


def progress_of(event: Event) -> Json | None:
    """The `tool` or `delegation` update that a client gets for an event, if any."""
    match event["event"]:
        case "tool_call_start" if "effect" in event:
            return {"type": "tool", "agent": event["agent"], "tool": event["tool"], "status": "started"}
        case "tool_call_end" if event.get("ran"):
            status = "held" if event.get("held") else event["status"]
            return {"type": "tool", "agent": event["agent"], "tool": event["tool"], "status": status}
        case "delegation_start":
            return {"type": "delegation", "agent": event["agent"], "member": event["member"], "status": "started"}
        case "delegation_end":
            return {"type": "delegation", "agent": event["agent"], "member": event["member"], "status": event["status"]}
    return None


class LiveRun:
    """A turn that the server is running. Any number of readers may follow it, join late, or leave.

    It goes on without readers. A protocol that wants it cancelled with its client uses `cancel_on_disconnect`.

    Updates have the type `token`, `reset`, `tool` or `delegation`. The tokens since the last reset make the answer.
    They are built from a few named fields, never from whole events: tool arguments, results, drafts, reasoning,
    memories and whatever governance holds back are for the operator to see, and not for the client.

    With `delay_preamble`, the start of each model reply is buffered for a moment. "Let me look that up" before a tool
    call is no part of the answer, and some protocols cannot take text back.
    """

    task: asyncio.Task[TurnOutcome]

    def __init__(
        self,
        *,
        streaming: bool = False,
        delay_preamble: bool = False,
        background: bool = False,
        replies_at_once: bool = False,
        key: RequestKey | None = None,
    ) -> None:
        self.id = str(uuid.uuid4())
        self.streaming, self._delay_preamble = streaming, delay_preamble
        self.is_background, self.replies_at_once, self.key = background, replies_at_once, key
        self.answering: Answering | None = None
        self.is_taken_up = False
        """No request started this run: it resumes a background turn that was cut off."""
        self.is_cancelled = False
        self.conversation: Conversation | None = None
        """Set while the run holds its session."""
        self.events: list[Event] = []
        """Meanwhile, the events that it has stored."""
        self.text_seq = 0
        """The number of the event at which `text` began."""
        self.retry_gap_s = RETRY_GAP_S if key and key.is_implied else 0
        """How long the run goes on without a client, since a retry may come to join it."""
        self._clients = self._departures = 0
        self.session = ""
        self.is_stored = False
        """Whether the session is in the session store, so that a later request can continue it."""
        self.task_id = self.id
        """See `outcomes.task_id`."""
        self._begun = self._ended = False
        self._updates: list[Json] = []
        self._answer_so_far: list[str] = []
        self._preamble, self._preamble_since = "", 0.0
        self._changed = asyncio.Event()

    def attach(self, task: asyncio.Task[TurnOutcome]) -> None:
        """Sets the task that runs the turn."""
        self.task = task
        task.add_done_callback(self._on_done)

    @property
    def has_begun(self) -> bool:
        return self._begun

    @property
    def has_clients(self) -> bool:
        return self._clients > 0

    @property
    def text(self) -> str:
        """The tokens since the last reset."""
        return "".join(self._answer_so_far)

    def cancel_on_disconnect(self, caller: Caller) -> None:
        """Calls `abandon` once this caller and all others that wait for the run have gone."""

        def on_leaving(_: object) -> None:
            self._clients, self._departures = self._clients - 1, self._departures + 1
            if not self.task.done():
                asyncio.get_running_loop().call_later(self.retry_gap_s, after_the_gap, self._departures)

        def after_the_gap(departures: int) -> None:
            if not self._clients and departures == self._departures:
                self.abandon()

        if caller.disconnected:
            self._clients += 1
            caller.disconnected.add_done_callback(on_leaving)

    def abandon(self) -> None:
        """Interrupts the turn, unless its result can be collected later, or a person's decision set it going."""
        is_decided = self.answering and self.answering.answer["decision"] != "answer"
        if not (self.is_background or is_decided or self.is_cancelled or (self.key and not self.key.is_implied)):
            self.task.cancel()

    def cancel(self) -> None:
        """Interrupts the turn on request, so that no server resumes it. A running write may finish first."""
        if self.conversation and not self.is_cancelled:
            self.is_cancelled = True
            self.conversation.expect_cancel()
            self.task.cancel()

    async def flush(self) -> None:
        """Returns once the store has the run's events so far."""
        if self.conversation:
            await self.conversation.flush()

    def mark_begun(self) -> None:
        self._begun = True
        self._wake_readers()

    def on_event(self, event: Event) -> None:
        """Turns an event of the turn into updates for readers."""
        if event["event"] in RESETS_STREAMED_TEXT:
            self._reset_text()
            self.text_seq = event["seq"]
        if event["event"] != "text_delta":
            self.events.append(event)
        if update := progress_of(event):
            self._add(**update)
        match event["event"]:
            case "text_delta":
                self._on_text(event["text"])
            case "turn_start" | "turn_resume":
                if event["event"] == "turn_start":
                    self.task_id = task_id(self.id, event)
                self.mark_begun()

    async def begun(self) -> None:
        """Waits for the turn to start. Raises ApiError if it fails first, while a stream can still get a status."""
        while not self._begun and not self._ended:
            await self.wait_for_change()
        if not self._begun:
            await self.outcome()

    async def accepted(self) -> TurnOutcome:
        """Waits until the store has the turn's start, and returns how the turn stands. Raises ApiError."""
        await self.begun()
        if (conversation := self.conversation) is None:
            return await self.outcome()
        await conversation.flush()
        return outcome_of(conversation.runtime.plan, conversation.runtime.secrets, self.session, conversation.state)

    async def first_update(self) -> None:
        """Waits until the run has an update or has ended, or until it is time for a heartbeat."""
        if not self._updates and not self._ended:
            await self.wait_for_change()

    async def updates(self) -> AsyncIterator[list[Json]]:
        """Yields every update from the run's start, in batches. An empty batch is a heartbeat after a long silence."""
        position = 0
        while not self._ended or position < len(self._updates):
            if position < len(self._updates):
                batch, position = self._updates[position:], len(self._updates)
                yield batch
            elif not await self.wait_for_change():
                yield []

    async def outcome(self) -> TurnOutcome:
        """Waits for the turn to end. Raises ApiError if it failed or was cancelled."""
        if not self.task.done():
            await asyncio.wait([self.task])
        if api_error := self.api_error():
            raise api_error
        return self.task.result()

    def api_error(self) -> ApiError | None:
        """The error of a run that has ended, or None if it has an outcome."""
        if self.task.cancelled():
            api_error = interrupted()
        elif error := self.task.exception():
            api_error = api_error_for(error)
        else:
            return None
        api_error.session = self.session if self._begun and self.is_stored else api_error.session
        return api_error

    async def wait_for_change(self) -> bool:
        """Returns False if it is time for a heartbeat instead."""
        try:
            async with asyncio.timeout(HEARTBEAT_S):
                return await self._changed.wait()
        except TimeoutError:
            return False

    def _wake_readers(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _on_text(self, text: str) -> None:
        if self._delay_preamble and not self._answer_so_far:
            self._preamble_since = self._preamble_since if self._preamble else time.monotonic()
            self._preamble += text
            if len(self._preamble) < _PREAMBLE_CHARS and time.monotonic() - self._preamble_since < _PREAMBLE_S:
                return
            text, self._preamble = self._preamble, ""
        self._add_token(text)

    def _on_done(self, task: asyncio.Task[TurnOutcome]) -> None:
        """Adds whatever makes the tokens equal the final answer, which is empty if the turn failed."""
        answer = "" if task.cancelled() or task.exception() else task.result().answer
        if not answer.startswith("".join(self._answer_so_far)):
            self._reset_text()
        if rest := answer[sum(map(len, self._answer_so_far)) :]:
            self._add_token(rest)
        self._ended = True
        self._wake_readers()

    def _add_token(self, text: str) -> None:
        self._answer_so_far.append(text)
        self._add(type="token", text=text)

    def _reset_text(self) -> None:
        self._preamble = ""
        if self._answer_so_far:
            self._answer_so_far.clear()
            self._add(type="reset")

    def _add(self, **update: object) -> None:
        self._updates.append(update)
        self._wake_readers()

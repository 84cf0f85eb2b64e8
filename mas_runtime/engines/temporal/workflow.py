"""The workflow that runs a turn: the kernel, with each effect executed as an activity."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, cast

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from mas_runtime.core.effects import CancelledAfterWrite, Effect, InterruptedWriteError, Suspension
from mas_runtime.core.errors import MasError, RunError
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, text_of
from mas_runtime.core.secrets import Secrets
from mas_runtime.engines.mock import questions_in
from mas_runtime.engines.temporal import claim_check
from mas_runtime.engines.temporal.codec import (
    MAX_HISTORY,
    MAX_PAYLOAD,
    SEND_EVENTS,
    TURN,
    Codec,
    error_as_json,
    error_from_json,
    too_large,
)
from mas_runtime.engines.temporal.event_transport import Outbox
from mas_runtime.engines.temporal.snapshot import from_snapshot
from mas_runtime.engines.temporal.streaming import TEXT_SIGNAL
from mas_runtime.engines.temporal.variant import with_choices
from mas_runtime.kernel.run import run_turn
from mas_runtime.kernel.session import SessionState
from mas_runtime.kernel.turn import LoadedPlan, Turn
from mas_runtime.sessions.usage_log import call_id

HEARTBEAT_TIMEOUT = timedelta(seconds=15)
_ATTEMPTS = 5
_MAX_HISTORY_EVENTS = 48_000  # A server terminates a workflow at 51,200,
_MAX_ACTIVITIES = 500  # and refuses it a 2,001st activity at once.
_MAX_EVENTS_TO_STREAM = 8_000  # Past 10,000 signals it would refuse a person's answer too.
_MAX_BURST = 2_000_000
"""Bytes. All that one workflow task starts is one message, and at 4 MiB the server terminates the workflow."""
_COMMAND_BYTES = 500
_PARTS_S = 60


class Served(NamedTuple):
    """The Plan that a task queue's workflows run."""

    program: LoadedPlan
    secrets: Secrets


SERVED: dict[str, Served] = {}
"""What each task queue serves. It is global because Temporal constructs the workflow, with no arguments of ours."""


@workflow.defn(name=TURN, sandboxed=False)
class TurnWorkflow:
    """One run of a turn, and the kernel's `Executor` in it.

    It is not sandboxed, since the sandbox would import the kernel and the patterns again for each run.
    """

    @workflow.init
    def __init__(self, run_input: RawValue) -> None:
        self._program, secrets = SERVED[workflow.info().task_queue]
        self._codec = Codec(secrets, workflow.memo_value("seal"))
        self._outbox = Outbox(self._codec)
        self._state = SessionState()
        self._input: Json = {}
        self._parts: list[bytes] = []
        self._steering: list[str] = []
        self._answers: dict[int, Json | None] = {}
        self._requests: dict[str, Json] = {}
        self._usage_ids: dict[str, str] = {}
        self._slots = asyncio.Semaphore(_MAX_ACTIVITIES)
        self._timers: list[asyncio.Timeout] = []
        self._count = 0
        self._bursts: Counter[int] = Counter()
        """The bytes that each workflow task has sent, by the history's length at the time."""

    @workflow.run
    async def run(self, run_input: RawValue) -> RawValue:
        self._input = self._codec.unpack(run_input.payload.data)
        if "parts" in self._input:
            await workflow.wait_condition(lambda: len(self._parts) == self._input["parts"], timeout=_PARTS_S)
            self._input = self._codec.unpack(b"".join(self._parts))
        self._state = from_snapshot(self._input.pop("state"))
        self._steering[:0] = self._input["steering"]
        sender = asyncio.create_task(self._send_remaining_events())
        error = await self._run_kernel()
        sender.cancel()
        await self._make_room()
        ending = self._outbox.take() | {"unheard": self._steering}
        if error:
            details = self._codec.raw(ending | {"error": error_as_json(error)})
            raise ApplicationError(f"the turn ended with a {type(error).__name__}", details, non_retryable=True)
        return self._codec.raw(ending)

    @workflow.signal
    def part(self, data: bytes) -> None:
        """Receives the next part of an input that was too large for one payload."""
        self._parts.append(data)

    @workflow.signal
    def steer(self, text: RawValue) -> None:
        self._steering.append(str(self._codec.unpack(text.payload.data)))

    @workflow.signal
    def answer(self, given: RawValue) -> None:
        """Receives a person's answer, or None if there is nobody to ask. Only the first for each question counts."""
        reply = self._codec.unpack(given.payload.data)
        self._answers.setdefault(reply["number"], reply["answer"])

    @workflow.signal(name=TEXT_SIGNAL)
    def text(self, piece: RawValue) -> None:
        """Does nothing: the client reads the piece from the history. See streaming.py."""

    @workflow.query
    def request(self, activity_id: str, known: list[str], offset: int) -> bytes:
        """Gives an activity one page of its request. See claim_check.py."""
        return claim_check.page(claim_check.encode_request(self._requests[activity_id], known, self._codec), offset)

    def now(self) -> float:
        return workflow.time()

    async def execute(self, effect: Effect) -> Json:
        if effect.kind == "ask":
            return await self._ask(effect.request)
        async with self._slots:
            _check_history()
            activity_id, reply = await self._run_activity(effect)
        for event in reply["events"]:
            self._publish(event)
        if "error" in reply:
            raise error_from_json(reply["error"])
        outcome: Json = reply["outcome"]
        self._outbox.note_outcome(effect.id, activity_id, outcome)
        if effect.request.get("speaks") and self._input["streaming"] and not outcome["message"].get("tool_calls"):
            about = {"agent": self._program.plan.agents[effect.agent].name, "id": effect.id}
            self._outbox.put({"show": about | {"text": text_of(outcome["message"])}}, "the model's reply")
        return outcome

    async def _run_kernel(self) -> MasError | None:
        try:
            program = with_choices(self._program, self._input["choices"]) if self._input["choices"] else self._program
            turn = Turn(program, self._state, self, self._publish, self._take_steering)
            self._timers = turn.timers
            if lost := sum("lost" in event for event in turn.earlier_events):
                turn.starts = _MayHaveStarted(turn.starts, lost)
            with contextlib.suppress(asyncio.CancelledError):  # The kernel has recorded it.
                await run_turn(turn)
        except MasError as error:
            return error
        except (Exception, SystemExit) as error:
            return RunError(f"The turn failed on its worker: {type(error).__name__}: {error}")
        return None

    def _publish(self, event: Event) -> None:
        if "request" in event and len(self._codec.pack(event)) > MAX_PAYLOAD // 2:  # It is kept only for debugging.
            event = cast(Event, {key: value for key, value in event.items() if key != "request"})
        stamp = workflow.now().isoformat(timespec="milliseconds")[:-6] + "Z"
        self._outbox.put_event({**event, "timestamp": stamp})
        if event["event"] == "llm_call_start":
            self._usage_ids[event["id"]] = call_id(self._codec.seal, event | {"timestamp": stamp})
        self._state.observe(event)
        if redo := event.get("redo"):
            self._input["redo"].append({"id": event["id"], "redo": redo})

    def _take_steering(self, effect_id: str) -> list[str]:
        text, self._steering = self._steering, []
        return text

    async def _ask(self, question: Json) -> Json:
        self._count += 1
        number = self._count
        self._outbox.put({"question": question, "number": number}, "the question for a person")
        await workflow.wait_condition(lambda: number in self._answers)
        if (answer := self._answers[number]) is None:
            raise Suspension([question])  # type: ignore[list-item]
        return answer

    async def _run_activity(self, effect: Effect) -> tuple[str, Json]:
        request, writes = self._with_session(effect), effect.request.get("writes", False)
        job = {"id": effect.id, "agent": effect.agent, "session": self._input["session"], "user": self._input["user"]}
        job |= {"usage_id": self._usage_ids[effect.id]} if effect.kind == "llm" else {}
        job |= {"request": request} if claim_check.is_small(request, self._codec) else {}
        if request.get("speaks") and self._input["streaming"]:
            job["streams"] = workflow.info().get_current_history_length() < _MAX_EVENTS_TO_STREAM
        await self._make_room()  # A write's start must be in the history before the write is.
        handle, activity_id, requeue = self._start(effect.kind, effect.id, job, 1 if writes else _ATTEMPTS)
        self._requests[activity_id] = request
        try:
            # Shielded, since the SDK would turn a cancellation into the activity's own failure.
            reply: RawValue = await asyncio.shield(handle)
        except asyncio.CancelledError:
            if writes and self._is_out_of_time() and workflow.patched("a write outlasts max_seconds"):
                raise await self._after_write(handle) from None
            handle.cancel()
            requeue()
            raise
        except ActivityError as error:
            if writes:
                raise InterruptedWriteError from error
            raise RunError(f"{_ATTEMPTS} workers in a row gave no result for {effect.id}: {error.cause}") from error
        finally:
            del self._requests[activity_id]
        return activity_id, self._codec.unpack(reply.payload.data)

    def _is_out_of_time(self) -> bool:
        return any(timer.expired() for timer in self._timers)

    async def _after_write(self, handle: workflow.ActivityHandle[Any]) -> asyncio.CancelledError:
        """A turn that `max_seconds` stopped cannot be resumed, so its write must not be left half done."""
        with contextlib.suppress(ActivityError):
            reply = self._codec.unpack((await handle).payload.data)
            if "outcome" in reply:
                return CancelledAfterWrite(reply["outcome"])
        return asyncio.CancelledError()

    def _with_session(self, effect: Effect) -> Json:
        """Adds what a local executor would know from having seen the whole session."""
        request, plan = dict(effect.request), self._program.plan
        if self._input["redo"] and (effect.kind in ("recall", "remember") or request.get("name", "")[:7] == "memory_"):
            request["redo"] = list(self._input["redo"])
        return request | {"questions": questions_in(self._state)} if plan.is_mocked else request

    async def _make_room(self) -> None:
        """Sends events until those that remain fit in one batch, and this workflow task has room to send it."""
        while True:
            if self._bursts[workflow.info().get_current_history_length()] > _MAX_BURST:
                await workflow.sleep(0.001)  # A timer brings the next task.
            elif self._outbox.overflows:
                self._start(SEND_EVENTS, "")
            else:
                return

    def _start(
        self, kind: str, effect_id: str, job: Json | None = None, attempts: int = 0
    ) -> tuple[workflow.ActivityHandle[Any], str, Callable[[], None]]:
        batch, length = self._outbox.take(), workflow.info().get_current_history_length()
        self._count += 1
        # A replay compares these ids, so a pattern that takes another path fails rather than mixing up results.
        activity_id = f"{self._count} {effect_id[-150:]}".strip()
        given = self._codec.raw({**(job or {}), "seal": self._codec.seal, **batch})
        self._bursts[length] += len(given.payload.data) + _COMMAND_BYTES
        handle = workflow.start_activity(
            kind,
            given,
            result_type=RawValue,
            activity_id=activity_id,
            start_to_close_timeout=timedelta(days=7),  # Models and tools keep their own time-outs.
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=attempts, backoff_coefficient=1.0),
        )
        handle.add_done_callback(lambda done: done.cancelled() or done.exception())

        def requeue() -> None:
            """An activity that is cancelled in the task that started it never reaches the history."""
            if workflow.info().get_current_history_length() == length:
                self._outbox.requeue(batch)

        return handle, activity_id, requeue

    async def _send_remaining_events(self) -> None:
        """Sends the events that no effect's activity has carried.

        Temporal checks conditions only once every branch is blocked, so this never adds an activity needlessly.
        """
        while True:
            await workflow.wait_condition(lambda: self._outbox.waiting)
            await self._make_room()
            if self._outbox.waiting:
                self._start(SEND_EVENTS, "")


class _MayHaveStarted(Counter[str]):
    """Counts one more start of every write for each run that Temporal lost, since any may have begun in it."""

    def __init__(self, known: Counter[str], lost: int) -> None:
        super().__init__({effect_id: count + lost for effect_id, count in known.items()})
        self._lost = lost

    def __missing__(self, key: str) -> int:
        return self._lost


def _check_history() -> None:
    info = workflow.info()
    if (size := info.get_current_history_size()) > MAX_HISTORY:
        raise too_large("this turn's history", size, MAX_HISTORY, "Lower max_tool_output_words, or split the task.")
    if info.get_current_history_length() > _MAX_HISTORY_EVENTS:
        raise RunError("this turn has made as many calls as one Temporal run can hold. `mas-ctl resume` goes on.")

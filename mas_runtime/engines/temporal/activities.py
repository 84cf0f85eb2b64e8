"""The activity that executes one effect on a worker, with the same executor as a local run."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import cast

from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from mas_runtime.core.cutting import without_middle
from mas_runtime.core.effects import Answer, Effect, EffectKind, Executor, Question, Suspension
from mas_runtime.core.errors import MasError, RunError
from mas_runtime.core.events import RESETS_STREAMED_TEXT, Envelope, Event
from mas_runtime.core.messages import Json
from mas_runtime.engines.local import LocalExecutor
from mas_runtime.engines.mock import CachingExecutor
from mas_runtime.engines.resources import Resources
from mas_runtime.engines.temporal.claim_check import RequestCache
from mas_runtime.engines.temporal.codec import MAX_PAYLOAD, SEND_EVENTS, Codec, as_raw, error_as_json, too_large
from mas_runtime.engines.temporal.streaming import TextSender

HEARTBEAT_EVERY = timedelta(seconds=2)
_MIN_UNCUT = 20_000
_LOST = "its worker was lost"


@dataclass(slots=True)
class _ActivityHost:
    """An activity's `EffectHost`. It collects the effect's events, which are returned with its outcome."""

    name: str
    user: str | None
    streaming: bool = False
    model_call: str = ""
    events: list[Event] = field(default_factory=list)
    text: TextSender = field(default_factory=TextSender)

    def usage_id(self, effect_id: str) -> str:
        return self.model_call

    def publish(self, event: Event) -> None:
        self.events.append(event)
        if event["event"] in RESETS_STREAMED_TEXT:
            self.text.start_again()

    def show(self, event: Event) -> None:
        if event["event"] == "text_delta":
            self.text.add(event["text"])

    async def flush(self, *, durable: bool = False) -> None:
        """Does nothing: Temporal stored the call's start before it handed out the activity."""

    async def ask(self, question: Question) -> Answer:
        raise Suspension([question])


class Activities:
    def __init__(self, resources: Resources, log: Callable[[str], None]) -> None:
        self._resources, self._log = resources, log
        self._requests = RequestCache()
        self._applied_writes: set[tuple[str, str]] = set()
        """The workflow and effect ids of the writes that this worker's in-process memories already have."""
        self._redo_lock = asyncio.Lock()

    @activity.defn(dynamic=True)
    async def execute_effect(self, arguments: Sequence[RawValue]) -> RawValue:
        """Dynamic, so that the history names each activity after its kind of effect."""
        kind = activity.info().activity_type
        if kind == SEND_EVENTS:
            return as_raw(b"{}")
        secrets, data = self._resources.variables.secrets, arguments[0].payload.data
        codec = Codec(secrets, Codec(secrets, "").unpack(data)["seal"])
        job = codec.unpack(data)
        host = _ActivityHost(job["session"], job["user"], job.get("streams", False))
        host.model_call = job.get("usage_id") or os.urandom(12).hex()  # An earlier release's workflow sent none.
        helpers = [asyncio.create_task(_send_heartbeats())]
        if host.streaming:
            helpers.append(asyncio.create_task(host.text.send(job["id"], codec)))
        reply: Json
        try:
            request = job.get("request") or await self._fetch(codec)
            self._log(secrets.redact(f"{host.name} {job['id']}: {kind} {request.get('name', '')}".strip()))
            effect = Effect(job["id"], cast(EffectKind, kind), job["agent"], request)
            if host.streaming and (attempt := activity.info().attempt) > 1:
                about: Envelope = {"agent": self._resources.plan.agents[effect.agent].name, "id": effect.id}
                host.publish({"event": "llm_retry", **about, "attempt": attempt - 1, "error": _LOST, "wait_s": 0})
            reply = {"outcome": await self._execute(effect, host)}
        except MasError as error:
            reply = {"error": error_as_json(error)}
        except Exception as error:  # If raised, Temporal would store its text unredacted.
            reply = {"error": error_as_json(RunError(f"A worker failed: {type(error).__name__}: {error}"))}
        finally:
            for task in helpers:
                task.cancel()
        return as_raw(_within_limit(reply | {"events": host.events}, kind, codec))

    async def _execute(self, effect: Effect, host: _ActivityHost) -> Json:
        local, session = LocalExecutor(self._resources, self._resources.plan, host), activity.info().workflow_id or ""
        if writes := effect.request.pop("redo", None):
            async with self._redo_lock:
                for event in (each for each in writes if (session, each["id"]) not in self._applied_writes):
                    await local.redo(event["redo"])
                    self._applied_writes.add((session, event["id"]))
        executor: Executor = local
        if questions := effect.request.pop("questions", None):
            program, secrets = await self._resources.program(), self._resources.variables.secrets
            executor = CachingExecutor(local, program, questions, secrets, False)
        outcome = await executor.execute(effect)
        if "redo" in outcome:
            self._applied_writes.add((session, effect.id))
        return outcome

    async def _fetch(self, codec: Codec) -> Json:
        """Fetches a request that was too large for the activity's input."""
        info = activity.info()
        run = activity.client().get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)

        async def query(known: list[str], offset: int) -> bytes:
            while True:
                try:
                    return cast(bytes, await run.query("request", args=[info.activity_id, known, offset]))
                except WorkflowQueryFailedError as error:
                    raise RunError(f"A worker could not read the request from its workflow: {error}") from error
                except RPCError as error:  # The worker that holds the workflow may just have died.
                    if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.PERMISSION_DENIED):
                        raise
                    await asyncio.sleep(1)

        return await self._requests.fetch(info.workflow_run_id or "", codec, query)


async def _send_heartbeats() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_EVERY.total_seconds() / 2)
        activity.heartbeat()


def _lighter(result: Json) -> Json | None:
    """A tool's result without its last image, or else with half of its uncut text. None if it has neither."""
    if result.get("images"):
        return result | {"images": result["images"][:-1]}
    if len(text := result.get("uncut", {}).get("text", "")) > _MIN_UNCUT:
        return result | {"uncut": result["uncut"] | {"text": without_middle(text, len(text) // 2)}}
    return None


def _within_limit(reply: Json, kind: str, codec: Codec) -> bytes:
    """Encodes the reply. If it is too large, a tool's output is truncated, and any other result becomes an error."""
    data = codec.pack(reply)
    while len(data) > MAX_PAYLOAD and kind == "tool" and (lighter := _lighter(reply.get("outcome", {}))):
        reply = reply | {"outcome": lighter}
        data = codec.pack(reply)
    if len(data) <= MAX_PAYLOAD:
        return data
    if kind == "tool" and "outcome" in reply:  # It has run, so the turn must not fail and run it again.
        text = reply["outcome"]["content"]
        kept = text[: int(len(text) * 0.9 * MAX_PAYLOAD / len(data))]
        while kept and len(codec.pack(kept)) > 0.9 * MAX_PAYLOAD:
            kept = kept[: len(kept) // 2]
        note = f"\n[Output cut to fit Temporal: these are the first {len(kept):,} of {len(text):,} characters.]"
        shorter = codec.pack(reply | {"outcome": reply["outcome"] | {"content": kept + note}})
        if len(shorter) <= MAX_PAYLOAD:
            return shorter
    error = too_large(f"the result of the {kind} call", len(data), MAX_PAYLOAD, "Have it return less.")
    return codec.pack({"error": error_as_json(error), "events": []})

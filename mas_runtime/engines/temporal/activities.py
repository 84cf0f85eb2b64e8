"""Carries out one effect on a worker, with the executor that a local run uses."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import cast

from temporalio import activity
from temporalio.client import WorkflowQueryFailedError
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from mas_runtime.core.effects import Answer, Effect, EffectKind, Executor, Question, Suspension
from mas_runtime.core.errors import MasError, RunError
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.engines.local import LocalExecutor
from mas_runtime.engines.mock import CachingExecutor
from mas_runtime.engines.temporal.claim_check import Pieces
from mas_runtime.engines.temporal.codec import MAX_PAYLOAD, TELL, Wire, as_raw, error_as_json, too_large
from mas_runtime.engines.temporal.snapshot import state_with_questions
from mas_runtime.runtime.resources import Resources

HEARTBEAT_EVERY = timedelta(seconds=2)


@dataclass(slots=True)
class _Host:
    """Collects the events of one effect, which go back with its outcome."""

    name: str
    user: str | None
    streaming: bool = False
    events: list[Event] = field(default_factory=list)

    def publish(self, event: Event) -> None:
        self.events.append(event)

    def show(self, event: Event) -> None:
        """Nobody watches a worker."""

    async def sync(self) -> None:
        """The history held the call's start before the activity was handed out."""

    async def ask(self, question: Question) -> Answer:
        raise Suspension([question])


class Activities:
    def __init__(self, resources: Resources, log: Callable[[str], None]) -> None:
        self._resources, self._log = resources, log
        self._pieces = Pieces()
        self._in_memory: set[tuple[str, str]] = set()
        """The writes that this worker's in-process memories have had, by workflow and effect."""
        self._catching_up = asyncio.Lock()

    @activity.defn(dynamic=True)
    async def carry_out(self, arguments: Sequence[RawValue]) -> RawValue:
        """Dynamic, so that the history names each activity after its kind of effect."""
        kind = activity.info().activity_type
        if kind == TELL:
            return as_raw(b"{}")
        secrets, data = self._resources.variables.secrets, arguments[0].payload.data
        wire = Wire(secrets, Wire(secrets, "").unpack(data)["seal"])
        order = wire.unpack(data)
        host, beating = _Host(order["session"], order["user"]), asyncio.create_task(_beat())
        reply: Json
        try:
            request = order.get("request") or await self._fetch(wire)
            self._log(secrets.redact(f"{host.name} {order['id']}: {kind} {request.get('name', '')}".strip()))
            effect = Effect(order["id"], cast(EffectKind, kind), order["agent"], request)
            reply = {"outcome": await self._execute(effect, host)}
        except MasError as error:
            reply = {"error": error_as_json(error)}
        except Exception as error:  # Were it raised, Temporal would store its text with any secret in it.
            reply = {"error": error_as_json(RunError(f"A worker failed: {type(error).__name__}: {error}"))}
        finally:
            beating.cancel()
        return as_raw(_within_limit(reply | {"events": host.events}, kind, wire))

    async def _execute(self, effect: Effect, host: _Host) -> Json:
        local, session = LocalExecutor(self._resources, host), activity.info().workflow_id or ""
        if writes := effect.request.pop("redo", None):
            async with self._catching_up:
                for event in (each for each in writes if (session, each["id"]) not in self._in_memory):
                    await local.redo(event)
                    self._in_memory.add((session, event["id"]))
        executor: Executor = local
        if questions := effect.request.pop("questions", None):
            program, secrets = await self._resources.program(), self._resources.variables.secrets
            executor = CachingExecutor(local, program, state_with_questions(questions), secrets, False)
        outcome = await executor.execute(effect)
        if "redo" in outcome:
            self._in_memory.add((session, effect.id))
        return outcome

    async def _fetch(self, wire: Wire) -> Json:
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

        return await self._pieces.fetch(info.workflow_run_id or "", wire, query)


async def _beat() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_EVERY.total_seconds() / 2)
        activity.heartbeat()


def _within_limit(reply: Json, kind: str, wire: Wire) -> bytes:
    data = wire.pack(reply)
    if len(data) <= MAX_PAYLOAD:
        return data
    if kind == "tool" and "outcome" in reply:  # It has run, so the turn must not fail and run it again.
        text = reply["outcome"]["content"]
        kept = text[: int(len(text) * 0.9 * MAX_PAYLOAD / len(data))]
        while kept and len(wire.pack(kept)) > 0.9 * MAX_PAYLOAD:
            kept = kept[: len(kept) // 2]
        note = f"\n[Output cut to fit Temporal: these are the first {len(kept):,} of {len(text):,} characters.]"
        shorter = wire.pack(reply | {"outcome": reply["outcome"] | {"content": kept + note}})
        if len(shorter) <= MAX_PAYLOAD:
            return shorter
    error = too_large(f"the result of the {kind} call", len(data), MAX_PAYLOAD, "Have it return less.")
    return wire.pack({"error": error_as_json(error), "events": []})

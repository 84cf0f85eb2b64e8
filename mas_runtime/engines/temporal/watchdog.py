"""Temporal waits for ever, and in silence. This tells a slow turn from one that nobody serves."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest, DescribeWorkflowExecutionResponse
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError

from mas_runtime.core.errors import MasError, RunError, SetupError
from mas_runtime.engines.temporal.codec import ROLL_CALL
from mas_runtime.engines.temporal.connection import address_of, no_server
from mas_runtime.engines.temporal.identity import Identity

_PATIENCE_S = 30.0
QUIET_S = 4.0
_PROBE = timedelta(seconds=5)
_STUCK_ATTEMPTS = 4


class FatalRunError(Exception):
    """The run cannot go on, or must not start later, behind the user's back."""

    def __init__(self, error: MasError) -> None:
        super().__init__(error)
        self.error = error


def worker_timeout(env: Mapping[str, str]) -> float:
    text = env.get("MAS_WORKER_WAIT") or str(_PATIENCE_S)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise SetupError(f"MAS_WORKER_WAIT is '{text}'. Give a number of seconds above 0.")


class WorkerPool:
    """What this process knows of a queue's workers. Its turns share it, so that asking adds little to a backlog."""

    def __init__(
        self, client: Client, identity: Identity, recruit: Callable[[], Awaitable[bool]] | None = None
    ) -> None:
        """`recruit` is for a queue that workers poll only on request. It asks one, and says whether it agreed."""
        self.client, self.identity, self._recruit = client, identity, recruit
        self.heard = self._looked = self._warned = -math.inf
        self.differences: str | None = None
        """How the Plan of the worker that answered the last roll call differs. None if none did."""
        self._last_poll: int | None = None
        self._one_at_a_time = asyncio.Lock()

    async def look(self, *, insist: bool) -> None:
        asked = time.monotonic()
        async with self._one_at_a_time:
            if self._looked > asked - (0 if insist else QUIET_S):
                return
            # The server lists a worker for minutes after its death, so only a new poll is a sign of life.
            before, self._last_poll = self._last_poll, await self._latest_poll()
            if self._recruit:
                self.differences = "" if await self._recruit() else None
            else:
                self.differences = await self._roll_call() if insist or not self._last_poll else None
            self._looked = time.monotonic()
            if self.differences == "" or (before is not None and self._last_poll > before):
                self.heard = self._looked

    def say_that_we_wait(self, warn: Callable[[str], None]) -> None:
        if self._warned < time.monotonic() - _PATIENCE_S * 2:
            self._warned = time.monotonic()
            warn(f"waiting for a worker of {self.identity.agent} on {address_of(self.client)}.")

    async def _latest_poll(self) -> int:
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace,
            task_queue=TaskQueue(name=self.identity.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        described = await self.client.workflow_service.describe_task_queue(request, timeout=_PROBE)
        return max((each.last_access_time.ToNanoseconds() for each in described.pollers), default=0)

    async def _roll_call(self) -> str | None:
        queue = self.identity.roll_call_queue
        with contextlib.suppress(RPCError, WorkflowFailureError, TimeoutError):
            asking = self.client.execute_workflow(
                ROLL_CALL,
                self.identity.parts,
                id=f"{queue}/roll-call/{os.urandom(8).hex()}",
                task_queue=queue,
                execution_timeout=_PROBE,
            )
            return str(await asyncio.wait_for(asking, _PROBE.total_seconds()))
        return None


class Watchdog:
    """Watches one run."""

    def __init__(
        self, crew: WorkerPool, seconds: float, warn: Callable[[str], None], *, has_begun: bool = False
    ) -> None:
        self._crew, self._patience, self._warn, self._has_begun = crew, seconds, warn, has_begun
        self._moved = time.monotonic()
        self.last_failure = ""
        """Why a worker last gave the workflow back."""

    def hear(self) -> None:
        self._moved = self._crew.heard = time.monotonic()
        self._has_begun = True

    async def watch(self, run: WorkflowHandle[object, object], waits_for_a_person: Callable[[], bool]) -> None:
        """Ends only by raising HopelessError, or a MasError if the run may yet go on without us."""
        pause = min(QUIET_S, self._patience)
        while True:
            await asyncio.sleep(pause)
            if waits_for_a_person():
                self._moved = time.monotonic()
            elif time.monotonic() - self._moved >= pause:
                try:
                    await self._look(run)
                except RPCError as error:
                    if self._out_of_patience():
                        raise no_server(address_of(self._crew.client), error.message) from error

    def _silence(self) -> float:
        return time.monotonic() - max(self._moved, self._crew.heard)

    def _out_of_patience(self) -> bool:
        """A turn that has begun has more to lose, and a new worker may be starting up."""
        return self._silence() > self._patience * (4 if self._has_begun else 1)

    async def _look(self, run: WorkflowHandle[object, object]) -> None:
        described = (await run.describe(rpc_timeout=_PROBE)).raw_description
        if described.pending_workflow_task.attempt >= _STUCK_ATTEMPTS:
            cause = self.last_failure or "it times out."
            remedy = "A pattern must not block or do I/O of its own: give such work to a tool."
            raise FatalRunError(RunError(f"workers cannot run this turn: {cause} {remedy}"))
        if not _waits_for_a_worker(described):
            self._moved = time.monotonic()
        if self._silence() < min(QUIET_S, self._patience):
            return
        last_chance = self._out_of_patience()
        await self._crew.look(insist=last_chance)
        if self._silence() < min(QUIET_S, self._patience):
            return
        if last_chance or (self._crew.differences and not self._has_begun):
            raise self._failure() if self._has_begun else FatalRunError(self._failure())
        self._crew.say_that_we_wait(self._warn)

    def _failure(self) -> MasError:
        agent, differences = self._crew.identity.agent, self._crew.differences
        if differences:
            return SetupError(
                f"the worker of {agent} refuses this turn, since it has a different Plan. They differ in: "
                f"{differences}. Start `mas-ctl worker` with the same manifest, overlays, options and files "
                "as the turn began with."
            )
        return RunError(
            f"no worker of {agent} has answered on {address_of(self._crew.client)} for {self._silence():.0f} seconds. "
            "Start one with `mas-ctl worker`, and the same manifest and overlays."
        )


def _waits_for_a_worker(run: DescribeWorkflowExecutionResponse) -> bool:
    return run.pending_workflow_task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED or any(
        each.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED for each in run.pending_activities
    )

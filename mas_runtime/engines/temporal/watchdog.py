"""Detects a run that no worker is serving. Temporal itself would wait for ever, and report nothing."""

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
from mas_runtime.engines.temporal.codec import PROBE
from mas_runtime.engines.temporal.connection import address_of, no_server
from mas_runtime.engines.temporal.identity import Identity

_DEFAULT_TIMEOUT_S = 30.0
QUIET_S = 4.0
_PROBE = timedelta(seconds=5)
_STUCK_ATTEMPTS = 4


class FatalRunError(Exception):
    """The run must be terminated: it cannot continue, or it would start later without the user knowing."""

    def __init__(self, error: MasError) -> None:
        super().__init__(error)
        self.error = error


def worker_timeout(env: Mapping[str, str]) -> float:
    text = env.get("MAS_WORKER_WAIT") or str(_DEFAULT_TIMEOUT_S)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise SetupError(f"MAS_WORKER_WAIT is '{text}'. Give a number of seconds above 0.")


class WorkerPool:
    """What this process knows of a queue's workers. Its turns share it, so that asking adds little to a backlog."""

    def __init__(
        self, client: Client, identity: Identity, request_worker: Callable[[], Awaitable[bool]] | None = None
    ) -> None:
        """`recruit` is for a queue that workers poll only on request. It asks one, and says whether it agreed."""
        self.client, self.identity, self._request_worker = client, identity, request_worker
        self.last_seen = self._last_check = self._warned = -math.inf
        self.differences: str | None = None
        """How the Plan of the worker that answered the last probe differs, or None if no worker answered."""
        self._last_poll: int | None = None
        self._one_at_a_time = asyncio.Lock()

    async def check(self, *, insist: bool) -> None:
        """Looks for a live worker. Unless `insist` is set, a recent check is reused."""
        asked = time.monotonic()
        async with self._one_at_a_time:
            if self._last_check > asked - (0 if insist else QUIET_S):
                return
            # The server lists a worker for minutes after its death, so only a new poll is a sign of life.
            before, self._last_poll = self._last_poll, await self._latest_poll()
            if self._request_worker:
                self.differences = "" if await self._request_worker() else None
            else:
                self.differences = await self._probe() if insist or not self._last_poll else None
            self._last_check = time.monotonic()
            if self.differences == "" or (before is not None and self._last_poll > before):
                self.last_seen = self._last_check

    def warn_of_waiting(self, warn: Callable[[str], None]) -> None:
        if self._warned < time.monotonic() - _DEFAULT_TIMEOUT_S * 2:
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

    async def _probe(self) -> str | None:
        queue = self.identity.probe_queue
        with contextlib.suppress(RPCError, WorkflowFailureError, TimeoutError):
            asking = self.client.execute_workflow(
                PROBE,
                self.identity.parts,
                id=f"{queue}/roll-call/{os.urandom(8).hex()}",
                task_queue=queue,
                execution_timeout=_PROBE,
            )
            return str(await asyncio.wait_for(asking, _PROBE.total_seconds()))
        return None


class Watchdog:
    """Watches one run, and gives up on it after `seconds` without a sign of a worker."""

    def __init__(
        self, pool: WorkerPool, seconds: float, warn: Callable[[str], None], *, has_begun: bool = False
    ) -> None:
        self._pool, self._timeout, self._warn, self._has_begun = pool, seconds, warn, has_begun
        self._last_progress = time.monotonic()
        self.last_failure = ""
        """The message of the last workflow task that failed."""

    def on_progress(self) -> None:
        self._last_progress = self._pool.last_seen = time.monotonic()
        self._has_begun = True

    async def watch(self, run: WorkflowHandle[object, object], waits_for_a_person: Callable[[], bool]) -> None:
        """Ends only by raising FatalRunError, or a MasError if the run may yet go on without us."""
        pause = min(QUIET_S, self._timeout)
        while True:
            await asyncio.sleep(pause)
            if waits_for_a_person():
                self._last_progress = time.monotonic()
            elif time.monotonic() - self._last_progress >= pause:
                try:
                    await self._check(run)
                except RPCError as error:
                    if self._timed_out():
                        raise no_server(address_of(self._pool.client), error.message) from error

    def _silence(self) -> float:
        return time.monotonic() - max(self._last_progress, self._pool.last_seen)

    def _timed_out(self) -> bool:
        """A turn that has begun gets four times as long: it has more to lose, and a new worker may be starting."""
        return self._silence() > self._timeout * (4 if self._has_begun else 1)

    async def _check(self, run: WorkflowHandle[object, object]) -> None:
        described = (await run.describe(rpc_timeout=_PROBE)).raw_description
        if described.pending_workflow_task.attempt >= _STUCK_ATTEMPTS:
            cause = self.last_failure or "it times out."
            remedy = "A pattern must not block or do I/O of its own: give such work to a tool."
            raise FatalRunError(RunError(f"workers cannot run this turn: {cause} {remedy}"))
        if not _waits_for_a_worker(described):
            self._last_progress = time.monotonic()
        if self._silence() < min(QUIET_S, self._timeout):
            return
        last_chance = self._timed_out()
        await self._pool.check(insist=last_chance)
        if self._silence() < min(QUIET_S, self._timeout):
            return
        if last_chance or (self._pool.differences and not self._has_begun):
            raise self._failure() if self._has_begun else FatalRunError(self._failure())
        self._pool.warn_of_waiting(self._warn)

    def _failure(self) -> MasError:
        agent, differences = self._pool.identity.agent, self._pool.differences
        if differences:
            return SetupError(
                f"the worker of {agent} refuses this turn, since it has a different Plan. They differ in: "
                f"{differences}. Start `mas-ctl worker` with the same manifest, overlays, options and files "
                "as the turn began with."
            )
        return RunError(
            f"no worker of {agent} has answered on {address_of(self._pool.client)} for {self._silence():.0f} seconds. "
            "Start one with `mas-ctl worker`, and the same manifest and overlays."
        )


def _waits_for_a_worker(run: DescribeWorkflowExecutionResponse) -> bool:
    return run.pending_workflow_task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED or any(
        each.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED for each in run.pending_activities
    )

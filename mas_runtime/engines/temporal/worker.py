"""Serves the turns of one Plan, and finishes those that began under earlier ones."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Protocol

from temporalio import activity, workflow
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from mas_runtime.core.errors import RunError
from mas_runtime.engines.resources import Resources
from mas_runtime.engines.temporal.activities import HEARTBEAT_EVERY, Activities
from mas_runtime.engines.temporal.codec import PROBE
from mas_runtime.engines.temporal.connection import address_of, connect, refused
from mas_runtime.engines.temporal.identity import Identity
from mas_runtime.engines.temporal.routing import Router, RouteWorkflow
from mas_runtime.engines.temporal.workflow import SERVED, Served, TurnWorkflow
from mas_runtime.kernel.schemas import schema_faults, validator_for
from mas_runtime.sessions.store import SessionStore

_GRACE = timedelta(seconds=25)


class WorkerRuntime(Protocol):
    """What a worker uses of a Runtime."""

    resources: Resources

    @property
    def store(self) -> SessionStore: ...


@workflow.defn(name=PROBE, sandboxed=False)
class WorkerProbe:
    """Lets a client whose queue nobody polls ask any worker of the same agent how their Plans differ."""

    @workflow.run
    async def run(self, parts: dict[str, str]) -> str:
        differences: str = await workflow.execute_local_activity(
            PROBE, parts, result_type=str, start_to_close_timeout=timedelta(seconds=5)
        )
        return differences


async def serve_turns(
    runtime: WorkerRuntime, *, concurrency: int, announce: Callable[[str], None], log: Callable[[str], None]
) -> None:
    """Runs a worker until it is cancelled. Running calls then get some seconds to finish."""
    resources = runtime.resources
    identity = Identity.of(resources.plan)
    await resources.program()
    schema_faults(validator_for({}), {})  # Imported now: a workflow that stalls for two seconds counts as stuck.
    client = await connect(resources.variables.env, logs=True)
    await _check_namespace(client)
    workers = _Workers()

    @activity.defn(name=PROBE)
    async def compare(parts: dict[str, str]) -> str:
        if differences := identity.differences(parts):
            resources.warn(f"refused a turn, whose Plan differs from this worker's in: {differences}.")
        return differences

    async def serve(served: Resources, queue: str) -> None:
        SERVED[queue] = Served(await served.program(), served.variables.secrets)
        turns = Worker(
            client,
            task_queue=queue,
            workflows=[TurnWorkflow],
            activities=[Activities(served, log).execute_effect],
            max_concurrent_activities=concurrency,
            workflow_failure_exception_types=[Exception],  # Or else Temporal would try the workflow again for ever.
            # By default one poll in five is for new turns, which then starve behind those that are under way.
            max_concurrent_workflow_task_polls=8,
            nonsticky_to_sticky_poll_ratio=0.5,
            max_heartbeat_throttle_interval=HEARTBEAT_EVERY,
            graceful_shutdown_timeout=_GRACE,
        )
        workers.start(turns)
        announce(f"Serving {identity.agent} on {address_of(client)}, namespace {client.namespace}, queue {queue}.")

    async with contextlib.AsyncExitStack() as closing:
        closing.enter_context(_sdk_warnings_to(resources.warn))
        try:
            for queue, question, answer in (
                (identity.probe_queue, WorkerProbe, compare),
                (identity.routing_queue, RouteWorkflow, Router(resources, runtime.store, serve, closing).answer),
            ):
                options: dict[str, Any] = {"no_remote_activities": True, "max_cached_workflows": 0}
                workers.start(Worker(client, task_queue=queue, workflows=[question], activities=[answer], **options))
            await serve(resources, identity.queue)
            await workers.until_one_fails()
        finally:
            announce(f"Stopping. Calls that are under way have {_GRACE.seconds} seconds to finish.")
            await workers.shut_down()


class _Workers:
    """Runs the SDK's `Worker` objects, one for each task queue, as a group."""

    def __init__(self) -> None:
        self._running: dict[Worker, asyncio.Task[None]] = {}
        self._ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()

    def start(self, worker: Worker) -> None:
        self._running[worker] = task = asyncio.create_task(worker.run())
        task.add_done_callback(self._ended.put_nowait)

    async def until_one_fails(self) -> None:
        error = (await self._ended.get()).exception()
        raise RunError(f"the worker lost its Temporal server: {error and (error.__cause__ or error)}") from error

    async def shut_down(self) -> None:
        while self._running:  # One may start meanwhile.
            running, self._running = self._running, {}
            await asyncio.gather(*(each.shutdown() for each in running), *running.values(), return_exceptions=True)


async def _check_namespace(client: Client) -> None:
    try:
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED):
            raise refused(client, error) from error


@contextlib.contextmanager
def _sdk_warnings_to(warn: Callable[[str], None]) -> Iterator[None]:
    """Sends the SDK's log warnings to `warn`, which redacts secrets, and drops their tracebacks."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            cause = f": {record.exc_info[1]}" if record.exc_info else ""
            warn(record.getMessage().partition(" ({")[0] + cause)

    handler, logger = Handler(logging.WARNING), logging.getLogger("temporalio")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)

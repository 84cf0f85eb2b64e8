"""The Temporal engine, as seen from the process that asks.

A turn is one workflow run, and one more for each time that it suspends, fails or is interrupted. A run's memo says how
many of the turn's events came before it, and the journal marks those that came from a run. So a client that was killed
can find its run, and go on from the first event that it lacks.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from mas_runtime.compiler.requirements import required_today
from mas_runtime.compiler.variables import Variables
from mas_runtime.core.errors import ManifestError, RunError, SetupError, error_type
from mas_runtime.core.events import Event, TurnEnd, TurnResume, TurnStatus
from mas_runtime.core.messages import digest
from mas_runtime.core.threads import in_thread
from mas_runtime.engines.engine import TurnHost
from mas_runtime.engines.temporal.codec import (
    HISTORY_FORMAT,
    MAX_PAYLOAD,
    RELEASE,
    TURN,
    Codec,
    as_raw,
    error_from_json,
    too_large,
)
from mas_runtime.engines.temporal.connection import address_of, connect, refused
from mas_runtime.engines.temporal.identity import Identity, workflow_id
from mas_runtime.engines.temporal.relay import Relay, Run, cancel_run, stop_run
from mas_runtime.engines.temporal.routing import Route, ask_for_route
from mas_runtime.engines.temporal.snapshot import to_snapshot
from mas_runtime.engines.temporal.variant import choices_in
from mas_runtime.engines.temporal.watchdog import QUIET_S, Watchdog, WorkerPool, worker_timeout
from mas_runtime.sessions.store import seal_for
from mas_runtime.spec.plan import Plan

_MAX_INPUT = 30_000_000
_TASK_TIMEOUT = timedelta(seconds=25)
"""Enough for a new worker to replay a long turn, and little enough for a dead worker's turn to move in a minute."""


class TemporalEngine:
    """The `Engine` that has Temporal workers run turns. `plan` is the workers' Plan; a turn may use a variant."""

    def __init__(self, plan: Plan, variables: Variables, warn: Callable[[str], None]) -> None:
        self.plan, self.variables, self.warn = plan, variables, warn
        self.identity = Identity.of(plan)
        self.pools: dict[str, WorkerPool] = {}
        """What is known of the workers, by task queue."""
        self._client: Client | None = None
        self._connecting = asyncio.Lock()

    async def prepare(self, host: TurnHost) -> None:
        """Does nothing: the workers load the Plan."""

    async def run_turn(self, host: TurnHost) -> None:
        turn = _RemoteTurn(self, host)
        try:
            await turn.finish()
        except asyncio.CancelledError:
            if not host.is_detached:
                turn.end("interrupted")
            raise
        except Exception as error:
            turn.end("failed", error)
            raise

    async def abandon_turn(self, host: TurnHost) -> None:
        """Stops the latest turn's run and publishes what it did without a client, which may include writes."""
        await _RemoteTurn(self, host).abandon()

    async def client(self) -> Client:
        async with self._connecting:
            self._client = self._client or await connect(self.variables.env)
            return self._client


class _RemoteTurn:
    """The client's side of one turn: it finds or starts the workflow run, and follows it."""

    def __init__(self, engine: TemporalEngine, host: TurnHost) -> None:
        assert host.state.latest is not None
        self._engine, self._host, self._log = engine, host, host.state.latest
        self._codec = Codec(engine.variables.secrets, seal_for(host.seal))
        self._id = workflow_id(host.name, host.seal)
        self._identity, self._is_variant = engine.identity, host.plan is not engine.plan
        self._agent, self._turn = self._log.start["agent"], self._log.start["turn"]
        self._resume = next((each for each in reversed(self._log.events) if each["event"] == "turn_resume"), None)
        self._began = time.monotonic()
        self._route: Route | None = None
        self._has_asked_for_route = False

    @property
    def _worker_timeout(self) -> float:
        """A detached turn waits for a worker without limit, since no client is there to try again."""
        return math.inf if self._host.is_detached else worker_timeout(self._engine.variables.env)

    async def finish(self) -> None:
        self._check_tools()
        client, is_resumed = await self._engine.client(), bool(self._log.events)
        try:
            relay = await self._reattach(client) if is_resumed else None
            if relay is None:
                if is_resumed:
                    await self._find_route(client)
                seconds, run = self._worker_timeout, await self._start(client)
                watchdog = Watchdog(self._pool(client), seconds, self._engine.warn)
                relay = Relay(self._host, run, self._codec, watchdog)
                await self._follow(relay)
        except RPCError as error:
            raise refused(client, error) from error
        if "error" in relay.ending:
            raise error_from_json(relay.ending["error"])
        if relay.turn_end is None or relay.turn_end["status"] == "interrupted":
            cause = (relay.cause or "somebody cancelled it").rstrip(".")
            if "TMPRL1100" in cause:
                cause = "on a new worker the pattern did not make the same calls. It must not depend on time or chance"
            raise RunError(f"the turn's workflow {self._id} ended early: {cause}.{self._resume_hint()}")

    def end(self, status: TurnStatus, error: Exception | None = None) -> None:
        """Publishes a `turn_end`, unless the run has sent one."""
        if self._log.status != "running":
            return
        event: TurnEnd = {
            "event": "turn_end",
            "id": f"turn{self._turn}",
            "agent": self._agent,
            "turn": self._turn,
            "status": status,
            "answer": "",
            "usage": self._log.spending.as_usage(),
            "duration_ms": round((time.monotonic() - self._began) * 1e3),
        }
        if error:
            event["error"], event["error_type"] = str(error), error_type(error)
        self._host.publish(event)

    async def _follow(self, relay: Relay) -> None:
        try:
            await relay.follow()
        except RunError as error:
            raise RunError(f"{error}{self._resume_hint()}") from error

    async def abandon(self) -> None:
        """Ends the turn's run, and stores the events that no client has fetched."""
        client = await self._engine.client()
        try:
            if found := await self._find_run(client):
                await self._catch_up(client, *found, stop="the session went on to another question")
        except RPCError as error:
            raise refused(client, error) from error
        self.end("interrupted")

    async def _require_digest(self) -> str:
        """A digest of today's `require` rules, to tell on a later resume whether they have changed."""
        if self._resume:
            return digest(self._resume.get("require", {}))
        try:
            return digest(await in_thread(lambda: required_today(self._host.plan)))
        except ManifestError:  # The files were edited after this Plan was compiled. A resume will report that.
            return ""

    async def _find_run(self, client: Client) -> tuple[WorkflowExecutionDescription, Mapping[str, Any]] | None:
        """The turn's latest run and its memo, unless the journal has all of its events."""
        relayed = self._relayed()
        unfinished = bool(relayed) and relayed[-1]["event"] != "turn_end" and not self._loss_is_recorded()
        try:
            found = await client.get_workflow_handle(self._id).describe()
            memo = await found.memo()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            memo = {}
        if memo.get("format", 0) > HISTORY_FORMAT:
            raise SetupError(
                f"the workflow {self._id} has format {memo['format']}, and this mas-ctl reads up to {HISTORY_FORMAT}. "
                "Upgrade mas-ctl."
            )
        if memo.get("turn") != self._turn:
            if unfinished:
                message = "Temporal no longer has this turn's run, so each write from here on needs a person's word."
                self._host.publish(
                    {"event": "warning", "agent": self._agent, "turn": self._turn, "message": message, "lost": True}
                )
            return None
        return None if memo["after"] < len(relayed) and relayed[-1]["event"] == "turn_end" else (found, memo)

    async def _catch_up(
        self, client: Client, found: WorkflowExecutionDescription, memo: Mapping[str, Any], stop: str
    ) -> Relay:
        """Follows the run to its end. If `stop` gives a reason, the run is terminated first."""
        run: Run = client.get_workflow_handle(self._id, run_id=found.run_id)
        is_running = found.status == WorkflowExecutionStatus.RUNNING
        if is_running and stop:
            await stop_run(run, stop)
        seen = len(self._relayed()) - memo["after"]
        watchdog = Watchdog(self._pool(client), self._worker_timeout, self._engine.warn, has_begun=seen > 0)
        relay = Relay(self._host, run, self._codec, watchdog, seen, is_over=bool(stop) or not is_running)
        await self._follow(relay)
        return relay

    async def _find_route(self, client: Client) -> None:
        """Asks the workers which task queue can continue the turn, which may predate their release or manifests."""
        if self._has_asked_for_route:
            return
        self._has_asked_for_route, plan = True, self._host.plan
        notice = asyncio.get_running_loop().call_later(QUIET_S, self._pool(client).warn_of_waiting, self._engine.warn)
        try:
            self._route = await self._ask_for_route(client)
        except TimeoutError:
            raise RunError(
                f"no worker of {plan.entry} with this version of mas-ctl has answered on {address_of(client)}. "
                f"Start one with `mas-ctl worker`.{self._resume_hint()}"
            ) from None
        finally:
            notice.cancel()
        if self._route:
            self._identity, self._is_variant = self._route.identity, self._route.needs_choices
        else:
            self._identity, self._is_variant = Identity.of(plan), False

    async def _ask_for_route(self, client: Client) -> Route | None:
        seconds = max(worker_timeout(self._engine.variables.env), QUIET_S)
        while True:
            try:
                return await ask_for_route(client, self._host.plan, self._host.name, seconds)
            except TimeoutError:
                if not self._host.is_detached:
                    raise
            await asyncio.sleep(1)

    async def _reattach(self, client: Client) -> Relay | None:
        """Follows the turn's existing run to its end. Returns None if the turn needs a new run."""
        if (latest := await self._find_run(client)) is None:
            return None
        (found, memo), stop = latest, ""
        is_running = found.status == WorkflowExecutionStatus.RUNNING
        if is_running:
            await self._find_route(client)
            if memo["version"] != RELEASE or (self._route and self._identity.queue != found.task_queue):
                stop = "it goes on in a new run, after an upgrade or a deploy"
            elif memo.get("require") != await self._require_digest():
                stop = "it goes on in a new run, under today's `require`"
            else:
                self._identity = replace(self._identity, queue=found.task_queue)
        relay, is_over = await self._catch_up(client, found, memo, stop), bool(stop) or not is_running
        status = relay.turn_end and relay.turn_end["status"]
        if status == "interrupted" or (
            status == "suspended" and is_over
        ):  # That ending was meant for an earlier client.
            resume: TurnResume = {"event": "turn_resume", "agent": self._agent, "turn": self._turn}
            if self._resume and "require" in self._resume:  # The kernel reads it from the last `turn_resume`.
                resume["require"] = self._resume["require"]
            self._host.publish(resume)
            return None
        return relay if status or "error" in relay.ending else None

    async def _start(self, client: Client) -> Run:
        host, require = self._host, await self._require_digest()
        steering = list(host.steering)
        run_input = self._codec.pack(
            {
                "session": host.name,
                "user": host.user,
                "streaming": host.streaming,
                "steering": steering,
                "choices": choices_in(self._host.plan) if self._is_variant else None,
                "redo": [{"id": each["id"], "redo": each["redo"]} for each in host.memory_writes],
                "state": to_snapshot(host.state, self._host.plan),
            }
        )
        if len(run_input) > _MAX_INPUT:
            remedy = "Attach less, keep fewer turns with context_manager, or start a new session."
            raise too_large("this turn, with those before it,", len(run_input), _MAX_INPUT, remedy)
        parts = [run_input[at : at + MAX_PAYLOAD] for at in range(0, len(run_input), MAX_PAYLOAD)]
        await host.flush(durable=True)  # After a crash we must know that there may be a run.
        memo = {"format": HISTORY_FORMAT, "version": RELEASE, "seal": self._codec.seal, "require": require}
        try:
            started = await client.start_workflow(
                TURN,
                as_raw(run_input) if len(parts) == 1 else self._codec.raw({"parts": len(parts)}),
                id=self._id,
                task_queue=self._identity.queue,
                task_timeout=_TASK_TIMEOUT,
                # One may still be there if the journal lacks it, as after a restore from a backup.
                id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
                memo=memo | {"turn": self._turn, "after": len(self._relayed()), "variant": self._is_variant},
            )
        except asyncio.CancelledError:  # The server may have it all the same.
            if not host.is_detached:
                await cancel_run(client.get_workflow_handle(self._id))
            raise
        run: Run = client.get_workflow_handle(self._id, run_id=started.result_run_id)
        for part in parts if len(parts) > 1 else ():
            await run.signal("part", part)
        del host.steering[: len(steering)]
        return run

    def _pool(self, client: Client) -> WorkerPool:
        async def request_worker() -> bool:
            with contextlib.suppress(TimeoutError):
                route = await ask_for_route(client, self._host.plan, self._host.name, QUIET_S)
                return route is not None and route.identity.queue == self._identity.queue
            return False

        if self._route and self._route.on_request:
            return WorkerPool(client, self._identity, request_worker)
        return self._engine.pools.setdefault(self._identity.queue, WorkerPool(client, self._identity))

    def _relayed(self) -> list[Event]:
        return [event for event in self._log.events if "relayed" in event]

    def _loss_is_recorded(self) -> bool:
        """Whether the session has already recorded that Temporal lost the last run."""
        return "lost" in next(each for each in reversed(self._log.events) if "lost" in each or "relayed" in each)

    def _check_tools(self) -> None:
        for agent in self._host.plan.agents.values():
            for tool in agent.tools:
                if tool.code and not (tool.code.file or tool.code.module):
                    raise SetupError(
                        f"the tool '{tool.listed_name}' is an object in this process, which no worker can reach. "
                        f"Put it in tools/{tool.listed_name}.py, and list it in the manifest."
                    )

    def _resume_hint(self) -> str:
        command = f"mas-ctl resume {shlex.quote(self._host.name)}"
        return f" To go on with the turn: {command}" if self._host.is_stored else ""

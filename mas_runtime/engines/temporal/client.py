"""Has Temporal finish a conversation's latest turn.

A turn is one run, and one more for each time that it suspends, fails or is interrupted. A run's memo says how many of
the turn's events came before it, and the journal marks those that came from a run. So a client that was killed can
find its run, and go on from the first event that it lacks.
"""

from __future__ import annotations

import asyncio
import contextlib
import shlex
import time
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.core.events import Event
from mas_runtime.core.secrets import Secrets
from mas_runtime.engines.temporal.codec import (
    HISTORY_FORMAT,
    MAX_PAYLOAD,
    RELEASE,
    TURN,
    Wire,
    as_raw,
    error_from_json,
    too_large,
)
from mas_runtime.engines.temporal.connection import address_of, connect, refused
from mas_runtime.engines.temporal.identity import Identity, seal_for, workflow_id
from mas_runtime.engines.temporal.relay import Relay, Run, cancel_run, stop_run
from mas_runtime.engines.temporal.routing import Route, ask_for_route
from mas_runtime.engines.temporal.snapshot import hand_over
from mas_runtime.engines.temporal.variant import choices_in
from mas_runtime.engines.temporal.watchdog import QUIET_S, Watchdog, WorkerPool, worker_timeout
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.spec.resources import PythonTool

_MAX_OPENING = 30_000_000
_TASK_TIMEOUT = timedelta(seconds=25)
"""Enough for a new worker to replay a long turn, and little enough for a dead worker's turn to move in a minute."""


@dataclass(slots=True)
class _Link:
    identity: Identity
    client: Client | None = None
    crews: dict[str, WorkerPool] = field(default_factory=dict)
    connecting: asyncio.Lock = field(default_factory=asyncio.Lock)


_links: weakref.WeakKeyDictionary[Secrets, _Link] = weakref.WeakKeyDictionary()
"""One for each Runtime, by something that its variants share."""


async def run_on_temporal(conversation: Conversation) -> None:
    """Like `run_turn`, it ends with a `turn_end` event however it goes."""
    turn = _RemoteTurn(conversation)
    try:
        await turn.finish()
    except asyncio.CancelledError:
        turn.end("interrupted")
        raise
    except Exception as error:
        turn.end("failed", error=str(error), error_type=type(error).__name__)
        raise


async def collect_from_temporal(conversation: Conversation) -> None:
    """Before a session leaves an unfinished turn behind: its run may have gone on, and written, without a client."""
    await _RemoteTurn(conversation).collect()


class _RemoteTurn:
    def __init__(self, conversation: Conversation) -> None:
        assert conversation.state.latest is not None
        self._conversation, self._runtime, self._log = conversation, conversation.runtime, conversation.state.latest
        self._wire = Wire(self._runtime.secrets, seal_for(conversation.ledger.known.seal))
        self._id = workflow_id(conversation.name, conversation.ledger.known.seal)
        if self._runtime.secrets not in _links:
            _links[self._runtime.secrets] = _Link(Identity.of(self._runtime.base_plan))
        self._link = _links[self._runtime.secrets]
        self._identity, self._is_variant = self._link.identity, self._runtime.plan is not self._runtime.base_plan
        self._about = {"agent": self._log.start["agent"], "turn": self._log.start["turn"]}
        self._began = time.monotonic()
        self._route: Route | None = None
        self._has_asked_for_route = False

    @property
    def _patience(self) -> float:
        return worker_timeout(self._runtime.variables.env)

    async def finish(self) -> None:
        self._check_tools()
        client, is_resumed = await self._connect(), bool(self._log.events)
        try:
            relay = await self._reattach(client) if is_resumed else None
            if relay is None:
                if is_resumed:
                    await self._find_route(client)
                seconds, run = self._patience, await self._start(client)
                watchdog = Watchdog(self._crew(client), seconds, self._runtime.warn)
                relay = Relay(self._conversation, run, self._wire, watchdog)
                await self._follow(relay)
        except RPCError as error:
            raise refused(client, error) from error
        if "error" in relay.ending:
            raise error_from_json(relay.ending["error"])
        if relay.turn_end is None or relay.turn_end["status"] == "interrupted":
            cause = (relay.cause or "somebody cancelled it").rstrip(".")
            if "TMPRL1100" in cause:
                cause = "on a new worker the pattern did not make the same calls. It must not depend on time or chance"
            raise RunError(f"the turn's workflow {self._id} ended early: {cause}.{self._way_on()}")

    def end(self, status: str, **fields: object) -> None:
        """Unless the run has said so itself."""
        if self._log.status == "running":
            totals = {
                "usage": self._log.spending.as_usage(),
                "duration_ms": round((time.monotonic() - self._began) * 1e3),
            }
            event = {"event": "turn_end", "id": f"turn{self._about['turn']}", **self._about}
            self._conversation.publish(event | {"status": status, "answer": ""} | totals | fields)

    async def _follow(self, relay: Relay) -> None:
        try:
            await relay.follow()
        except RunError as error:
            raise RunError(f"{error}{self._way_on()}") from error

    async def collect(self) -> None:
        """Ends the turn's run, and stores the events that no client has fetched."""
        client = await self._connect()
        try:
            if found := await self._find_run(client):
                await self._catch_up(client, *found, stop="the session went on to another question")
        except RPCError as error:
            raise refused(client, error) from error
        self.end("interrupted")

    async def _connect(self) -> Client:
        async with self._link.connecting:
            self._link.client = self._link.client or await connect(self._runtime.variables.env)
            return self._link.client

    async def _find_run(self, client: Client) -> tuple[WorkflowExecutionDescription, Mapping[str, Any]] | None:
        """The turn's latest run and its memo, unless the journal has all of its events."""
        relayed = self._relayed()
        unfinished = bool(relayed) and relayed[-1]["event"] != "turn_end" and not self._was_given_up()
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
        if memo.get("turn") != self._about["turn"]:
            if unfinished:
                message = "Temporal no longer has this turn's run, so each write from here on needs a person's word."
                self._conversation.publish({"event": "warning", **self._about, "message": message, "lost": True})
            return None
        return None if memo["after"] < len(relayed) and relayed[-1]["event"] == "turn_end" else (found, memo)

    async def _catch_up(
        self, client: Client, found: WorkflowExecutionDescription, memo: Mapping[str, Any], stop: str
    ) -> Relay:
        """Follows the run to its end. With a reason to `stop` it, that comes as soon as no write is under way."""
        run: Run = client.get_workflow_handle(self._id, run_id=found.run_id)
        is_running = found.status == WorkflowExecutionStatus.RUNNING
        if is_running and stop:
            await stop_run(run, stop)
        seen = len(self._relayed()) - memo["after"]
        watchdog = Watchdog(self._crew(client), self._patience, self._runtime.warn, has_begun=seen > 0)
        relay = Relay(self._conversation, run, self._wire, watchdog, seen, is_over=bool(stop) or not is_running)
        await self._follow(relay)
        return relay

    async def _find_route(self, client: Client) -> None:
        """A resumed turn may be older than the workers' release or manifests, so they say where it can go on."""
        if self._has_asked_for_route:
            return
        self._has_asked_for_route, plan = True, self._runtime.plan
        notice = asyncio.get_running_loop().call_later(QUIET_S, self._crew(client).say_that_we_wait, self._runtime.warn)
        try:
            self._route = await ask_for_route(client, plan, self._conversation.name, max(self._patience, QUIET_S))
        except TimeoutError:
            raise RunError(
                f"no worker of {plan.entry} with this version of mas-ctl has answered on {address_of(client)}. "
                f"Start one with `mas-ctl worker`.{self._way_on()}"
            ) from None
        finally:
            notice.cancel()
        if self._route:
            self._identity, self._is_variant = self._route.identity, self._route.needs_choices
        else:
            self._identity, self._is_variant = Identity.of(plan), False

    async def _reattach(self, client: Client) -> Relay | None:
        """None if the turn needs a new run."""
        if (latest := await self._find_run(client)) is None:
            return None
        (found, memo), stop = latest, ""
        is_running = found.status == WorkflowExecutionStatus.RUNNING
        if is_running:
            await self._find_route(client)
            if memo["version"] != RELEASE or (self._route and self._identity.queue != found.task_queue):
                stop = "it goes on in a new run, after an upgrade or a deploy"
            else:
                self._identity = replace(self._identity, queue=found.task_queue)
        relay, is_over = await self._catch_up(client, found, memo, stop), bool(stop) or not is_running
        status = relay.turn_end and relay.turn_end["status"]
        if status == "interrupted" or (status == "suspended" and is_over):  # An earlier client's doing.
            self._conversation.publish({"event": "turn_resume", **self._about})
            return None
        return relay if status or "error" in relay.ending else None

    async def _start(self, client: Client) -> Run:
        conversation = self._conversation
        steering = list(conversation.steering)
        opening = self._wire.pack(
            {
                "session": conversation.name,
                "user": conversation.user,
                "streaming": conversation.streaming,
                "steering": steering,
                "choices": choices_in(self._runtime.plan) if self._is_variant else None,
                "redo": [{"id": each["id"], "redo": each["redo"]} for each in conversation.ledger.known.redo],
                "state": hand_over(conversation.state, self._runtime.plan),
            }
        )
        if len(opening) > _MAX_OPENING:
            remedy = "Attach less, keep fewer turns with context_manager, or start a new session."
            raise too_large("this turn, with those before it,", len(opening), _MAX_OPENING, remedy)
        parts = [opening[at : at + MAX_PAYLOAD] for at in range(0, len(opening), MAX_PAYLOAD)]
        await conversation.sync()  # After a crash we must know that there may be a run.
        memo = {"format": HISTORY_FORMAT, "version": RELEASE, "seal": self._wire.seal}
        try:
            started = await client.start_workflow(
                TURN,
                as_raw(opening) if len(parts) == 1 else self._wire.raw({"parts": len(parts)}),
                id=self._id,
                task_queue=self._identity.queue,
                task_timeout=_TASK_TIMEOUT,
                # One may still be there if the journal lacks it, as after a restore from a backup.
                id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
                memo=memo | {"turn": self._about["turn"], "after": len(self._relayed()), "variant": self._is_variant},
            )
        except asyncio.CancelledError:  # The server may have it all the same.
            await cancel_run(client.get_workflow_handle(self._id))
            raise
        run: Run = client.get_workflow_handle(self._id, run_id=started.result_run_id)
        for part in parts if len(parts) > 1 else ():
            await run.signal("part", part)
        del conversation.steering[: len(steering)]
        return run

    def _crew(self, client: Client) -> WorkerPool:
        async def recruit() -> bool:
            with contextlib.suppress(TimeoutError):
                route = await ask_for_route(client, self._runtime.plan, self._conversation.name, QUIET_S)
                return route is not None and route.identity.queue == self._identity.queue
            return False

        if self._route and self._route.on_request:
            return WorkerPool(client, self._identity, recruit)
        return self._link.crews.setdefault(self._identity.queue, WorkerPool(client, self._identity))

    def _relayed(self) -> list[Event]:
        return [event for event in self._log.events if "relayed" in event]

    def _was_given_up(self) -> bool:
        """Whether the loss of the last run is on record already."""
        return "lost" in next(each for each in reversed(self._log.events) if "lost" in each or "relayed" in each)

    def _check_tools(self) -> None:
        for agent in self._runtime.plan.agents.values():
            for tool in agent.tools:
                if isinstance(tool, PythonTool) and not (tool.code.file or tool.code.module):
                    raise SetupError(
                        f"the tool '{tool.name}' is an object in this process, which no worker can reach. "
                        f"Put it in tools/{tool.name}.py, and list it in the manifest."
                    )

    def _way_on(self) -> str:
        command = f"mas-ctl resume {shlex.quote(self._conversation.name)}"
        return f" To go on with the turn: {command}" if self._conversation.ledger.on_disk else ""

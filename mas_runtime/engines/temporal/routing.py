"""Finds the task queue for a resumed turn, whose Plan may be older than those of the workers that are up now.

A worker never takes tools or rules from Temporal: whoever can start a workflow could then run any command on it. It
reads an earlier Plan from the session's journal, in its own state folder.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError

from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.errors import MasError, RunError
from mas_runtime.core.messages import Json
from mas_runtime.core.threads import in_thread
from mas_runtime.engines.resources import Resources
from mas_runtime.engines.temporal.codec import ROUTE, error_as_json, error_from_json
from mas_runtime.engines.temporal.identity import Identity
from mas_runtime.engines.temporal.variant import CHOSEN, can_run_patterns, patterns_in
from mas_runtime.sessions.store import SessionStore
from mas_runtime.spec.plan import Plan

_START_UP = timedelta(minutes=5)
"""How long a route request may take. It may have to start an earlier Plan's tool servers."""


@dataclass(frozen=True, slots=True)
class Route:
    """The task queue on which a resumed turn can continue."""

    identity: Identity
    """The identity of the Plan that the queue serves."""
    needs_choices: bool = False
    """The turn must bring its own patterns, models and prompts."""
    on_request: bool = False
    """Only workers that were asked for this route poll its queue."""


async def ask_for_route(client: Client, plan: Plan, session: str, seconds: float) -> Route | None:
    """Asks any worker for a route. None if the worker cannot run the Plan.

    Raises TimeoutError if no worker answered.
    """
    identity = Identity.of(plan)
    asking = client.execute_workflow(
        ROUTE,
        {"session": session, "plan_digest": plan.digest, "parts": identity.parts, "patterns": patterns_in(plan)},
        id=f"{identity.routing_queue}/{os.urandom(8).hex()}",
        task_queue=identity.routing_queue,
        execution_timeout=timedelta(seconds=seconds),
    )
    try:
        reply = await asyncio.wait_for(asking, seconds)
    except WorkflowFailureError as error:
        raise TimeoutError from error
    if "error" in reply:
        raise error_from_json(reply["error"])
    return Route(**reply | {"identity": Identity(**reply["identity"])}) if reply else None


@workflow.defn(name=ROUTE, sandboxed=False)
class RouteWorkflow:
    @workflow.run
    async def run(self, asked: Json) -> Json:
        reply: Json = await workflow.execute_local_activity(ROUTE, asked, start_to_close_timeout=_START_UP)
        return reply


class Router:
    """Answers route requests on a worker. `serve` starts polling a queue; `closing` closes what is opened here."""

    def __init__(
        self,
        resources: Resources,
        store: SessionStore,
        serve: Callable[[Resources, str], Awaitable[None]],
        closing: contextlib.AsyncExitStack,
    ) -> None:
        self._resources, self._store, self._serve, self._closing = resources, store, serve, closing
        self._identity = Identity.of(resources.plan)
        self._earlier: dict[str, Route] = {}
        self._opening = asyncio.Lock()

    @activity.defn(name=ROUTE)
    async def answer(self, asked: Json) -> Json:
        try:
            route = self._own_route(asked) or await self._earlier_route(asked["session"], asked["plan_digest"])
        except Exception as error:  # If raised, Temporal would retry for ever, and store its text unredacted.
            known = error if isinstance(error, MasError) else RunError(f"A worker failed: {error!r}")
            return self._resources.variables.secrets.redact({"error": error_as_json(known)})
        return asdict(route) if route else {}

    def _own_route(self, asked: Json) -> Route | None:
        plan, differing = self._resources.plan, set(self._identity.differing(asked["parts"]))
        if not differing:
            return Route(self._identity)
        chosen = {f"{key}.{name}" for key in asked["patterns"] for name in CHOSEN}
        fits = differing <= chosen and can_run_patterns(plan, asked["patterns"])
        return Route(self._identity, needs_choices=True) if fits else None

    async def _earlier_route(self, session: str, plan_digest: str) -> Route | None:
        stored = await in_thread(lambda: self._store.read(session))
        if stored is None:
            return None
        turn = stored.state().latest
        if not turn or stored.plan_digest != plan_digest or not any("relayed" in event for event in turn.events):
            return None  # No worker has ever accepted this turn.
        async with self._opening:
            if plan_digest not in self._earlier:
                async with contextlib.AsyncExitStack() as opened:
                    plan = stored.plan_to_resume().without_listeners()
                    resources = Resources(plan, variables_for(plan), self._resources.warn, {})
                    opened.push_async_callback(resources.aclose)
                    identity = Identity.of(plan)
                    # Not the Plan's own queue, where a client that was never updated could start new turns.
                    identity = replace(identity, queue=f"{identity.queue}/resumed")
                    if all(route.identity.queue != identity.queue for route in self._earlier.values()):
                        await self._serve(resources, identity.queue)
                        self._closing.push_async_exit(opened.pop_all())
                self._earlier[plan_digest] = Route(identity, on_request=True)
            return self._earlier[plan_digest]

"""Counts each model call in the usage ledger, and holds it to `budget.per_user`.

This happens where the call is made, as part of the effect. So a recording or a Temporal history holds the decision,
and a replay does not depend on what the ledger says by then.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import weakref
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mas_runtime.compiler.variables import Variables
from mas_runtime.core.errors import MasError, RunError, StoppedError
from mas_runtime.core.event_json import timestamp
from mas_runtime.core.messages import Json
from mas_runtime.core.models import ModelReply, Tokens
from mas_runtime.core.threads import in_thread
from mas_runtime.kernel.budget import expected_tokens, plain_number
from mas_runtime.llm.prices import cost_of, pricing_of
from mas_runtime.sessions.file_store import FileStore
from mas_runtime.sessions.store import SessionStore, open_store
from mas_runtime.sessions.usage_log import USAGE_LOG, PaidCall, append_calls, paid_call
from mas_runtime.spec.plan import Plan

if TYPE_CHECKING:
    from mas_runtime.sessions.ledger import Allowance, Hold, Ledger

_POLL_S = 0.1
_MAX_UNWRITTEN = 10_000


class Meter:
    """One for each `Resources`."""

    def __init__(self, plan: Plan, variables: Variables, warn: Callable[[str], None]) -> None:
        self._plan, self._variables, self._warn = plan, variables, warn
        self._unwritten: list[PaidCall] = []
        self._failure = ""
        self._queues: weakref.WeakValueDictionary[str | None, asyncio.Lock] = weakref.WeakValueDictionary()

    @cached_property
    def store(self) -> SessionStore:
        """A Runtime sets this to its own."""
        return open_store(self._plan.root, self._variables.env)

    @cached_property
    def ledger(self) -> Ledger:
        from mas_runtime.sessions.ledger import Ledger

        return Ledger(self.store)

    @cached_property
    def _log(self) -> Path | None:
        return self.store.folder / USAGE_LOG if isinstance(self.store, FileStore) else None

    async def metered(
        self, call: Callable[[], Awaitable[ModelReply]], call_id: str, user: str | None, agent_key: str, request: Json
    ) -> ModelReply:
        """Makes the call and counts it. Raises StoppedError instead if the user's budget is used up."""
        entry, agent = self._plan.agents[self._plan.entry].name, self._plan.agents[agent_key].name
        hold = None
        if owners := request.get("per_user"):
            from mas_runtime.sessions.ledger import Hold

            redact, cost = self._variables.secrets.redact, self._expected_cost(agent_key, request)
            hold = Hold(os.urandom(12).hex(), redact(user), redact(entry), redact(agent), cost)
            await self._wait_for(hold, owners)
            renewing = asyncio.create_task(self._keep_renewing(hold))
        try:
            reply = await call()
            await self.add([paid_call(call_id, timestamp()[:10], user, entry, agent, reply)])
            return reply
        finally:
            if hold:
                renewing.cancel()
                await self._release(hold)

    async def add(self, calls: Sequence[PaidCall]) -> None:
        """A reply that is paid for is never lost to a failure here: its record waits for `catch_up`, or the next."""
        redact = self._variables.secrets.redact
        batch, self._unwritten = [*self._unwritten, *(PaidCall._make(redact(list(each))) for each in calls)], []
        try:
            if batch and self._log:
                append_calls(self._log, batch)
            elif batch:
                await in_thread(lambda: self.ledger.add(batch))
        except (OSError, MasError) as error:
            self._unwritten, had_failed = [*batch, *self._unwritten][-_MAX_UNWRITTEN:], bool(self._failure)
            self._failure = str(error) if isinstance(error, MasError) else f"{self.store.location}: {error.strerror}."
            # Where no session can be stored either, the run has already said so, or was told to keep nothing.
            if not had_failed and (isinstance(error, MasError) or os.access(self.store.location, os.W_OK)):
                self._warn(f"model calls are missing from `mas-ctl usage`: {self._failure}")
        else:
            self._failure = ""

    async def catch_up(self) -> None:
        """Tries again to count the calls that the ledger could not take."""
        if self._unwritten:
            await self.add([])

    async def _wait_for(self, hold: Hold, owners: Sequence[str]) -> None:
        """Returns with the hold taken. Of one user's calls in this process, only the first in line asks the ledger."""
        async with self._queues.setdefault(hold.user, asyncio.Lock()):
            while True:
                await self.catch_up()
                try:
                    if self._unwritten:
                        raise RunError(self._failure)
                    allowances = [self._allowance(key) for key in owners]
                    outcome = await in_thread(lambda: self.ledger.hold(hold, allowances))  # noqa: B023
                except MasError as error:
                    raise type(error)(f"budget.per_user cannot be checked, so no model is called: {error}") from error
                if outcome is True:
                    return
                if outcome is not False:
                    spent, limit = map(plain_number, (outcome.spent, outcome.allowance.max_cost_usd))
                    who = "this user has" if hold.user else "the turns without a user have"
                    raise StoppedError(
                        f"{who} spent ${spent} of ${limit} on {outcome.allowance.agent} since "
                        f"{outcome.allowance.since} (UTC). Wait for the next period, or raise it in the manifest."
                    )
                await asyncio.sleep(_POLL_S)

    async def _keep_renewing(self, hold: Hold) -> None:
        from mas_runtime.sessions.ledger import HOLD_S

        while True:
            await asyncio.sleep(HOLD_S / 3)
            with contextlib.suppress(MasError):
                await in_thread(lambda: self.ledger.renew(hold))

    async def _release(self, hold: Hold) -> None:
        with contextlib.suppress(MasError):  # It expires by itself.
            await in_thread(lambda: self.ledger.release(hold))

    def _allowance(self, key: str) -> Allowance:
        from mas_runtime.sessions.ledger import Allowance

        plan, redact, today = self._plan, self._variables.secrets.redact, timestamp()[:10]
        limit, entry = plan.agents[key].budget.per_user, redact(plan.agents[plan.entry].name)
        assert limit is not None
        delegates = frozenset((entry, redact(plan.agents[each].name)) for each in plan.reached_from(key))
        since = today if limit.per == "day" else f"{today[:8]}01"
        return Allowance(limit.max_cost_usd, since, redact(plan.agents[key].name), delegates)

    def _expected_cost(self, agent_key: str, request: Json) -> float:
        """At the dearest of the call's models. A pattern or a client may name one that the manifest does not."""
        endpoint = self._plan.agents[agent_key].endpoint
        sent, reply = expected_tokens(request)
        tokens: Tokens = {"in": sent, "out": reply}
        costs = []
        for model in (request["model"], *request.get("fallback", ())):
            if not (pricing := pricing_of(endpoint, model, self._variables.env)):
                raise StoppedError(f"the model '{endpoint.wire_name(model)}' has no known price. Give it one in infra.")
            costs.append(cost_of(pricing, tokens))
        return max(costs)

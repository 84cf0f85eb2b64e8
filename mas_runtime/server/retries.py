"""Gives a repeated request the turn of the first one, so that a retry never repeats a write.

A run claims its request's key while it holds the session's lease, and before it starts the turn, whose `origin` then
names the run. So a claim with no such turn and no lease means that nothing was done.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from mas_runtime.core.errors import MasError, SessionBusyError, StoreUnavailableError
from mas_runtime.core.messages import digest
from mas_runtime.core.threads import in_thread
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.server.errors import ApiError, api_error_for
from mas_runtime.server.outcomes import TurnOutcome, task_id
from mas_runtime.server.request_keys import RETRY_GAP_S, RequestKey
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.stored_turns import StoredTurn, read_state, was_cut_off

if TYPE_CHECKING:
    from mas_runtime.server.service import AgentService

_KEPT_S, _IMPLIED_KEPT_S, _IN_MEMORY_S = 86400, 3600, 60
_POLL_S = 0.25
_RELEASE = "DELETE FROM mas_request_keys WHERE key = ? AND run = ?"


class _Claim(NamedTuple):
    body: str
    run: str
    session: str
    seal: str


class _AlreadyClaimedError(Exception):
    """Another process has claimed the key since this one looked."""


class Retries:
    """The request keys of one served agent."""

    def __init__(self, service: AgentService) -> None:
        self._service, self._tables = service, service.tables
        self._runs: dict[str, LiveRun] = {}

    def run_to_join(self, key: RequestKey) -> LiveRun | None:
        """The run in this process that the request repeats. Raises ApiError if that had another body."""
        run = None if key.is_new else self._runs.get(key.id)
        if run and run.key:
            _check_body(key, run.key.body)
        return run

    def remember(self, run: LiveRun, key: RequestKey) -> None:
        """Lets repeats join the run while it lasts, and a little longer if the store does not have its turn."""

        def forget() -> None:
            if self._runs.get(key.id) is run:
                del self._runs[key.id]

        def on_done(task: asyncio.Task[TurnOutcome]) -> None:
            only_here = run.has_begun and not run.is_stored and not task.cancelled()
            if only_here:
                asyncio.get_running_loop().call_later(RETRY_GAP_S if key.is_implied else _IN_MEMORY_S, forget)
            else:
                forget()

        self._runs[key.id] = run
        run.task.add_done_callback(on_done)

    async def once(self, run: LiveRun, key: RequestKey, work: Callable[[], Awaitable[TurnOutcome]]) -> TurnOutcome:
        """The outcome of the turn that has the key. If there is none, `work` runs it, and must call `claim` first."""
        while True:
            claim = None if key.is_new else await self._find(key)
            if claim and (outcome := await self._outcome_of(claim, run, key)):
                break
            try:
                outcome = await work()
                break
            except _AlreadyClaimedError:
                continue
            except (ApiError, MasError) as error:
                if run.has_begun:
                    raise
                with contextlib.suppress(StoreUnavailableError):
                    # A later retry could not tell this from a turn that is not stored.
                    await self._tables.execute(_RELEASE, key.id, run.id)
                # The same request, on another replica, may be what holds the session or has closed the approval.
                if key.is_new or api_error_for(error).status != 409 or not await self._find(key):
                    raise
        if key.is_implied and run.has_clients and not outcome.cached:
            # The client has its answer. A later retry with this body is more likely that of another request.
            with contextlib.suppress(StoreUnavailableError):
                shorten = "UPDATE mas_request_keys SET expires = ? WHERE key = ? AND run = ?"
                await self._tables.execute(shorten, time.time() + RETRY_GAP_S, key.id, claim.run if claim else run.id)
        return outcome

    async def claim(self, run: LiveRun, key: RequestKey, conversation: Conversation) -> None:
        """Records that the key's turn is the one that `run` is about to start in the open `conversation`."""
        upsert = """
            INSERT INTO mas_request_keys VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (key) DO UPDATE SET body = excluded.body, run = excluded.run, session = excluded.session,
                seal = excluded.seal, expires = excluded.expires
            WHERE mas_request_keys.expires < ? RETURNING key
        """
        await conversation.flush()
        now, kept = time.time(), _IMPLIED_KEPT_S if key.is_implied else _KEPT_S
        row = key.id, key.body, run.id, conversation.name, digest(conversation.seal), now + kept
        try:
            if not await self._tables.execute(upsert, *row, now + 2 * kept if key.is_new else now):
                raise _AlreadyClaimedError
        except StoreUnavailableError:
            if conversation.is_stored or not key.is_implied:  # Else it is a server with no writable folder.
                raise

    async def _find(self, key: RequestKey) -> _Claim | None:
        select = "SELECT body, run, session, seal FROM mas_request_keys WHERE key = ? AND expires >= ?"
        with contextlib.suppress(StoreUnavailableError):  # `claim` decides whether the turn may run without it.
            for row in await self._tables.execute(select, key.id, time.time()):
                _check_body(key, row[0])
                return _Claim(*row)
        return None

    async def _outcome_of(self, claim: _Claim, run: LiveRun, key: RequestKey) -> TurnOutcome | None:
        """Waits for the claim's turn, and finishes it if it broke off. Returns None if it never started."""
        runtime = self._service.runtime
        while True:
            is_held = await in_thread(lambda: runtime.store.is_held(claim.session))
            turn = await in_thread(lambda: self._turn_of(claim))
            if turn is None and not is_held:
                await self._tables.execute(_RELEASE, key.id, claim.run)
                return None
            if turn:
                run.session, run.is_stored, run.task_id = claim.session, True, task_id(claim.run, turn.log.start)
                is_running = turn.log.status == "running"
                if not is_running and turn.is_latest and (was_cut_off(turn.log) or turn.log.status == "failed"):
                    with contextlib.suppress(SessionBusyError):
                        return await self._service.finish_stored(turn, run)
                elif not is_running or run.replies_at_once:
                    return turn.outcome(runtime)
                else:
                    run.mark_begun()
            await asyncio.sleep(_POLL_S)

    def _turn_of(self, claim: _Claim) -> StoredTurn | None:
        stored, state = read_state(self._service.runtime.store, claim.session)
        if stored is None or digest(stored.header["seal"]) != claim.seal:
            cause = "this request has been taken before, and its turn is not stored. It will not be run again."
            raise ApiError(409, "answer_not_kept", cause, headers={"x-should-retry": "false"})
        return StoredTurn.of_run(claim.run, stored, state)


def _check_body(key: RequestKey, first: str) -> None:
    if key.body != first:
        cause = "that Idempotency-Key was used for another request. Use a new key for each new request."
        raise ApiError(422, "idempotency_key_reused", cause)

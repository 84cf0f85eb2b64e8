"""Every protocol starts and resumes turns here, so that limits, the cache and approvals hold for all alike."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from mas_runtime import SetupError
from mas_runtime.core.effects import Answer, decisions_for
from mas_runtime.core.events import Event
from mas_runtime.kernel.session import TurnLog
from mas_runtime.llm.providers import shown_provider
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.resuming import runtime_to_resume
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.variants import Variants, main_model
from mas_runtime.server.access import Caller, Keys
from mas_runtime.server.cache import AnswerCache
from mas_runtime.server.errors import Refusal, invalid
from mas_runtime.server.logs import Log
from mas_runtime.server.metrics import Metrics
from mas_runtime.server.outcomes import Ask, Outcome, approval_id, outcome_of
from mas_runtime.server.runs import Run
from mas_runtime.server.sessions import belongs_to, no_such_session, read_session
from mas_runtime.server.settings import ServerSettings
from mas_runtime.server.stores import LocalStore
from mas_runtime.spec.plan import AgentPlan

_T = TypeVar("_T")
_CLEAN_UP_S = 10
_LOGGED = ("session", "trace_id", "agent", "model", "tool", "member", "status", "tokens", "duration_ms")


class Service:
    def __init__(self, variants: Variants, options: ServerSettings, keys: Keys, store: LocalStore, log: Log) -> None:
        self.variants, self.options, self.keys, self.store, self.log = variants, options, keys, store, log
        self.runtime = runtime = variants.base
        self.agent = runtime.plan.agents[runtime.plan.entry]
        self.metrics = Metrics(
            {each.name: _provider(each) for each in runtime.plan.agents.values() if not each.is_team}
        )
        self._cache = AnswerCache(store, options.cache_ttl, self.agent.name) if options.cache_ttl else None
        self._running: set[asyncio.Task[Any]] = set()
        self._closing = False
        self.metrics.active.set_function(lambda: len(self._running))

    def start(self, ask: Ask, caller: Caller, protocol: str, run: Run | None = None) -> Run:
        """Raises Refusal."""
        run = run or Run()
        if not ask.query.strip() and not ask.attachments:
            raise invalid("the query is empty. Give the agent something to answer.")
        try:
            conversation = self._conversation(self.variants.runtime_for(ask.choice), ask.session, ask.user, run)
        except SetupError as error:
            raise invalid(self.runtime.secrets.redact(str(error))) from None
        return self._follow(run, lambda: self._ask(conversation, ask, caller, run), caller, protocol)

    def resume(
        self,
        name: str,
        user: str | None,
        answering: tuple[str, Answer] | None,
        caller: Caller,
        protocol: str,
        run: Run,
        only: str | None = None,
    ) -> Run:
        """`answering` is an approval's id and the answer to it; `only` limits it to one question. Raises Refusal."""
        if answering and not caller.may_approve:
            raise Refusal(
                403, "not_an_approver", "only MAS_APPROVER_KEY answers approvals. Send it as the bearer token."
            )
        return self._follow(run, lambda: self._resume(name, user, answering, only, caller, run), caller, protocol)

    def launch(self, work: Callable[[], Coroutine[Any, Any, _T]], caller: Caller) -> asyncio.Task[_T]:
        """It counts as a run, and is cancelled when the caller goes away. Raises Refusal."""
        if self._closing or len(self._running) >= self.options.max_runs:
            cause = "is shutting down" if self._closing else f"has {len(self._running)} turns under way, its limit"
            raise Refusal(503, "busy", f"the server {cause}. Try again shortly.", headers={"retry-after": "1"})
        task = asyncio.create_task(work())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        if caller.gone:
            caller.gone.add_done_callback(lambda _: task.cancel())
        return task

    async def drain(self, patience: Awaitable[object]) -> None:
        """Takes no more turns. Those under way may finish until `patience` is done, and are then interrupted.

        A write that is still running gets a little longer. After that it is left in doubt, and the log says so.
        """
        self._closing = True
        waiting = asyncio.ensure_future(patience)
        if self._running:
            finished = asyncio.create_task(asyncio.wait(self._running.copy()))
            await asyncio.wait([waiting, finished], return_when=asyncio.FIRST_COMPLETED)
            for _ in range(2):
                for task in self._running:
                    task.cancel()
                await asyncio.wait([finished], timeout=_CLEAN_UP_S)
        waiting.cancel()

    def _conversation(self, runtime: Runtime, name: str | None, user: str | None, run: Run) -> Conversation:
        def watch(event: Event) -> None:
            self.metrics.count(event)
            run.watch(event)
            if self.options.verbose and event["event"].endswith("_end"):
                self.log.write(event["event"], "debug", **{key: event[key] for key in _LOGGED if key in event})

        conversation = Conversation(runtime, name, user=user, watch=watch, streaming=run.streaming)
        run.session, run.is_stored = conversation.name, name is not None or runtime.plan.telemetry.journal
        return conversation

    async def _ask(self, conversation: Conversation, ask: Ask, caller: Caller, run: Run) -> Outcome:
        key = None
        if self._cache and ask.session is None:
            key = await self._cache.key(conversation.runtime.plan.digest, ask)
            known = None if caller.fresh else await self._cache.get(key, self.runtime.secrets.redact(ask.query))
            self.metrics.cache.labels("hit" if known else "miss").inc()
            if known:
                run.is_stored = False
                return known
        async with conversation:
            latest = conversation.state.latest
            if latest and not belongs_to(latest, self.runtime, ask.user):
                cause = f"the session {ask.session!r} belongs to another user or agent. Choose another name."
                raise Refusal(409, "session_taken", cause)
            turn = conversation.run(
                ask.query, attachments=ask.attachments, history=ask.history, traceparent=caller.traceparent
            )
            return await self._finish(conversation, turn, key)

    async def _resume(
        self,
        name: str,
        user: str | None,
        answering: tuple[str, Answer] | None,
        only: str | None,
        caller: Caller,
        run: Run,
    ) -> Outcome:
        session = await read_session(self.runtime, name, user, caller)
        async with (
            runtime_to_resume(session.stored, self.runtime) as runtime,
            self._conversation(runtime, name, user, run) as conversation,
        ):
            # Only now is the session ours alone, and it may have moved on since it was read.
            turn = conversation.state.latest
            if turn is None or not belongs_to(turn, self.runtime, user, caller):
                raise no_such_session(name)
            if answering:
                _check_answer(turn, *answering, only)
            elif turn.status == "stopped":
                raise Refusal(409, "not_resumable", "that turn was stopped by a limit or a policy, which is final.")
            resumed = conversation.resume(answering[1], only) if answering else conversation.resume()
            return await self._finish(conversation, resumed, None)

    async def _finish(self, conversation: Conversation, turn: Awaitable[object], key: str | None) -> Outcome:
        outcome = None
        try:
            await turn
            stored = conversation.name if conversation.ledger.on_disk else None
            outcome = outcome_of(conversation.runtime.plan, conversation.runtime.secrets, stored, conversation.state)
            return outcome
        finally:
            if self._cache and conversation.state.latest:
                await self._cache.learn(key, conversation.state.latest, outcome)

    def _follow(self, run: Run, work: Callable[[], Coroutine[Any, Any, Outcome]], caller: Caller, protocol: str) -> Run:
        began = time.monotonic()

        def report(task: asyncio.Task[Outcome]) -> None:
            refusal, seconds = run.refusal(), time.monotonic() - began
            status = refusal.code if refusal else "cached" if task.result().cached else task.result().status
            self.metrics.turns.labels(protocol, status).inc()
            self.metrics.turn_seconds.labels(protocol).observe(seconds)
            cause = {"error": refusal.message} if refusal and self.log.with_content else {}
            about = {"request_id": caller.request_id, "protocol": protocol, "session": run.session, "status": status}
            level = "warning" if refusal and refusal.status >= 500 else "info"
            self.log.write("turn", level, **about, duration_ms=round(seconds * 1000), **cause)
            if refusal and refusal.status == 500:
                self.log.bug(task.exception() or refusal, request_id=caller.request_id)

        run.follow(self.launch(work, caller))
        run.task.add_done_callback(report)
        return run


def _provider(agent: AgentPlan) -> str:
    """Its kind, and never its address: anyone may ask for the server's health."""
    return shown_provider(agent.endpoint, agent.endpoint.wire_name(main_model(agent)))


def _check_answer(turn: TurnLog, answered: str, answer: Answer, only: str | None) -> None:
    if approval_id(turn) != answered:
        raise Refusal(409, "not_pending", "that approval is not open. Read the session to see what is.")
    if only is not None and only not in turn.pending:
        raise invalid(f"no open question has the id {only!r}. The open ones are: {', '.join(turn.pending)}.")
    meant = [asked for key, asked in turn.pending.items() if only in (None, key)]
    possible = [decision for asked in meant for decision in decisions_for(asked)]
    if answer["decision"] not in possible:
        raise invalid(
            f"'{answer['decision']}' answers nothing here. Choose from: {', '.join(dict.fromkeys(possible))}."
        )

"""Every protocol starts and resumes turns here, so that limits, the cache and approvals hold for all alike."""

from __future__ import annotations

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from mas_runtime import SetupError
from mas_runtime.core.answers import check_answer
from mas_runtime.core.effects import Answer, decisions_for
from mas_runtime.core.events import Event
from mas_runtime.kernel.session import TurnLog
from mas_runtime.llm.providers import shown_provider
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.variants import Variants, main_model
from mas_runtime.server.access import Caller, Keys
from mas_runtime.server.cache import AnswerCache
from mas_runtime.server.errors import ApiError, invalid, not_an_approver, not_pending
from mas_runtime.server.logs import JsonLog
from mas_runtime.server.metrics import ServerMetrics
from mas_runtime.server.outcomes import TurnOutcome, TurnRequest, approval_id, outcome_of
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.sessions import belongs_to, no_such_session, read_session
from mas_runtime.server.settings import ServerSettings
from mas_runtime.server.sign_in import SignIn
from mas_runtime.server.stores import InProcessStore
from mas_runtime.spec.plan import AgentPlan

if TYPE_CHECKING:
    from mas_runtime.server.a2a_tasks import LiveTask

_T = TypeVar("_T")
_CLEAN_UP_S = 10
_LOGGED = ("session", "trace_id", "agent", "model", "tool", "member", "status", "tokens", "duration_ms")


class AgentService:
    """Runs the served agent's turns, and holds what the protocols share: settings, keys, cache, log and metrics."""

    def __init__(
        self,
        variants: Variants,
        options: ServerSettings,
        keys: Keys,
        sign_in: SignIn,
        store: InProcessStore,
        log: JsonLog,
    ) -> None:
        self.variants, self.options, self.keys, self.store, self.log = variants, options, keys, store, log
        self.sign_in = sign_in
        self.runtime = runtime = variants.base
        self.agent = runtime.plan.agents[runtime.plan.entry]
        self.metrics = ServerMetrics(
            {each.name: _provider(each) for each in runtime.plan.agents.values() if not each.is_team}
        )
        self._cache = AnswerCache(store, options.cache_ttl, self.agent.name) if options.cache_ttl else None
        self.runs: dict[str, LiveRun] = {}
        """The turns that are running, by `Run.id`."""
        self.tasks: dict[str, LiveTask] = {}
        """The latest A2A tasks, by id."""
        self._running: set[asyncio.Task[Any]] = set()
        self._closing = False
        self.metrics.active.set_function(lambda: len(self._running))

    def start(self, ask: TurnRequest, caller: Caller, protocol: str, run: LiveRun) -> LiveRun:
        """Starts a new turn as `run`, and returns it. Raises ApiError for a bad request or a busy server."""
        ask = dataclasses.replace(ask, user=caller.acting_as(ask.user))
        if not ask.query.strip() and not ask.attachments:
            raise invalid("the query is empty. Give the agent something to answer.")
        try:
            conversation = self._conversation(self.variants.runtime_for(ask.choice), ask.session, ask.user, run)
        except SetupError as error:
            raise invalid(self.runtime.secrets.redact(str(error))) from None
        return self._track(run, lambda: self._ask(conversation, ask, caller, run), caller, protocol)

    def resume(
        self,
        name: str,
        user: str | None,
        answering: tuple[str, Answer] | None,
        caller: Caller,
        protocol: str,
        run: LiveRun,
        only: str | None = None,
    ) -> LiveRun:
        """Continues the latest turn of the session `name` as `run`, and returns it. Raises ApiError.

        `answering` is an approval's id and the answer to it. `only` limits that answer to one question.
        """
        if answering and not caller.may_approve and answering[1]["decision"] not in ("answer", "deny"):
            raise not_an_approver(caller)
        if answering and caller.reviewing and caller.user:
            answering = answering[0], answering[1] | {"approver": caller.user}
        return self._track(run, lambda: self._resume(name, user, answering, only, caller, run), caller, protocol)

    def launch(self, work: Callable[[], Coroutine[Any, Any, _T]]) -> asyncio.Task[_T]:
        """Starts `work` as a task that counts against `max_runs` and is drained at shutdown. Raises ApiError."""
        if self._closing or len(self._running) >= self.options.max_runs:
            cause = "is shutting down" if self._closing else f"has {len(self._running)} turns under way, its limit"
            raise ApiError(503, "busy", f"the server {cause}. Try again shortly.", headers={"retry-after": "1"})
        task = asyncio.create_task(work())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def drain(self, grace_period: Awaitable[object]) -> None:
        """Refuses new turns, lets running ones finish until `grace_period` completes, and then interrupts them.

        A write that is still running gets a little longer. After that it is left in doubt, and the log says so.
        """
        self._closing = True
        waiting = asyncio.ensure_future(grace_period)
        if self._running:
            finished = asyncio.create_task(asyncio.wait(self._running.copy()))
            await asyncio.wait([waiting, finished], return_when=asyncio.FIRST_COMPLETED)
            for _ in range(2):
                for task in self._running:
                    task.cancel()
                await asyncio.wait([finished], timeout=_CLEAN_UP_S)
        waiting.cancel()

    def _conversation(self, runtime: Runtime, name: str | None, user: str | None, run: LiveRun) -> Conversation:
        def watch(event: Event) -> None:
            self.metrics.count(event)
            run.on_event(event)
            if self.options.verbose and event["event"].endswith("_end"):
                self.log.write(
                    event["event"], "debug", **{key: value for key, value in event.items() if key in _LOGGED}
                )

        conversation = Conversation(runtime, name, user=user, watch=watch, streaming=run.streaming)
        run.session, run.is_stored = conversation.name, name is not None or runtime.plan.telemetry.journal
        return conversation

    async def _ask(self, conversation: Conversation, ask: TurnRequest, caller: Caller, run: LiveRun) -> TurnOutcome:
        key = None
        if self._cache and ask.session is None:
            key = await self._cache.key(conversation.runtime.plan.digest, ask)
            known = None if caller.skip_cache else await self._cache.get(key, self.runtime.secrets.redact(ask.query))
            self.metrics.cache.labels("hit" if known else "miss").inc()
            if known:
                run.is_stored = False
                return known
        async with conversation:
            latest = conversation.state.latest
            if latest and not belongs_to(latest, self.runtime, ask.user):
                cause = f"the session {ask.session!r} belongs to another user or agent. Choose another name."
                raise ApiError(409, "session_taken", cause)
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
        run: LiveRun,
    ) -> TurnOutcome:
        session = await read_session(self.runtime, name, user, caller)
        async with (
            self.runtime.for_stored_turn(session.stored) as runtime,
            self._conversation(runtime, session.name, user, run) as conversation,
        ):
            # Check again now that we hold the lease: the session may have changed since it was read.
            turn = conversation.state.latest
            if turn is None or not belongs_to(turn, self.runtime, user, caller):
                raise no_such_session(name)
            if answering:
                _check_answer(turn, *answering, only, caller)
            elif turn.status == "stopped":
                raise ApiError(409, "not_resumable", "that turn was stopped by a limit or a policy, which is final.")
            resumed = conversation.resume(answering[1], only) if answering else conversation.resume()
            return await self._finish(conversation, resumed, None)

    async def _finish(self, conversation: Conversation, turn: Awaitable[object], key: str | None) -> TurnOutcome:
        """Awaits the turn, and updates the cache however it ends. `key` is the cache key for its answer, if any."""
        outcome = None
        try:
            await turn
            stored = conversation.name if conversation.is_stored else None
            outcome = outcome_of(conversation.runtime.plan, conversation.runtime.secrets, stored, conversation.state)
            return outcome
        finally:
            if self._cache and conversation.state.latest:
                await self._cache.record_turn(key, conversation.state.latest, outcome)

    def _track(
        self, run: LiveRun, work: Callable[[], Coroutine[Any, Any, TurnOutcome]], caller: Caller, protocol: str
    ) -> LiveRun:
        """Launches the run, keeps it in `runs` until it ends, and then logs and counts it."""
        began = time.monotonic()

        def report(task: asyncio.Task[TurnOutcome]) -> None:
            del self.runs[run.id]
            api_error, seconds = run.api_error(), time.monotonic() - began
            status = api_error.code if api_error else "cached" if task.result().cached else task.result().status
            self.metrics.turns.labels(protocol, status).inc()
            self.metrics.turn_seconds.labels(protocol).observe(seconds)
            cause = {"error": api_error.cause} if api_error and self.log.with_content else {}
            about = {"request_id": caller.request_id, "protocol": protocol, "session": run.session, "status": status}
            level = "warning" if api_error and api_error.status >= 500 else "info"
            self.log.write("turn", level, **about, duration_ms=round(seconds * 1000), **cause)
            if api_error and api_error.status == 500:
                self.log.bug(task.exception() or api_error, request_id=caller.request_id)

        run.attach(self.launch(work))
        self.runs[run.id] = run
        run.task.add_done_callback(report)
        return run


def _provider(agent: AgentPlan) -> str:
    """The kind of the agent's model provider. Never its address, since the health route needs no key."""
    model = main_model(agent)
    return shown_provider(agent.endpoint.for_model(model), agent.endpoint.wire_name(model))


def _check_answer(turn: TurnLog, answered: str, answer: Answer, only: str | None, caller: Caller) -> None:
    """Raises ApiError unless the approval `answered` is still open and the decision fits one of its questions.

    A tool's questions are for the user, so answering or declining those needs no approver.
    """
    meant = [asked for key, asked in turn.pending.items() if only in (None, key)]
    if answer["decision"] == "deny" and not caller.may_approve and {asked["about"] for asked in meant} != {"question"}:
        raise not_an_approver(caller)
    topics = {asked["about"] for asked in meant if answer["decision"] in decisions_for(asked)}
    if "approver" in answer and "question" in topics:
        raise ApiError(403, "wrong_user", "a tool's question is for the user to answer. Name an approval with `only`.")
    if approval_id(turn) != answered:
        raise not_pending()
    if only is not None and only not in turn.pending:
        raise invalid(f"no open question has the id {only!r}. The open ones are: {', '.join(turn.pending)}.")
    possible = [decision for asked in meant for decision in decisions_for(asked)]
    if answer["decision"] not in possible:
        raise invalid(
            f"'{answer['decision']}' answers nothing here. Choose from: {', '.join(dict.fromkeys(possible))}."
        )
    try:
        check_answer(meant, answer)
    except SetupError as error:
        raise invalid(error) from None

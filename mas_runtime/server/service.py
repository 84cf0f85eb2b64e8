"""Every protocol starts and resumes turns here, so that limits, the cache and approvals hold for all alike."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from mas_runtime import SetupError
from mas_runtime.core.answers import check_answer
from mas_runtime.core.effects import Answer, decisions_for
from mas_runtime.core.errors import SessionBusyError, StoreUnavailableError
from mas_runtime.core.events import Event
from mas_runtime.core.threads import in_thread
from mas_runtime.kernel.session import TurnLog
from mas_runtime.llm.providers import shown_provider
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.variants import Variants, main_model
from mas_runtime.server.access import Caller, Keys
from mas_runtime.server.background import BackgroundTurns, is_background
from mas_runtime.server.cache import AnswerCache
from mas_runtime.server.errors import ApiError, api_error_for, invalid, not_an_approver, not_pending, without_paths
from mas_runtime.server.logs import JsonLog
from mas_runtime.server.metrics import ServerMetrics
from mas_runtime.server.outcomes import Answering, TurnOutcome, TurnRequest, approval_id, outcome_of, pending_id
from mas_runtime.server.retries import Retries
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.sessions import belongs_to, no_such_session, read_session
from mas_runtime.server.settings import ServerSettings
from mas_runtime.server.sign_in import SignIn
from mas_runtime.server.stored_turns import StoredTurn, last_seq
from mas_runtime.server.stores import InProcessStore
from mas_runtime.server.tables import Tables
from mas_runtime.server.webhooks import Receiver, Webhooks
from mas_runtime.sessions.store import is_generated_name
from mas_runtime.spec.plan import AgentPlan

if TYPE_CHECKING:
    from mas_runtime.server.a2a_tasks import LiveTask

_T = TypeVar("_T")
_CLEAN_UP_S = 10
_DELETED, _DELETED_KEPT_S = "mas:deleted:", 86_400
_LEASE_ATTEMPTS, _LEASE_PAUSE_S = 10, 0.1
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
        self.tables = Tables(runtime.store)
        self.background, self._retries = BackgroundTurns(self), Retries(self)
        self.webhooks: Webhooks | None = None
        if options.notify is not None:
            receiver = Receiver.read(options.notify, runtime.variables.env)
            self.webhooks = Webhooks(receiver, self.tables, self.agent.name, runtime.variables.env, log)
        self.runs: dict[str, LiveRun] = {}
        """The turns that are running, by `Run.id`."""
        self.tasks: dict[str, LiveTask] = {}
        """The latest A2A tasks, by id."""
        self._running: set[asyncio.Task[Any]] = set()
        self._holders: dict[str, LiveRun] = {}
        self._opening: list[str] = []
        self.is_closing = False
        self.metrics.active.set_function(lambda: len(self._running))

    def start(self, ask: TurnRequest, caller: Caller, protocol: str, run: LiveRun) -> LiveRun:
        """Starts a new turn as `run`, and returns it, or the run that a request with the same key has started.

        Raises ApiError for a bad request or a busy server.
        """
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
            return self.repeat_or_refuse(not_an_approver(caller), caller, protocol, run)
        if answering and caller.reviewing and caller.user:
            answering = answering[0], answering[1] | {"approver": caller.user}
        run.answering = Answering(*answering, only) if answering else None
        return self._track(run, lambda: self._resume(name, user, caller, run), caller, protocol)

    def repeat_or_refuse(self, refusal: ApiError, caller: Caller, protocol: str, run: LiveRun) -> LiveRun:
        """Refuses an answer to an approval, unless its key shows that it is the answer that closed the approval."""

        async def refuse() -> TurnOutcome:
            raise refusal

        if run.key is None:
            raise refusal
        return self._track(run, refuse, caller, protocol)

    def take_up(self, turn: StoredTurn, run: LiveRun) -> LiveRun:
        """Finishes a background turn as `run`, with no request behind it. Raises ApiError if the server is busy."""
        return self._track(run, lambda: self.finish_stored(turn, run), Caller(), "background")

    async def finish_stored(self, seen: StoredTurn, run: LiveRun) -> TurnOutcome:
        """Finishes a turn that broke off. Raises SessionBusyError if someone else has got to it since it was `seen`."""
        name = seen.stored.name
        async with (
            self.runtime.for_stored_turn(seen.stored) as runtime,
            self._opened(self._conversation(runtime, name, seen.stored.user, run), run) as conversation,
        ):
            turn = conversation.state.latest
            if turn is None or last_seq(turn) != last_seq(seen.log):
                raise SessionBusyError(f"the session '{name}' has gone on meanwhile.")
            if run.answering and run.answering.approval_id != pending_id(turn):  # The answer is on record already.
                run.answering = None
            return await self._continue(conversation, turn, run, claims_key=False)

    async def delete_session(self, name: str) -> None:
        """A client may clear a conversation this way and go on under its name, so that must not count as expiry."""
        await in_thread(lambda: self.runtime.store.delete(name))
        if is_generated_name(name):
            await self.store.put(_DELETED + name, b"1", _DELETED_KEPT_S)

    def error_for(self, error: BaseException, caller: Caller) -> ApiError:
        """The error as a client may see it, with no secrets or paths. The log gets the paths."""
        api_error = api_error_for(error)
        if api_error.cause != api_error.message and self.log.with_content:
            self.log.write("error", "warning", request_id=caller.request_id, error=api_error.cause)
        # Secrets go first: one with a slash in it could lose a part as a path, and then no longer be recognised.
        api_error.message = without_paths(self.runtime.secrets.redact(api_error.cause))
        return api_error

    def run_in(self, session: str) -> LiveRun | None:
        """The run that holds the session in this process, if any."""
        return self._holders.get(session)

    @property
    def has_room(self) -> bool:
        return not self.is_closing and len(self._running) < self.options.max_runs

    def launch(self, work: Callable[[], Coroutine[Any, Any, _T]]) -> asyncio.Task[_T]:
        """Starts `work` as a task that counts against `max_runs` and is drained at shutdown. Raises ApiError."""
        if not self.has_room:
            cause = "is shutting down" if self.is_closing else f"has {len(self._running)} turns under way, its limit"
            raise ApiError(503, "busy", f"the server {cause}. Try again shortly.", headers={"retry-after": "1"})
        task = asyncio.create_task(work())
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def drain(self, grace_period: Awaitable[object]) -> None:
        """Refuses new turns, lets running ones finish until `grace_period` completes, and then interrupts them.

        A write that is still running gets a little longer. After that it is left in doubt, and the log says so.
        """
        self.is_closing = True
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
        # A cached answer is in no session, where a client could look for it later.
        if self._cache and ask.session is None and not run.is_background and not (run.key and not run.key.is_implied):
            key = await self._cache.key(conversation.runtime.plan.digest, ask)
            known = None if caller.skip_cache else await self._cache.get(key, self.runtime.secrets.redact(ask.query))
            self.metrics.cache.labels("hit" if known else "miss").inc()
            if known:
                run.is_stored = False
                return known
        if ask.session and is_generated_name(ask.session) and await self.store.get(_DELETED + ask.session):
            conversation.allow_fresh_start()
        async with self._opened(conversation, run):
            latest = conversation.state.latest
            if latest and not belongs_to(latest, self.runtime, ask.user):
                cause = f"the session {ask.session!r} belongs to another user or agent. Choose another name."
                raise ApiError(409, "session_taken", cause)
            await self._register(conversation, run, claims_key=True)
            turn = conversation.run(
                ask.query, attachments=ask.attachments, history=ask.history, traceparent=caller.traceparent
            )
            return await self._finish(conversation, turn, key)

    async def _resume(self, name: str, user: str | None, caller: Caller, run: LiveRun) -> TurnOutcome:
        session = await read_session(self.runtime, name, user, caller)
        async with (
            self.runtime.for_stored_turn(session.stored) as runtime,
            self._opened(self._conversation(runtime, session.name, user, run), run) as conversation,
        ):
            # Check again now that we hold the lease: the session may have changed since it was read.
            turn = conversation.state.latest
            if turn is None or not belongs_to(turn, self.runtime, user, caller):
                raise no_such_session(name)
            if run.answering:
                _check_answer(turn, *run.answering, caller)
            elif turn.status == "stopped":
                raise ApiError(409, "not_resumable", "that turn was stopped by a limit or a policy, which is final.")
            return await self._continue(conversation, turn, run, claims_key=True)

    async def _continue(
        self, conversation: Conversation, turn: TurnLog, run: LiveRun, *, claims_key: bool
    ) -> TurnOutcome:
        run.is_background = run.is_background or is_background(turn)
        await self._register(conversation, run, claims_key=claims_key)
        given = run.answering
        resumed = conversation.resume(given.answer, given.only) if given else conversation.resume()
        return await self._finish(conversation, resumed, None)

    @contextlib.asynccontextmanager
    async def _opened(self, conversation: Conversation, run: LiveRun) -> AsyncIterator[Conversation]:
        """Opens the conversation, and meanwhile lets other requests find the run by its session, and cancel it."""
        if run.is_background and self._has_a_turn_in(conversation.name):
            raise SessionBusyError("a turn is running in that session. Wait for it, or cancel it.")
        async with contextlib.AsyncExitStack() as closing:
            await self._open(conversation, closing)
            run.session, run.conversation, self._holders[conversation.name] = conversation.name, conversation, run
            try:
                yield conversation
            except asyncio.CancelledError:
                if run.is_cancelled and run.has_begun:
                    await conversation.cancel()
                raise
            finally:
                run.conversation, run.events = None, []
                del self._holders[conversation.name]
        # Only now, since whoever is told may answer at once, on another replica.
        if self.webhooks and (turn := conversation.state.latest) and turn.status == "suspended":
            try:
                await self.webhooks.announce(conversation.name, turn)
            except StoreUnavailableError as error:  # The client must hear that the turn waits all the same.
                self.log.warn(f"cannot store the webhook for the session '{conversation.name}': {error}")

    def _has_a_turn_in(self, session: str) -> bool:
        """Whether a turn of this process runs in the session, or is about to."""
        run = self.run_in(session)
        return session in self._opening or bool(run and not any(each["event"] == "turn_end" for each in run.events))

    async def _open(self, conversation: Conversation, closing: contextlib.AsyncExitStack) -> None:
        """Waits a moment for another replica, which holds the lease after a turn's end, and before it claims a key."""
        self._opening.append(conversation.name)
        try:
            for _ in range(_LEASE_ATTEMPTS):
                with contextlib.suppress(SessionBusyError):
                    await closing.enter_async_context(conversation)
                    return
                await asyncio.sleep(_LEASE_PAUSE_S)
            await closing.enter_async_context(conversation)
        finally:
            self._opening.remove(conversation.name)

    async def _register(self, conversation: Conversation, run: LiveRun, *, claims_key: bool) -> None:
        """Stores what lets another process find the turn that is about to start or resume."""
        if run.is_background:
            conversation.detach()
            await conversation.flush()
            run.is_stored = True
        if run.is_background or run.key:
            conversation.origin = {"run": run.id, "background": run.is_background}
        if run.key and claims_key:
            await self._retries.claim(run, run.key, conversation)
        if run.is_background and not run.is_taken_up:
            await self.background.add(run, conversation)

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
        if run.key and (first := self._retries.run_to_join(run.key)):
            return first
        began = time.monotonic()

        async def see_through() -> TurnOutcome:
            try:
                return await (self._retries.once(run, run.key, work) if run.key else work())
            finally:
                if run.is_background:
                    await self.background.release(run)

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

        run.attach(self.launch(see_through))
        self.runs[run.id] = run
        run.task.add_done_callback(report)
        if run.key:
            self._retries.remember(run, run.key)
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

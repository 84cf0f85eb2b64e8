"""An open session. Every front end asks, resumes and steers through a `Conversation`."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Self

from mas_runtime.compiler.requirements import required_today
from mas_runtime.core.effects import Answer
from mas_runtime.core.errors import ManifestError, MasError, RunError, SetupError
from mas_runtime.core.events import Event, TurnEnd, TurnResume, TurnStart
from mas_runtime.core.messages import Json, Message
from mas_runtime.core.threads import in_thread
from mas_runtime.engines.engine import Engine
from mas_runtime.engines.local import LocalEngine
from mas_runtime.kernel.layouts import CURRENT_LAYOUT
from mas_runtime.kernel.session import RESUMABLE, SessionState, TurnLog
from mas_runtime.runtime.host import Approver, SessionHost, preset_answer
from mas_runtime.runtime.result import Result, result_of
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.session_writer import SessionWriter
from mas_runtime.runtime.team_memory import MemberEntries, SharedValues, checked_member_memories, checked_pools
from mas_runtime.sessions.usage_log import calls_in

if TYPE_CHECKING:
    from mas_runtime.engines.replay.recorder import Recorder

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


class Conversation:
    """Use it with `async with`, and run one turn at a time. Cancelling the task interrupts the turn.

    `watch` receives each event as it happens, with its content and without secrets. With `streaming` it also gets
    `text_delta` events; discard the text so far at any event in `RESETS_STREAMED_TEXT`. `fills_cache` saves replies
    for the mock flavour, and `recorder` writes a recording; both need the local engine.
    """

    def __init__(
        self,
        runtime: Runtime,
        name: str | None = None,
        *,
        user: str | None = None,
        approve: Approver | None = None,
        watch: Callable[[Event], None] | None = None,
        streaming: bool = False,
        fills_cache: bool = False,
        recorder: Recorder | None = None,
    ) -> None:
        self.runtime, self._writer = runtime, SessionWriter(runtime, name, watch)
        self._host = SessionHost(self._writer, approve, streaming)
        self.name, self.steering = self._writer.name, self._host.steering
        self._user, self._fills_cache, self._recorder = user, fills_cache, recorder
        self._agent = runtime.plan.agents[runtime.plan.entry].name
        self.origin: Json = {}
        """Stored with the start of each turn and each resume."""
        self._lock = None if name is None else runtime.sessions.lock(name)

    @property
    def state(self) -> SessionState:
        return self._host.state

    @property
    def is_stored(self) -> bool:
        """Whether the session is in the store, where it can be read and resumed."""
        return self._writer.is_stored

    def allow_fresh_start(self) -> None:
        """Lets a generated name whose session is gone start a new one. Call it before opening."""
        self._writer.must_exist = False

    @property
    def seal(self) -> str:
        """A random token, which tells this session from an earlier or later one with the same name."""
        return self._host.seal

    async def __aenter__(self) -> Self:
        if self._lock:
            await self._lock.acquire()
        try:
            await self._writer.open()
            self.publish({"event": "session_start", "agent": self._agent})
        except BaseException:
            await self._release()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if self.steering:
                self.runtime.warn("no model call came after the steering, so the agent never heard it.")
            with contextlib.suppress(MasError):  # On a full disk, the answer or the first error matters more.
                self.publish({"event": "session_end", "agent": self._agent, "total_tokens": self._writer.tokens_used})
        finally:
            await self._release()

    async def run(
        self,
        query: str,
        *,
        attachments: Sequence[Json] = (),
        history: Sequence[Message] | None = None,
        traceparent: str | None = None,
        shared: SharedValues | None = None,
        member_memory: MemberEntries | None = None,
    ) -> Result:
        """Runs a new turn. `history` replaces the earlier turns. Raises MasError unless it ends or suspends."""
        if not query.strip() and not attachments:
            raise SetupError("the query is empty. Give the agent something to answer.")
        if self.state.latest and self._host.user != self._user:
            whose = "was started without a user" if self._host.user is None else "belongs to another user"
            raise SetupError(f"the session '{self.name}' {whose}. Give the same user as before, or another name.")
        pools = checked_pools(self.runtime.plan, shared) if shared else None
        memories = checked_member_memories(self.runtime.plan, member_memory) if member_memory else None
        if self._may_be_on_temporal():
            await self._abandon_temporal_turn()
        engine, plan = await self._prepared_engine(), self.runtime.plan
        self._withdraw_questions("new_turn")
        for write in self.state.latest.running_writes if self.state.latest else ():
            self.runtime.warn(f"the write {write['tool']} was interrupted in the last turn, and may have taken effect.")
        start: TurnStart = {
            "event": "turn_start",
            "agent": self._agent,
            "turn": self.state.turn_count + 1,
            "query": query.encode("utf-8", "replace").decode(),
            "plan_digest": plan.digest,
            "folder": os.getcwd(),
            "layout": self._layout(),
        }
        if self._user is not None:
            start["user"] = self._user
        if plan.keeps_marks:
            start["keeps_marks"] = True
        if attachments:
            start["attachments"] = list(attachments)
        if history is not None:
            start["history"] = list(history)
        if pools:
            start["pools"] = pools
        if memories:
            start["member_memories"] = memories
        if self.origin:
            start["origin"] = self.origin
        if self._writer.session.plan_digest != plan.digest:
            start["plan"] = plan.as_json
        if parent := _TRACEPARENT.fullmatch(traceparent or ""):
            start["traceparent"], self._writer.trace_id = parent[0], parent[1]
        elif self.state.turn_count:
            self._writer.trace_id = os.urandom(16).hex()
        self.publish(start)
        return await self._run_turn(engine)

    async def resume(self, answer: Answer | None = None, only: str | None = None) -> Result:
        """Finishes the latest turn, under the Plan that it began with and today's `require`.

        `answer` goes to the questions that are open now, and to none that come later. With `only`, it goes to the one
        with that id.
        """
        turn, current = self.state.latest, self.runtime
        if turn is None or turn.status == "stopped":
            cause = "has no turn to resume" if turn is None else "was stopped by a limit or a policy, which is final"
            raise SetupError(f"the session '{self.name}' {cause}. Ask a new question in it instead.")
        if turn.status not in RESUMABLE:
            return self.result()
        if turn.start["plan_digest"] == current.plan.digest:
            return await self._resume(turn, answer, only)
        stored = await in_thread(lambda: current.store.read(self.name))
        if stored is None or stored.agent != self._agent:
            raise SetupError(
                f"the turn in '{self.name}' began with other manifests than these. "
                f"`mas-ctl resume {self.name}` finishes it with the ones that it began with."
            )
        async with current.for_stored_turn(stored) as earlier:
            self.runtime = self._writer.runtime = earlier
            try:
                await self._writer.reload()
                return await self._resume(self.state.latest or turn, answer, only)
            finally:
                self.runtime = self._writer.runtime = current
                await self._writer.reload()  # Today's Plan may not know, and so not redact, the earlier one's secrets.

    def detach(self) -> None:
        """Has the session stored whatever the flavour, and leaves a turn on Temporal running if this task ends."""
        self._writer.keep()
        self._host.is_detached = True

    def expect_cancel(self) -> None:
        """Call it before cancelling the task that runs the turn, and then have that task await `cancel`."""
        self._host.is_detached = self._host.is_cancelled = True

    async def cancel(self) -> None:
        """Ends an unfinished turn as interrupted on request: stops its run on Temporal, and withdraws its questions."""
        self.expect_cancel()
        if self._may_be_on_temporal():
            await self._abandon_temporal_turn()
        turn = self.state.latest
        if turn and turn.status in RESUMABLE and not turn.was_cancelled:
            self._writer.trace_id, number = turn.start["trace_id"], turn.start["turn"]
            if turn.status != "running":
                self.publish({"event": "turn_resume", "agent": self._agent, "turn": number})
            self._withdraw_questions("cancel")
            usage = turn.spending.as_usage()
            end = TurnEnd(event="turn_end", turn=number, status="interrupted", answer="", usage=usage, duration_ms=0)
            self.publish(end | {"id": f"turn{number}", "agent": self._agent})
        await self.flush()

    async def flush(self) -> None:
        """Returns once all events so far would survive a power cut."""
        await self._writer.flush(durable=True)

    def switch_to(self, runtime: Runtime) -> None:
        """Runs later turns in `runtime`, which must share the current one's `sessions`. Call it between turns."""
        self.runtime = self._writer.runtime = runtime
        self._agent = runtime.plan.agents[runtime.plan.entry].name

    def steer(self, text: str) -> None:
        """Adds a user message before the running turn's next model call."""
        self.steering.append(text)
        self._host.on_steer()

    def reset(self) -> None:
        """Makes later turns forget the conversation so far. The store keeps it."""
        if self._may_be_on_temporal():
            raise SetupError(
                "the latest turn may still be running on Temporal, and its writes would be missing from the session. "
                "Resume it, or ask another question first."
            )
        self.steering.clear()
        self._withdraw_questions("reset")
        self.publish({"event": "session_reset", "agent": self._agent})

    def result(self) -> Result:
        """The result of the latest turn."""
        return result_of(self.name, self.state, self.runtime.plan, self.runtime.secrets)

    def publish(self, event: Event) -> None:
        self._writer.publish(event)

    async def _resume(self, turn: TurnLog, answer: Answer | None, only: str | None) -> Result:
        preset = preset_answer(turn, answer, only)
        required = await in_thread(lambda: required_today(self.runtime.plan))
        engine = await self._prepared_engine()
        event: TurnResume = {"event": "turn_resume", "agent": self._agent, "turn": turn.start["turn"]}
        if "traceparent" in turn.start:
            event["traceparent"] = turn.start["traceparent"]
        if required:
            event["require"] = required
        if self.origin:
            event["origin"] = self.origin
        self._writer.trace_id = turn.start["trace_id"]
        self.publish(event)
        self._host.preset_answer = preset
        try:
            return await self._run_turn(engine)
        finally:
            self._host.preset_answer = None

    def _layout(self) -> int:
        plan = self.runtime.plan
        if not (self._fills_cache or plan.is_mocked):
            return CURRENT_LAYOUT
        from mas_runtime.engines.mock import cache_layout

        return cache_layout(plan)

    async def _prepared_engine(self) -> Engine:
        engine: Engine
        if self.runtime.plan.engine == "temporal":
            engine = self.runtime.temporal_engine()
        else:
            engine = LocalEngine(self.runtime.resources, fills_cache=self._fills_cache, recorder=self._recorder)
        with self._redacting_errors():
            await engine.prepare(self._host)
        return engine

    async def _run_turn(self, engine: Engine) -> Result:
        try:
            with self._redacting_errors():
                await engine.run_turn(self._host)
        except BaseException:
            self._warn_of_writes_in_doubt()
            raise
        finally:
            await self._count_relayed_calls()
            await self._writer.flush()
        return self.result()

    async def _count_relayed_calls(self) -> None:
        """A Temporal worker counts each call too, but its ledger may be on another machine."""
        if (turn := self.state.latest) and (relayed := [event for event in turn.events if "relayed" in event]):
            await self.runtime.resources.meter.add(list(calls_in([turn.start, *relayed], self._host.seal)))

    def _may_be_on_temporal(self) -> bool:
        """Whether Temporal may have events of the latest turn that the session lacks."""
        turn = self.state.latest
        if turn is None or turn.status not in RESUMABLE or self._writer.session.engine != "temporal":
            return False
        last = turn.events[-1] if turn.events else turn.start
        never_began = turn.status == "failed" and not any("relayed" in event for event in turn.events)
        return not (last["event"] == "turn_end" and ("relayed" in last or never_began))

    async def _abandon_temporal_turn(self) -> None:
        engine = self.runtime.temporal_engine("Going on with a session whose latest turn ran on Temporal")
        assert self.state.latest is not None
        self._writer.trace_id = self.state.latest.start["trace_id"]
        watch, self._writer.watch = self._writer.watch, None  # A watcher would take these for the new turn's events.
        try:
            with self._redacting_errors():
                await engine.abandon_turn(self._host)
            await self._count_relayed_calls()
        except RunError as error:
            raise RunError(
                f"cannot fetch what the unfinished turn in '{self.name}' did on Temporal: {error} "
                "To go on without it, copy the session with `mas-ctl sessions fork`."
            ) from error
        finally:
            self._writer.watch = watch

    def _withdraw_questions(self, by: str) -> None:
        if turn := self.state.latest:
            for event in turn.withdrawals(by):
                event["trace_id"] = turn.start["trace_id"]
                self.publish(event)

    def _warn_of_writes_in_doubt(self) -> None:
        """After a stop or a failure no model call follows that could tell the user, so a warning does."""
        turn = self.state.latest
        assert turn is not None
        if self._host.is_detached and turn.status == "running":  # It goes on without this process.
            return
        tools = [start["tool"] for start in turn.running_writes]
        tools += [event["tool"] for event in turn.events if event["event"] == "tool_call_end" and "doubt" in event]
        command = f" Go on with: mas-ctl resume {shlex.quote(self.name)}" if turn.status in RESUMABLE else ""
        for tool in tools:
            self.runtime.warn(f"the write {tool} is in doubt: it started, and may have taken effect.{command}")

    @contextlib.contextmanager
    def _redacting_errors(self) -> Iterator[None]:
        """Removes secrets from error messages: a provider may quote the key that it refuses."""
        try:
            yield
        except MasError as error:
            if not isinstance(error, ManifestError) and (safe := self.runtime.secrets.redact(str(error))) != str(error):
                error.args, error.__cause__, error.__suppress_context__ = (safe,), None, True
            raise

    async def _release(self) -> None:
        try:
            await self._writer.close()
        finally:
            if self._lock:
                self._lock.release()

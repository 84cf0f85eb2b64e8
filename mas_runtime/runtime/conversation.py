"""One session, held open: every front end asks, resumes and steers through this."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Self

from mas_runtime.compiler.requirements import required_today
from mas_runtime.core.effects import Answer, Executor, Question, Suspension, decisions_for
from mas_runtime.core.errors import ManifestError, MasError, RunError, SetupError, import_extra
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, Message
from mas_runtime.core.threads import in_thread
from mas_runtime.engines.local import LocalExecutor
from mas_runtime.kernel import doubt
from mas_runtime.kernel.run import run_turn
from mas_runtime.kernel.session import RESUMABLE, SessionState, TurnLog
from mas_runtime.kernel.turn import LoadedPlan, Turn
from mas_runtime.runtime.result import Result, result_of
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.session_writer import SessionWriter

if TYPE_CHECKING:
    from mas_runtime.engines.replay.recorder import Recorder

Approver = Callable[[Question], Awaitable[Answer | None]]
"""With None for an answer, the turn suspends."""
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


class Conversation:
    """Use it with `async with`, and run one turn at a time. Cancelling the task interrupts the turn.

    `watch` hears each event as it happens, with its content and without secrets, and with `streaming` also
    `text_delta`. The text so far is void at the next event of `VOIDS_THE_TEXT`.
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
        self.runtime, self.ledger = runtime, SessionWriter(runtime, name, watch and self.show)
        self.name, self.streaming = self.ledger.name, streaming
        self.steering: list[str] = []
        """What the user has said that no model call has heard yet."""
        self.on_steer: Callable[[], object] = lambda: None
        self._user, self._approve, self._watch = user, approve, watch
        self._fills_cache, self._recorder = fills_cache, recorder
        self._agent = runtime.plan.agents[runtime.plan.entry].name
        self._queue = None if name is None else runtime.queue_for(name)
        self._given: Callable[[Question], Answer | None] = lambda _: None
        self._tokens = 0

    @property
    def state(self) -> SessionState:
        return self.ledger.known.state

    @property
    def is_stored(self) -> bool:
        """Whether the session is in the store, where it can be read and resumed."""
        return self.ledger.on_disk

    @property
    def user(self) -> str | None:
        """Of the latest turn, so that a resumed turn stays that person's."""
        return self.state.latest.start.get("user") if self.state.latest else self._user

    async def __aenter__(self) -> Self:
        if self._queue:
            await self._queue.acquire()
        try:
            self.ledger.open()
            self.publish({"event": "session_start", "agent": self._agent})
        except BaseException:
            self._release()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if self.steering:
                self.runtime.warn("no model call came after the steering, so the agent never heard it.")
            with contextlib.suppress(MasError):  # On a full disk, the answer or the first error matters more.
                self.publish({"event": "session_end", "agent": self._agent, "total_tokens": self._tokens})
        finally:
            self._release()

    async def run(
        self,
        query: str,
        *,
        attachments: Sequence[Json] = (),
        history: Sequence[Message] | None = None,
        traceparent: str | None = None,
    ) -> Result:
        """A new turn. `history` takes the place of the earlier ones. Raises MasError unless it ends or suspends."""
        if not query.strip() and not attachments:
            raise SetupError("the query is empty. Give the agent something to answer.")
        owner = self.user
        if self.state.latest and owner != self._user:
            whose = "was started without a user" if owner is None else "belongs to another user"
            raise SetupError(f"the session '{self.name}' {whose}. Give the same user as before, or another name.")
        if self._may_be_on_temporal():
            await self._collect_from_temporal()
        program, plan = await self._prepare(), self.runtime.plan
        self._withdraw_questions("new_turn")
        start: Event = {"event": "turn_start", "agent": self._agent, "turn": self.state.turn_count + 1}
        start |= {"query": query.encode("utf-8", "replace").decode(), "plan_digest": plan.digest, "folder": os.getcwd()}
        parent = _TRACEPARENT.fullmatch(traceparent or "")
        optional = {
            "user": self._user,
            "attachments": list(attachments) or None,
            "history": history,
            "plan": None if self.ledger.known.plan_digest == plan.digest else plan.as_json,
            "traceparent": parent and parent[0],
        }
        if parent or self.state.turn_count:
            self.ledger.trace_id = parent[1] if parent else os.urandom(16).hex()
        self.publish(start | {key: value for key, value in optional.items() if value is not None})
        return await self._finish(program)

    async def resume(self, answer: Answer | None = None, only: str | None = None) -> Result:
        """Finish the latest turn, in the Runtime that `runtime_to_resume` gives.

        `answer` goes to the questions that are open now, and to none that come later. With `only`, it goes to the one
        with that id.
        """
        turn = self.state.latest
        if turn is None or turn.status == "stopped":
            cause = "has no turn to resume" if turn is None else "was stopped by a limit or a policy, which is final"
            raise SetupError(f"the session '{self.name}' {cause}. Ask a new question in it instead.")
        if turn.status not in RESUMABLE:
            return self.result()
        if turn.start["plan_digest"] != self.runtime.plan.digest:
            raise SetupError(
                f"the turn in '{self.name}' began with other manifests than these. "
                f"`mas-ctl resume {self.name}` finishes it with the ones that it began with."
            )
        given = _answering(turn, answer, only)
        required = await in_thread(lambda: required_today(self.runtime.plan))
        program = await self._prepare()
        self.ledger.trace_id, self._given = turn.start["trace_id"], given
        fields: Event = {key: turn.start[key] for key in ("turn", "traceparent") if key in turn.start}
        fields |= {"require": required} if required else {}
        self.publish({"event": "turn_resume", "agent": self._agent, **fields})
        try:
            return await self._finish(program)
        finally:
            self._given = lambda _: None

    def steer(self, text: str) -> None:
        self.steering.append(text)
        self.on_steer()

    def reset(self) -> None:
        """Forget the conversation. The journal keeps it."""
        if self._may_be_on_temporal():
            raise SetupError(
                "the latest turn may still be running on Temporal, and its writes would be missing from the session. "
                "Resume it, or ask another question first."
            )
        self.steering.clear()
        self._withdraw_questions("reset")
        self.publish({"event": "session_reset", "agent": self._agent})

    def result(self) -> Result:
        return result_of(self.name, self.state, self.runtime.plan, self.runtime.secrets)

    def publish(self, event: Event) -> None:
        self.ledger.publish(event)
        if event["event"] == "llm_call_end":
            self._tokens += event["tokens"]["in"] + event["tokens"]["out"]

    def show(self, event: Event) -> None:
        if self._watch:
            self._watch(event)

    async def sync(self) -> None:
        await self.ledger.sync()

    async def ask(self, question: Question) -> Answer:
        answer = self._given(question)
        if answer is None and self._approve:
            answer = await self._approve(self.runtime.secrets.redact(question))
        if answer is None:
            raise Suspension([question])
        return answer

    def take_steering(self, effect_id: str) -> list[str]:
        said, self.steering = self.steering, []
        return said

    def _may_be_on_temporal(self) -> bool:
        """Whether Temporal may have events of the latest turn that the journal lacks."""
        turn, plan = self.state.latest, self.runtime.plan
        if turn is None or turn.status not in RESUMABLE:
            return False
        last = turn.events[-1] if turn.events else turn.start
        has_begun = any("relayed" in event for event in turn.events)
        if last["event"] == "turn_end" and ("relayed" in last or (turn.status == "failed" and not has_begun)):
            return False  # Its run has ended, or was withdrawn.
        if turn.start["plan_digest"] == plan.digest:
            return plan.engine == "temporal"
        stored = self.runtime.store.read(self.name)
        return stored is not None and stored.plan().engine == "temporal"

    async def _collect_from_temporal(self) -> None:
        import_extra("temporalio", "temporal", "Going on with a session whose latest turn ran on Temporal")
        from mas_runtime.engines.temporal.client import collect_from_temporal

        assert self.state.latest is not None
        self.ledger.trace_id = self.state.latest.start["trace_id"]
        watch, self._watch = self._watch, None  # Whoever is watching would take these for the new turn's events.
        try:
            with self._without_secrets():
                await collect_from_temporal(self)
        except RunError as error:
            raise RunError(
                f"cannot fetch what the unfinished turn in '{self.name}' did on Temporal: {error} "
                "To go on without it, copy the session with `mas-ctl sessions fork`."
            ) from error
        finally:
            self._watch = watch

    async def _prepare(self) -> LoadedPlan | None:
        """None when workers elsewhere run the turns."""
        if self.runtime.plan.engine == "temporal":
            import_extra("temporalio", "temporal", "Running turns on Temporal")
            return None
        with self._without_secrets():
            program = await self.runtime.resources.program()
            while self.ledger.to_redo:
                await LocalExecutor(self.runtime.resources, self).redo(self.ledger.to_redo.pop(0))
        return program

    async def _finish(self, program: LoadedPlan | None) -> Result:
        try:
            with self._without_secrets():
                if program is None:
                    from mas_runtime.engines.temporal.client import run_on_temporal

                    await run_on_temporal(self)
                else:
                    await self._run_here(program)
        except BaseException:
            self._name_writes_in_doubt()
            raise
        return self.result()

    def _withdraw_questions(self, by: str) -> None:
        if turn := self.state.latest:
            for event in turn.withdrawals(by):
                self.publish(event | {"trace_id": turn.start["trace_id"]})

    def _name_writes_in_doubt(self) -> None:
        """After a stop or a failure, when no model is left to tell the user."""
        turn = self.state.latest
        assert turn is not None
        unanswered = [event for event in turn.events if "doubt" in event]
        for event in [*turn.running_writes, *unanswered]:
            command = f" Go on with: mas-ctl resume {shlex.quote(self.name)}" if turn.status in RESUMABLE else ""
            self.runtime.warn(f"the write {event['tool']} is in doubt: it started, and may have taken effect.{command}")

    async def _run_here(self, program: LoadedPlan) -> None:
        executor: Executor = LocalExecutor(self.runtime.resources, self, finishes_writes=True)
        if self._fills_cache or any(agent.endpoint.client == "mock" for agent in program.plan.agents.values()):
            from mas_runtime.engines.mock import CachingExecutor

            executor = CachingExecutor(executor, program, self.state, self.runtime.secrets, self._fills_cache)
        taping = self._recorder.turn(executor, program, self.state) if self._recorder else None
        with taping or contextlib.nullcontext(executor) as executor:
            await run_turn(Turn(program, self.state, executor, self.publish, self.take_steering))

    @contextlib.contextmanager
    def _without_secrets(self) -> Iterator[None]:
        """A provider may quote the key that it refuses."""
        try:
            yield
        except MasError as error:
            if not isinstance(error, ManifestError) and (safe := self.runtime.secrets.redact(str(error))) != str(error):
                error.args, error.__cause__, error.__suppress_context__ = (safe,), None, True
            raise

    def _release(self) -> None:
        self.ledger.close()
        if self._queue:
            self._queue.release()


def _answering(turn: TurnLog, answer: Answer | None, only: str | None) -> Callable[[Question], Answer | None]:
    """What gives `answer` to the questions that it is meant for. Raises SetupError if `only` names none of them."""
    shown = {key: asked["digest"] for key, asked in turn.pending.items()}
    # A killed process could not ask about its writes, but the ids of those questions are known ahead.
    starts = Counter(event["id"] for event in turn.events if event.get("effect") == "write")
    in_doubt = [doubt.question_id(start["id"], starts[start["id"]]) for start in turn.running_writes]
    if only is not None:
        if only not in shown and only not in in_doubt:
            known = ", ".join(dict.fromkeys([*shown, *in_doubt])) or "none"
            raise SetupError(f"no open question has the id '{only}'. The open ones are: {known}.")
        possible = decisions_for(turn.pending[only]) if only in shown else ("retry", "skip")
        if answer is None or answer["decision"] not in possible:
            raise SetupError(f"the question '{only}' takes one of these decisions: {', '.join(possible)}.")

    def given(asked: Question) -> Answer | None:
        is_open = shown.get(asked["id"]) == asked["digest"] or asked["id"] in in_doubt
        is_meant = is_open and only in (None, asked["id"])
        return answer if answer and is_meant and answer["decision"] in decisions_for(asked) else None

    return given

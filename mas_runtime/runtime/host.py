"""Connects the engine that runs a turn to the session's writer and to the user."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable

from mas_runtime.core.answers import check_answer
from mas_runtime.core.effects import Answer, Question, Suspension, decisions_for
from mas_runtime.core.errors import SetupError
from mas_runtime.core.events import RESETS_STREAMED_TEXT, Event
from mas_runtime.engines.engine import RedoEvent
from mas_runtime.kernel import doubt
from mas_runtime.kernel.session import SessionState, TurnLog
from mas_runtime.runtime.session_writer import SessionWriter
from mas_runtime.sessions.store import seal_for
from mas_runtime.sessions.usage_log import call_id
from mas_runtime.spec.plan import Plan

Approver = Callable[[Question], Awaitable[Answer | None]]
"""Asks a person. If it returns None, the turn suspends."""
PresetAnswer = Callable[[Question], Answer | None]


class SessionHost:
    """A conversation's `TurnHost`."""

    def __init__(self, writer: SessionWriter, approve: Approver | None, streaming: bool) -> None:
        self._writer, self._approve = writer, approve
        self.name, self.streaming = writer.name, streaming
        self.steering: list[str] = []
        self._streamed: list[str] = []
        self.on_steer: Callable[[], object] = lambda: None
        self.is_detached = self.is_cancelled = False
        self.preset_answer: PresetAnswer | None = None
        """Gives the answer that was passed to `resume`. It is tried before a person is asked."""

    @property
    def plan(self) -> Plan:
        return self._writer.runtime.plan

    @property
    def state(self) -> SessionState:
        return self._writer.session.state

    @property
    def user(self) -> str | None:
        return self.state.latest.start.get("user") if self.state.latest else None

    @property
    def seal(self) -> str:
        return self._writer.session.seal

    @property
    def is_stored(self) -> bool:
        return self._writer.is_stored

    @property
    def memory_writes(self) -> list[RedoEvent]:
        return self._writer.session.memory_writes

    @property
    def writes_to_restore(self) -> list[RedoEvent]:
        return self._writer.writes_to_restore

    def usage_id(self, effect_id: str) -> str:
        assert self.state.latest is not None
        for event in reversed(self.state.latest.events):
            if event["event"] == "llm_call_start" and event["id"] == effect_id:
                return call_id(seal_for(self.seal), event)
        raise AssertionError(f"the model call {effect_id} has not started")

    def publish(self, event: Event) -> None:
        # Text that a policy has yet to review is never streamed, so none of it can be kept here.
        if event["event"] == "turn_end" and event["status"] == "interrupted" and "".join(self._streamed).strip():
            event = event | {"partial_answer": "".join(self._streamed).rstrip()}
        if event["event"] == "turn_end" and event["status"] == "interrupted" and self.is_cancelled:
            event = event | {"cancelled": True}
        if event["event"] in (*RESETS_STREAMED_TEXT, "turn_end"):
            self._streamed.clear()
        self._writer.publish(event)

    def show(self, event: Event) -> None:
        if event["event"] == "text_delta":
            self._streamed.append(event["text"])
        if self._writer.watch:
            self._writer.watch(event)

    async def flush(self, *, durable: bool = False) -> None:
        await self._writer.flush(durable=durable)

    async def ask(self, question: Question) -> Answer:
        await self.flush()  # A person may take long, and others must be able to see the question meanwhile.
        answer = self.preset_answer(question) if self.preset_answer else None
        if answer is None and self._approve:
            answer = await self._approve(self._writer.runtime.secrets.redact(question))
        if answer is None:
            raise Suspension([question])
        return answer


def preset_answer(turn: TurnLog, answer: Answer | None, only: str | None) -> PresetAnswer:
    """A function that gives `answer` to the questions that are open now, or to the one whose id is `only`.

    Raises SetupError if `only` is not open, or does not take that decision or that text.
    """
    shown = {key: asked["digest"] for key, asked in turn.pending.items()}
    # A killed process could not ask about its writes, but the ids of those questions are known ahead.
    starts = Counter(event["id"] for event in turn.events if event.get("effect") == "write")
    interrupted = [start["id"] for start in turn.running_writes if start["id"] not in turn.paused]
    in_doubt = [doubt.question_id(effect_id, starts[effect_id]) for effect_id in interrupted]
    if only is not None:
        if only not in shown and only not in in_doubt:
            known = ", ".join(dict.fromkeys([*shown, *in_doubt])) or "none"
            raise SetupError(f"no open question has the id '{only}'. The open ones are: {known}.")
        possible = decisions_for(turn.pending[only]) if only in shown else ("retry", "skip")
        if answer is None or answer["decision"] not in possible:
            raise SetupError(f"the question '{only}' takes one of these decisions: {', '.join(possible)}.")
    if answer:
        check_answer([asked for key, asked in turn.pending.items() if only in (None, key)], answer)

    def answer_to(asked: Question) -> Answer | None:
        is_open = shown.get(asked["id"]) == asked["digest"] or asked["id"] in in_doubt
        is_meant = is_open and only in (None, asked["id"])
        return answer if answer and is_meant and answer["decision"] in decisions_for(asked) else None

    return answer_to

"""A turn's request and outcome, in a form that all protocols share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mas_runtime.core.display import choices, question_text
from mas_runtime.core.effects import Answer, Question, decisions_for
from mas_runtime.core.events import TurnStart
from mas_runtime.core.messages import Json, Message, digest, text_of
from mas_runtime.core.secrets import Secrets
from mas_runtime.kernel.session import SessionState, TurnLog
from mas_runtime.runtime.result import result_of
from mas_runtime.runtime.variants import Choice, main_model
from mas_runtime.sessions.summary import approval_id_of, approval_scope
from mas_runtime.spec.plan import Plan

PUBLIC_QUESTION_FIELDS = ("about", "agent", "tool")
_FIELDS_FOR_THE_USER = (*PUBLIC_QUESTION_FIELDS, "id", "rule", "text", "options", "schema")


@dataclass(frozen=True, slots=True)
class TurnRequest:
    """What a client asks for: the query, its context, and any choice of pattern, model or step limit."""

    query: str
    session: str | None = None
    user: str | None = None
    history: Sequence[Message] | None = None
    attachments: Sequence[Json] = ()
    choice: Choice = field(default_factory=Choice)


class Answering(NamedTuple):
    """A person's answer to the approval `approval_id`. `only` limits it to the question with that id."""

    approval_id: str
    answer: Answer
    only: str | None = None


@dataclass(frozen=True, slots=True)
class TurnOutcome:
    """The result of a turn that has finished or waits for a person."""

    query: str
    status: str
    answer: str
    output: Any
    sources: list[Json]
    agent_type: str
    iterations: int
    tools_called: list[str]
    model: str
    usage: Json = field(default_factory=dict)
    session: str | None = None
    """The session's name, or None if nothing was stored that a later turn could continue."""
    turn: int = 0
    cached: bool = False
    pending: Sequence[Question] = ()
    approval_id: str | None = None
    finish_reason: str = "stop"
    """`length` or `content_filter` if the provider cut the answer short."""

    @property
    def question(self) -> Question | None:
        """The first open question that a tool has for the user. Protocols without `only` ask these one at a time."""
        return next((asked for asked in self.pending if asked["about"] == "question"), None)

    def as_json(self, *, to_approver: bool) -> Json:
        """The REST body. Only approvers see a pending approval's details, which governance may be holding back."""
        pending = []
        for asked in self.pending:
            public = _FIELDS_FOR_THE_USER if asked["about"] == "question" else PUBLIC_QUESTION_FIELDS
            shown = {key: value for key, value in asked.items() if to_approver or key in public}
            pending.append(shown | {"decisions": decisions_for(asked)})
        plain = ("status", "session", "answer", "output", "sources", "agent_type", "iterations", "tools_called")
        waiting = {"pending": pending, "approval_id": self.approval_id if to_approver or self.question else None}
        fields = {name: getattr(self, name) for name in ("query", *plain, "model", "cached")}
        return fields | waiting | {"metadata": {"usage": self.usage}}

    @property
    def text(self) -> str:
        """The answer, a question for the user, or a notice that the turn waits, for protocols with only text."""
        if self.status != "suspended":
            return self.answer
        if (asked := self.question) and "schema" in asked:
            is_form = len(asked["schema"]["properties"]) > 1
            return question_text(asked) + "\nAnswer with a JSON object of these fields." * is_form
        if asked:
            return "\n".join([asked["text"], *choices(asked)])
        what = ", ".join(dict.fromkeys(asked.get("tool") or asked["about"].replace("_", " ") for asked in self.pending))
        return f"Waiting for a person's decision on: {what}. The session is {self.session}."


def outcome_of(plan: Plan, secrets: Secrets, session: str | None, state: SessionState) -> TurnOutcome:
    """The outcome of the latest turn in `state`."""
    turn = state.latest
    assert turn is not None
    result, entry = result_of(session or "", state, plan, secrets), plan.agents[plan.entry]
    notes = (event for event in turn.events if event["event"] == "pattern_note" and entry.pattern.name == "auto")
    chosen = next((note["details"]["choice"] for note in notes if "choice" in note["details"]), entry.pattern.name)
    return TurnOutcome(
        query=secrets.redact(turn.start["query"]),
        status=result.status,
        answer=result.answer,
        output=result.output,
        sources=result.citations,
        agent_type=chosen,
        iterations=result.usage["llm_calls"],
        tools_called=result.used_tools,
        model=next((main_model(agent) for agent in plan.agents.values() if not agent.is_team), ""),
        usage=result.usage,
        session=session,
        turn=state.turn_count,
        pending=result.pending,
        approval_id=approval_id(turn),
        finish_reason=_finish_reason(turn),
    )


def _finish_reason(turn: TurnLog) -> str:
    """Why the model stopped writing the answer. That need not be its last reply, which may be a critique."""
    replies = [event for event in turn.events if event["event"] == "llm_call_end" and event["status"] == "ok"]
    answers = [reply for reply in replies if text_of(reply["message"]).strip() == turn.answer.strip()]
    finish = (answers or replies)[-1].get("finish") if replies and turn.status == "ok" else None
    return finish if finish in ("length", "content_filter") else "stop"


def turn_id(start: TurnStart) -> str:
    """Twelve hex digits that identify a turn. They can be computed again from the stored session."""
    return digest([start["trace_id"], start["turn"]])[:12]


def task_id(run_id: str, start: TurnStart) -> str:
    """The id of a turn's A2A task. The run's id makes it unguessable, and its end tells which turn it is."""
    ending = turn_id(start)
    return run_id[: -len(ending)] + ending


def approval_id(turn: TurnLog) -> str | None:
    """Identifies the questions that are open now, so that a late or repeated answer cannot apply to other ones."""
    return pending_id(turn) if turn.status == "suspended" else None


def pending_id(turn: TurnLog) -> str:
    """The `approval_id` of the unanswered questions, even while the turn is not waiting for them."""
    return approval_id_of(approval_scope(turn.start), turn.start["turn"], turn.pending)

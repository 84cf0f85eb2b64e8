"""Asks a person to decide on a call, a result or a reply, and records the answer so that it is asked only once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

from mas_runtime.core.answers import check_answer
from mas_runtime.core.effects import Answer, Question, QuestionTopic, decisions_for
from mas_runtime.core.errors import SetupError
from mas_runtime.core.events import ApprovalRequest, GovernanceDecision
from mas_runtime.core.messages import digest
from mas_runtime.kernel.budget import clock_stopped
from mas_runtime.kernel.edit_diff import edit_diff
from mas_runtime.kernel.turn import Scope
from mas_runtime.spec.tool_sources import implementation_of

_AUTOMATIC: dict[str, Answer] = {
    "auto-approve": {"decision": "approve"},
    "auto-deny": {"decision": "deny", "reason": "hitl_mode is auto-deny"},
}


def make_question(
    scope: Scope, question_id: str, about: QuestionTopic, rule: str, reason: str, shown: Mapping[str, object]
) -> Question:
    """`shown` holds the `tool`, `args` and `text` in question. The digest ties an answer to exactly those."""
    fields = {"id": question_id, "about": about, "agent": scope.agent.name, "rule": rule, "reason": reason, **shown}
    if about != "tool_result" and (diff := edit_diff(scope.agent.tools, shown.get("tool"), shown.get("args"))):
        fields["diff"] = diff
    return cast(Question, fields | {"digest": digest([about, rule, shown])})


async def approve(
    scope: Scope, question: Question, hook: str, owner: Scope | None = None, settles: str = "", *, afresh: bool = False
) -> Answer:
    """Gets the answer from the journal, from `hitl_mode`, from an earlier "always", or else from a person.

    `owner` is the scope whose rule asks; without one, only a person may answer. With `settles`, an approval is
    remembered under that key for the rest of the owner's turn. With `afresh`, no earlier answer covers the question.
    """
    turn = scope.turn
    recorded = turn.recorded(GovernanceDecision, question["id"])
    if recorded and recorded.get("digest") == question["digest"]:
        return cast(Answer, {key: value for key, value in recorded.items() if key in Answer.__annotations__})
    grants = _grant_keys(scope, question, owner)
    # Under the lock, so that an answer of "always" also covers the parallel calls that are waiting to ask.
    async with turn.question_lock:
        if turn.halt:
            raise turn.halt
        answer: Answer
        if owner and (mode := owner.agent.governance.hitl_mode) in _AUTOMATIC:
            answer, by = _AUTOMATIC[mode], "hitl_mode"
        elif owner and not afresh and (not turn.session.always_approved.isdisjoint(grants) or settles in owner.settled):
            answer, by = {"decision": "approve"}, "earlier_approval"
        else:
            answer, by = await _ask_person(scope, question), "person"
        event = GovernanceDecision(
            event="governance_decision",
            hook=hook,
            rule=question["rule"],
            decision=answer["decision"],
            by=by,
            reason=answer.get("reason", ""),
            digest=question["digest"],
            grant=grants[0],
        )
        if "tool" in question:
            event["tool"] = question["tool"]
        if "text" in answer:
            event["text"] = answer["text"]
        if "approver" in answer:
            event["approver"] = answer["approver"]
        if owner and settles and answer["decision"] != "deny":
            owner.settled.add(settles)
            event |= {"settles": settles, "settles_for": owner.path}
        scope.emit(question["id"], event)
    return answer


def _grant_keys(scope: Scope, question: Question, owner: Scope | None) -> list[str]:
    """The keys under which "always" would cover this question: one rule, one agent, and one tool's implementation."""
    tool = question.get("tool", "")
    sources = implementation_of(scope.agent.tools, tool)
    by_name = f"{question['about']}/{question['rule']}/{tool}"
    if scope.turn.first_release:
        return [by_name]
    exact = f"{by_name}@{digest([scope.key, owner and owner.key, sources])[:16]}"
    # The first release's journals hold only the name, which is enough where there is just one agent.
    return [exact, by_name] if len(scope.turn.plan.agents) == 1 else [exact]


async def _ask_person(scope: Scope, question: Question) -> Answer:
    if scope.turn.log.pending.get(question["id"]) != question:
        scope.turn.publish(cast(ApprovalRequest, {"event": "approval_request", **question}))
    with clock_stopped(scope):
        answer = await scope.execute("ask", question["id"], question)
    if answer.get("decision") not in decisions_for(question):
        raise SetupError(f"The answer {answer!r} is not one of: {', '.join(decisions_for(question))}.")
    check_answer([question], cast(Answer, answer))
    return cast(Answer, answer)

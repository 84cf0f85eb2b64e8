"""Putting a decision to a person, once."""

from __future__ import annotations

from typing import Any, cast

from mas_runtime.core.effects import Answer, Question, decisions_for
from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import digest
from mas_runtime.kernel.budget import clock_stopped
from mas_runtime.kernel.turn import Scope
from mas_runtime.spec.resources import PythonTool

_AUTOMATIC: dict[str, Answer] = {
    "auto-approve": {"decision": "approve"},
    "auto-deny": {"decision": "deny", "reason": "hitl_mode is auto-deny"},
}


def question(scope: Scope, question_id: str, about: str, rule: str, reason: str, **shown: Any) -> Question:
    """A person sees a result `with_sources`, as the model would. Those are recorded, so the digest needs none."""
    whole = {"text": shown.pop("with_sources")} if "with_sources" in shown else {}
    fields = {"id": question_id, "about": about, "agent": scope.agent.name, "rule": rule, "reason": reason, **shown}
    return cast(Question, fields | whole | {"digest": digest([about, rule, shown])})


async def approve(scope: Scope, asked: Question, hook: str, owner: Scope | None = None, settles: str = "") -> Answer:
    """`owner` is the scope whose rule asks; with none, only a person may answer.

    With `settles`, one approval stands for the rest of the owner's turn.
    """
    turn = scope.turn
    earlier = turn.recorded("governance_decision", asked["id"])
    if earlier and earlier.get("digest") == asked["digest"]:
        return {"decision": earlier["decision"], "reason": earlier["reason"]}
    grants = _grants(scope, asked, owner)
    # Under the lock, so that an answer of "always" also settles the calls that were waiting beside this one.
    async with turn.one_question_at_a_time:
        if turn.halt:
            raise turn.halt
        answer: Answer
        if owner and (mode := owner.agent.governance.hitl_mode) in _AUTOMATIC:
            answer, by = _AUTOMATIC[mode], "hitl_mode"
        elif owner and (not turn.session.always_approved.isdisjoint(grants) or settles in owner.settled):
            answer, by = {"decision": "approve"}, "earlier_approval"
        else:
            answer, by = await _ask_person(scope, asked), "person"
        extra = {"tool": asked["tool"]} if "tool" in asked else {}
        if owner and settles and answer["decision"] != "deny":
            owner.settled.add(settles)
            extra |= {"settles": settles, "settles_for": owner.path}
        scope.emit(
            "governance_decision",
            asked["id"],
            hook=hook,
            rule=asked["rule"],
            decision=answer["decision"],
            by=by,
            reason=answer.get("reason", ""),
            digest=asked["digest"],
            grant=grants[0],
            **extra,
        )
    return answer


def _grants(scope: Scope, asked: Question, owner: Scope | None) -> list[str]:
    """The keys under which "always" would cover this question: one rule, one agent, and one tool's implementation."""
    tool = asked.get("tool", "")
    sources: list[object] = []
    for each in scope.agent.tools:
        if not isinstance(each, PythonTool):
            sources.append([each.server.id, each.server.url, each.server.command, each.server.args])
        elif each.name == tool:
            sources = [each.code.file or each.code.module, each.code.attribute, each.params]
            break
    by_name = f"{asked['about']}/{asked['rule']}/{tool}"
    exact = f"{by_name}@{digest([scope.key, owner and owner.key, sources])[:16]}"
    # Older journals hold the name alone, which says enough only where there is one agent.
    return [exact, by_name] if len(scope.turn.program.plan.agents) == 1 else [exact]


async def _ask_person(scope: Scope, asked: Question) -> Answer:
    if scope.turn.log.pending.get(asked["id"]) != asked:
        scope.turn.publish({"event": "approval_request", **asked})
    with clock_stopped(scope):
        answer = await scope.execute("ask", asked["id"], asked)
    if answer.get("decision") not in decisions_for(asked):
        raise SetupError(f"The answer {answer!r} is not one of: {', '.join(decisions_for(asked))}.")
    return cast(Answer, answer)


def refusal(answer: Answer, what: str) -> str:
    reason = answer.get("reason")
    return f"{what} was not approved" + (f": {reason}" if reason else ".")

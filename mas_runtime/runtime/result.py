"""The result of a turn, as the Python API returns it."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mas_runtime.core.effects import Question
from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import Secrets
from mas_runtime.kernel.session import SessionState, TurnLog
from mas_runtime.spec.plan import AgentPlan, Plan

_ACCEPTED_BY_VERDICT = {"DONE": True, "ACCEPT": True, "CONTINUE": False, "STUCK": False, "REVISE": False}


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """A turn that ended or suspended. `str()` gives its answer."""

    session: str
    status: str
    """`ok`, or `suspended` while a person has yet to answer what is `pending`."""
    answer: str
    used_tools: list[str]
    citations: list[Json]
    """The `n`, `title` and `url` of each source."""
    usage: Json
    output: Any
    """With `output_schema`, the answer as a value."""
    pending: Sequence[Question]
    shared: Mapping[str, str]
    """A team's shared pool."""
    member_memory: Mapping[str, Mapping[str, list[Json]]]
    """For each member of a team, its `working` and `long_term` entries, oldest first."""
    message: Json | None = None
    """The answer as an assistant message, ready for `history=`. None if there is no answer."""
    reasoning: str = ""
    """The reasoning that the model showed during the turn, step by step."""
    satisfied: bool | None = None
    """Whether the pattern's last check of its own work passed. None if the pattern has no such check."""

    def __str__(self) -> str:
        return self.answer


def result_of(session: str, state: SessionState, plan: Plan, secrets: Secrets) -> Result:
    """The result of the session's latest turn, with secrets redacted."""
    turn = state.latest
    assert turn is not None
    fields: Json = {
        "answer": turn.answer,
        "message": copy.deepcopy(turn.messages()[-1]) if turn.status == "ok" and turn.answer else None,
        "reasoning": _reasoning(turn),
        "satisfied": _satisfied(turn) if turn.status == "ok" else None,
        "used_tools": list(turn.used_tools),
        "citations": sorted(map(dict, turn.citations.values()), key=lambda source: source["n"]),
        "output": _output(turn.answer) if turn.status == "ok" and _has_schema(plan, plan.agents[plan.entry]) else None,
        "pending": list(turn.pending.values()) if turn.status == "suspended" else [],
        "shared": {key: value for pool in state.pools.values() for key, value in pool.items()},
        "member_memory": {
            key.partition("/")[2]: {
                "working": entries[-limits.working_max_entries :],
                "long_term": entries[: -limits.working_max_entries],
            }
            for key, entries in state.member_memories.items()
            if key in plan.agents and (limits := plan.agents[key].member_memory)
        },
    }
    return Result(session=session, status=turn.status, usage=turn.spending.as_usage(), **secrets.redact(fields))


def _reasoning(turn: TurnLog) -> str:
    """Leaves out the reasoning of a reply that governance held, since the review covers only the message."""
    steps = []
    for event in turn.events:
        if event["event"] == "llm_call_end" and not event.get("held"):
            steps.append(event.get("reasoning"))
        elif event["event"] == "pattern_note":
            steps.append(event["details"].get("reasoning"))
    return "\n\n".join(dict.fromkeys(step.strip() for step in steps if isinstance(step, str) and step.strip()))


def _satisfied(turn: TurnLog) -> bool | None:
    """In a team, only the member that answered counts: a delegate's verdict is about its own subtask."""
    answering, verdicts = None, {}
    for event in turn.events:
        if event["event"] == "llm_call_end":
            answering = event.get("agent")
        elif event["event"] == "pattern_note" and event["dp_state"]["phase"] in ("evaluator", "critique"):
            verdicts[event.get("agent")] = str(event["details"].get("verdict"))
    return _ACCEPTED_BY_VERDICT.get(verdicts.get(answering, ""))


def _has_schema(plan: Plan, agent: AgentPlan) -> bool:
    members = [plan.agents[peer.key] for peer in agent.peers if agent.is_team]
    return agent.output_schema is not None or any(_has_schema(plan, member) for member in members)


def _output(answer: str) -> Any:
    try:
        return json.loads(answer)
    except ValueError:  # In a team, a member without a schema had the last word.
        return None

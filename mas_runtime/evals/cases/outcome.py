"""Holds one run of a case to what the case expects. A live run and a replay both end here."""

from __future__ import annotations

from mas_runtime.compiler.cases import Case
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.problems import Problem
from mas_runtime.evals.assertions import failures
from mas_runtime.evals.cases.stubs import Stubs
from mas_runtime.evals.observed import Observed

NOTES_FORMAT = 1


def errors_of(case: Case, seen: Observed, stubs: Stubs) -> list[Problem]:
    """Empty if the run passes. Otherwise the last error also shows what the agent did."""
    errors = list(stubs.missing(seen))
    if seen.turns == len(case.say):
        errors += failures(case.expect, seen)
    elif not errors:
        cause = f"turn {seen.turns} of {len(case.say)} ended {seen.status}, so the rest was not said"
        errors.append(Problem(case.place, cause))
    if errors:
        is_stuck = seen.status == "suspended" and case.expect.get("status") != "suspended"
        hint = "`approve: true` answers approvals, and a stub for ask_user answers questions." if is_stuck else ""
        remedy = " ".join(filter(None, [errors[-1].remedy, hint, "The agent:"]))
        errors[-1] = errors[-1]._replace(remedy="\n    ".join([remedy, *seen.as_lines()]))
    return errors


def notes_for(case: Case, judge_model: str, verdicts: Json) -> Json:
    """What a case's recording keeps beside the conversation: digests of what it was made with, and the verdicts."""
    inputs = case.inputs | {"judge_model": judge_model if case.expect["rubric"] else ""}
    digests = {name: digest(value)[:12] for name, value in inputs.items() if value not in (None, "", {})}
    return {"case": NOTES_FORMAT, "inputs": digests, "verdicts": verdicts}

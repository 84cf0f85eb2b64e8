"""Cuts a session short at one step, so that a copy can go on from there under today's manifests."""

from __future__ import annotations

import dataclasses
import os
from typing import cast

from mas_runtime.compiler.request import Request
from mas_runtime.compiler.stacks import stack_request
from mas_runtime.compiler.variables import variables_for
from mas_runtime.core.errors import SetupError
from mas_runtime.core.events import Event
from mas_runtime.kernel.doubt import FORKED, Fingerprint
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.spec.plan import Plan

_STEPS = ("llm_call_start", "tool_call_start")


def until_step(source: StoredSession, step: str) -> StoredSession:
    """The session as it was before the step, and before any question about it. Raises SetupError."""
    events = source.sealed
    steps = list(dict.fromkeys(event["id"] for event in events if event["event"] in _STEPS))
    if step not in steps:
        raise SetupError(
            f"the session '{source.name}' has no model or tool call '{step}'. "
            f"Its latest are: {', '.join(steps[-10:]) or 'none'}."
        )
    cut = next(at for at, event in enumerate(events) if event.get("id", "").partition("!")[0] == step)
    return dataclasses.replace(source, sealed=events[:cut])


def original_request(stored: StoredSession) -> Request:
    """The stack, or the manifest and flags, that the latest turn was started with."""
    plan = stored.plan()
    if plan.stack:
        return stack_request(plan.stack, plan.path(plan.listed_in))
    if plan.flags is None:
        raise SetupError(f"'{stored.name}' does not say which overlays it ran with. Give --manifest and its flags.")
    flags = dict(plan.flags)
    for name in ("overlays", "infra_refs"):
        flags[name] = [_reference(plan, each) for each in flags.get(name, ())]
    flags["flavour"] = _reference(plan, flags["flavour"]) if "flavour" in flags else None
    return Request(plan.path(plan.manifest), **flags)


def _reference(plan: Plan, stored: str) -> str:
    return str(plan.path(stored)) if os.path.isfile(plan.path(stored)) else stored


def under_plan(cut: StoredSession, source: StoredSession, plan: Plan) -> list[Event]:
    """The events of `cut`, with its last turn moved to `plan`. A write that `source` made later needs a person."""
    events = list(cut.sealed)
    at, start = next((at, each) for at, each in reversed(list(enumerate(events))) if each["event"] == "turn_start")
    _check_same_steps(cut, events[at:], plan)
    secrets, seal = variables_for(plan).secrets, source.header["seal"]
    made = [
        str(Fingerprint.of(event, query=secrets.restore(start["query"], seal))._replace(cause=FORKED))
        for event in secrets.restore(source.sealed[len(events) :], seal)
        if event["event"] == "tool_call_start" and event.get("effect") == "write"
    ]
    start = start | {
        "plan": secrets.redact(plan.as_json, seal),
        "plan_digest": plan.digest,
        "forked_writes": [*start.get("forked_writes", ()), *made],
    }
    if not plan.keeps_marks:  # What the rest of the turn reads will have no marks.
        start.pop("keeps_marks", None)
    # The copy's turn has not run on Temporal, and must not look for a workflow there.
    copied = [cast(Event, {key: each for key, each in event.items() if key != "relayed"}) for event in events[at + 1 :]]
    return [*events[:at], start, *copied]


def _check_same_steps(cut: StoredSession, turn: list[Event], plan: Plan) -> None:
    """Recorded results go by the position of their step, which another pattern would give to another call."""
    before, active = cut.plan(), {event["agent"] for event in turn if event["event"] in _STEPS}
    for key, agent in before.agents.items():
        if active and (agent.name in active or agent.is_team):
            now = plan.agents.get(key)
            if now is None or (now.pattern.name, now.pattern.params) != (agent.pattern.name, agent.pattern.params):
                first = next(event["id"] for event in turn if event["event"] in _STEPS)
                cause = f"'{agent.name}' is gone" if now is None else f"the pattern of '{agent.name}' has changed"
                raise SetupError(f"{cause}, so the turn's earlier steps no longer fit. Fork at its first, {first}.")

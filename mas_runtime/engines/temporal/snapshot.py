"""What a workflow needs to know of its session: the turn so far, and only those earlier turns that a model may see."""

from __future__ import annotations

import dataclasses

from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, Message
from mas_runtime.kernel.context_window import recent_history
from mas_runtime.kernel.session import SessionState, TurnLog
from mas_runtime.spec.plan import Plan, Window

_STAYS_HERE = ("plan", "folder", "history", "v", "session", "trace_id", "seq", "relayed")


def hand_over(state: SessionState, plan: Plan) -> Json:
    assert state.latest is not None
    windows = [agent.window for agent in plan.agents.values() if not agent.is_team]
    first = min((_first_needed(state, window) for window in windows), default=len(state.turns))
    # The mock cache keys on every question of the session.
    unseen = [turn[:1] if is_mocked(plan) else [] for turn in state.turns[:first]]
    fields = {each.name: getattr(state, each.name) for each in dataclasses.fields(state)}
    return {name: sorted(value) if isinstance(value, set) else value for name, value in fields.items()} | {
        "turns": [*unseen, *state.turns[first:]],
        "latest": [_bare(event) for event in (state.latest.start, *state.latest.events)],
    }


def take_over(data: Json) -> SessionState:
    state = SessionState()
    for name, value in data.items():
        setattr(state, name, set(value) if isinstance(getattr(state, name), set) else value)
    start, *events = data["latest"]
    state.latest = TurnLog(start)
    for event in events:
        state.latest.observe(event)
    return state


def is_mocked(plan: Plan) -> bool:
    return any(agent.endpoint.client == "mock" for agent in plan.agents.values())


def _first_needed(state: SessionState, window: Window) -> int:
    if window.summary_threshold:
        return state.folded
    first, left = len(state.turns), len(recent_history(state.turns, window))
    while left > 0:
        first -= 1
        left -= len(state.turns[first])
    return first


def _bare(event: Event) -> Event:
    return {key: value for key, value in event.items() if key not in _STAYS_HERE}


def questions_only(state: SessionState) -> list[list[Message]]:
    """For `state_with_questions`."""
    assert state.latest is not None
    return [*(turn[:1] for turn in state.turns), [{"role": "user", "content": state.latest.start["query"]}]]


def state_with_questions(questions: list[list[Message]]) -> SessionState:
    """As much of a session as the mock cache reads."""
    return SessionState(turns=questions[:-1], latest=TurnLog({"query": questions[-1][0]["content"]}))

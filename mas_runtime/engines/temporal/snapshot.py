"""A snapshot of a session as a workflow's input: the turn so far, and the earlier turns that a model may see."""

from __future__ import annotations

import dataclasses

from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.engines.engine import state_field
from mas_runtime.kernel.layouts import layout_of
from mas_runtime.kernel.session import SessionState, TurnLog
from mas_runtime.spec.plan import Plan, Window

_OMITTED_FIELDS = ("plan", "folder", "history", "v", "session", "trace_id", "seq", "relayed", "request")


def to_snapshot(state: SessionState, plan: Plan) -> Json:
    assert state.latest is not None
    windows = [agent.window for agent in plan.agents.values() if not agent.is_team]
    first = min((_first_needed(state, window) for window in windows), default=len(state.turns))
    # The mock cache keys on every question of the session.
    unseen = [turn[:1] if plan.is_mocked else [] for turn in state.turns[:first]]
    fields = {each.name: getattr(state, each.name) for each in dataclasses.fields(state) if each.compare}
    texts = {
        "turns": [*unseen, *state.turns[first:]],
        "latest": [_trimmed(event) for event in (state.latest.start, *state.latest.events)],
    }
    fields |= texts | {"labels": state.requests.labels_in(list(texts.values()))}
    return {name: sorted(value) if isinstance(value, set) else value for name, value in fields.items()}


def from_snapshot(data: Json) -> SessionState:
    state, data = SessionState(), dict(data)
    state.requests.learn([data["turns"], data["latest"]], data.pop("labels", []))
    for key, value in data.items():
        name = state_field(key)
        setattr(state, name, set(value) if isinstance(getattr(state, name), set) else value)
    start, *events = data["latest"]
    state.latest = TurnLog(start)
    for event in events:
        state.latest.observe(event)
    return state


def _first_needed(state: SessionState, window: Window) -> int:
    """The index of the oldest turn that an agent with this context window can still see."""
    assert state.latest is not None
    return (
        state.folded if window.summary_threshold else layout_of(state.latest.start).first_turn_seen(state.turns, window)
    )


def _trimmed(event: Event) -> Json:
    return {key: value for key, value in event.items() if key not in _OMITTED_FIELDS}

"""Finds the event of a journal that is well-formed JSON and still cannot be used."""

from __future__ import annotations

from mas_runtime.core.events import Event
from mas_runtime.core.nesting import MAX_JSON_DEPTH, nests_too_deep
from mas_runtime.kernel.session import SessionState

_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
_IN_EVERY_EVENT = {"seq": int, "timestamp": str, "agent": str}


def first_unusable(events: list[Event], lines: list[bytes]) -> int | None:
    """Its position; or that of its turn's start, where the fault shows only in the turn as a whole.

    A trial run judges them, so that no second description of the events can fall out of step with the first.
    """
    state, turn_at, deepest = SessionState(), 0, 3 * MAX_JSON_DEPTH
    for at, (event, line) in enumerate(zip(events, lines, strict=False)):
        if event["event"] == "turn_start":
            if not _reads_back(state):
                return turn_at
            turn_at, state = at, SessionState()
        if not all(isinstance(event.get(name), kind) for name, kind in _IN_EVERY_EVENT.items()):
            return at
        if line.count(b"[") + line.count(b"{") > deepest and nests_too_deep(event, deepest):
            return at
        try:
            state.observe(event)
        except _MISSHAPEN:
            return at
    return None if _reads_back(state) else turn_at


def _reads_back(state: SessionState) -> bool:
    try:
        return state.latest is None or (bool(state.latest.messages()) and isinstance(state.turn_count, int))
    except _MISSHAPEN:
        return False

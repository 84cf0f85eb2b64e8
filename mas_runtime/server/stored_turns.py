"""How a turn stands according to the session store, which is all that another process can know of it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import cast

from mas_runtime.core import errors
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.kernel.session import SessionState, TurnLog
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.server.errors import ApiError, api_error_for
from mas_runtime.server.outcomes import TurnOutcome, outcome_of
from mas_runtime.sessions.store import SessionStore
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.spec.plan import Plan

_RECORDED_ERRORS = (errors.ContextOverflowError, errors.StoreUnavailableError, errors.SetupError)


def read_state(store: SessionStore, name: str) -> tuple[StoredSession | None, SessionState]:
    """A session and its state. A turn that no process is running has the status `interrupted`. This blocks."""
    while stored := store.read(name):
        state = stored.state()
        if state.latest is None or state.latest.status != "running" or store.is_held(name):
            return stored, state
        since = store.read(name, stored.sealed[-1]["seq"])
        if since and not since.sealed:  # Otherwise it ended between the read and the look at its lease.
            state.latest.status = "interrupted"
            return stored, state
    return None, SessionState()


@dataclass(frozen=True)
class StoredTurn:
    """One turn of a stored session, with the session as it was at that turn's end."""

    stored: StoredSession
    state: SessionState
    log: TurnLog
    is_latest: bool

    @classmethod
    def holding(cls, seq: int, stored: StoredSession, state: SessionState) -> StoredTurn:
        """The turn that has the event `seq`. `state` is that of the whole session."""
        later = (at for at, event in enumerate(stored.sealed) if event["seq"] > seq and _closes_a_turn(event))
        if (cut := next(later, None)) is not None:
            stored = dataclasses.replace(stored, sealed=stored.sealed[:cut])
            state = stored.state()
        assert state.latest is not None
        if cut is not None and state.latest.status in ("running", "suspended"):
            state.latest.status = "interrupted"
        return cls(stored, state, state.latest, cut is None)

    @classmethod
    def of_run(cls, run_id: str, stored: StoredSession, state: SessionState) -> StoredTurn | None:
        """The turn that a server's run started or resumed, or None if it never got that far."""
        seq = next((event["seq"] for event in stored.sealed if origin_of(event).get("run") == run_id), None)
        return None if seq is None else cls.holding(seq, stored, state)

    def outcome(self, base: Runtime) -> TurnOutcome:
        """Raises the ApiError that the turn ended with, if any."""
        if error := error_of(self.log):
            error.session = self.stored.name
            raise error
        return outcome_of(plan_of(self.stored, base), base.secrets, self.stored.name, self.state)


def plan_of(stored: StoredSession, base: Runtime) -> Plan:
    """The Plan that the session's latest turn began with."""
    return base.plan if stored.plan_digest == base.plan.digest else stored.plan()


def interrupted() -> ApiError:
    return ApiError(503, "interrupted", "the turn was interrupted.", headers={"x-should-retry": "false"})


def origin_of(event: Event) -> Json:
    """The id of the `run` that a start or a resume came from, and whether that was in the `background`."""
    return cast(Json, event).get("origin") or {}


def last_seq(turn: TurnLog) -> int:
    return (turn.events[-1] if turn.events else turn.start)["seq"]


def error_of(turn: TurnLog) -> ApiError | None:
    """The error that a client who waited for the turn would have got."""
    if turn.status == "interrupted":
        return interrupted()
    if (end := turn.end) is None or "error" not in end:
        return None
    kind = next((each for each in _RECORDED_ERRORS if each.__name__ == end["error_type"]), errors.RunError)
    return api_error_for((errors.StoppedError if turn.status == "stopped" else kind)(end["error"]))


def was_cut_off(turn: TurnLog) -> bool:
    """Whether the turn is unfinished only because its process ended or lost its store."""
    lost_store = turn.end and turn.end.get("error_type") == errors.StoreUnavailableError.__name__
    return bool(lost_store) or (turn.status in ("running", "interrupted") and not turn.was_cancelled)


def _closes_a_turn(event: Event) -> bool:
    return event["event"] in ("turn_start", "session_reset")

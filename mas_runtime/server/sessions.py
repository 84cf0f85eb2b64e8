"""Reads stored sessions for a client, and hides those of other agents and other users."""

from __future__ import annotations

from dataclasses import dataclass

from mas_runtime import SetupError
from mas_runtime.core.messages import Json, text_of
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.threads import in_thread
from mas_runtime.kernel.session import SessionState, TurnLog
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.server.access import Caller
from mas_runtime.server.errors import ApiError, invalid
from mas_runtime.server.outcomes import TurnOutcome, outcome_of
from mas_runtime.sessions.store import session_key
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.spec.plan import Plan


@dataclass(frozen=True)
class SessionView:
    """A stored session that the caller may see, with its state and its latest turn."""

    name: str
    stored: StoredSession
    state: SessionState
    turn: TurnLog
    plan: Plan
    """The Plan that the latest turn began with."""
    secrets: Secrets

    def outcome(self) -> TurnOutcome:
        return outcome_of(self.plan, self.secrets, self.name, self.state)

    @property
    def has_waited_once(self) -> bool:
        """Whether the latest turn was suspended exactly once, so that a client can have seen no other question."""
        return sum(event["event"] == "turn_end" and event["status"] == "suspended" for event in self.turn.events) == 1

    def messages(self) -> list[Json]:
        """The user's and the assistant's messages, without tool calls and results."""
        turns = [*self.state.turns, self.turn.messages()]
        visible = [each for turn in turns for each in turn if each["role"] != "tool" and not each.get("tool_calls")]
        return [{"role": each["role"], "content": text_of(each)} for each in visible]


def belongs_to(turn: TurnLog, runtime: Runtime, user: str | None, caller: Caller | None = None) -> bool:
    """Whether a turn is the served agent's and this user's. All agents of a workspace share one session store."""
    ours = turn.start["agent"] == runtime.plan.agents[runtime.plan.entry].name
    return bool(ours and (turn.start.get("user") == user or (caller and caller.is_approver)))


def no_such_session(name: str) -> ApiError:
    return ApiError(404, "no_such_session", f"there is no session {name!r} for this user.")


async def read_session(base: Runtime, name: str, user: str | None, caller: Caller) -> SessionView:
    """Reads a session on a thread. Raises ApiError, the same one for another user's session as for a missing one."""
    try:
        session_key(name)
    except SetupError as error:
        raise invalid(error) from None

    def read() -> SessionView:
        stored = base.store.read(name)
        if stored is None:
            raise no_such_session(name)
        state = stored.state()
        if state.latest is None or not belongs_to(state.latest, base, user, caller):
            raise no_such_session(name)
        plan = base.plan if stored.plan_digest == base.plan.digest else stored.plan()
        return SessionView(name, stored, state, state.latest, plan, base.secrets)

    return await in_thread(read)

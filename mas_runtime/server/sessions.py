"""Stored sessions, as far as they are this agent's and this caller's."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from mas_runtime import SetupError
from mas_runtime.core.messages import Json, text_of
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.threads import in_thread
from mas_runtime.kernel.session import SessionState, TurnLog
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.server.access import Caller
from mas_runtime.server.errors import ApiError, invalid
from mas_runtime.server.outcomes import TurnOutcome, outcome_of
from mas_runtime.sessions.paths import file_name
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.spec.plan import Plan


@dataclass(frozen=True)
class SessionView:
    name: str
    stored: StoredSession
    state: SessionState
    turn: TurnLog
    plan: Plan
    """The one that its latest turn began with."""
    secrets: Secrets

    def outcome(self) -> TurnOutcome:
        return outcome_of(self.plan, self.secrets, self.name, self.state)

    @property
    def has_waited_once(self) -> bool:
        """Whether the latest turn was suspended exactly once, so that a client can have seen no other question."""
        return sum(event["event"] == "turn_end" and event["status"] == "suspended" for event in self.turn.events) == 1

    def messages(self) -> list[Json]:
        """What the user said and was told, with no tool call between."""
        turns = [*self.state.turns, self.turn.messages()]
        visible = [each for turn in turns for each in turn if each["role"] != "tool" and not each.get("tool_calls")]
        return [{"role": each["role"], "content": text_of(each)} for each in visible]


def path_of(runtime: Runtime, name: str) -> Path:
    try:
        return runtime.sessions_folder / file_name(name)
    except SetupError as error:
        raise invalid(error) from None


def belongs_to(turn: TurnLog, runtime: Runtime, user: str | None, caller: Caller | None = None) -> bool:
    """Every agent of a workspace keeps its sessions in one folder."""
    ours = turn.start["agent"] == runtime.plan.agents[runtime.plan.entry].name
    return bool(ours and (turn.start.get("user") == user or (caller and caller.is_approver)))


def no_such_session(name: str) -> ApiError:
    return ApiError(404, "no_such_session", f"there is no session {name!r} for this user.")


async def read_session(base: Runtime, name: str, user: str | None, caller: Caller) -> SessionView:
    """Somebody else's is refused like one that does not exist."""
    path = path_of(base, name)

    def read() -> SessionView:
        try:
            stored = StoredSession.read(path)
        except FileNotFoundError:
            raise no_such_session(name) from None
        state = stored.state()
        if state.latest is None or not belongs_to(state.latest, base, user, caller):
            raise no_such_session(name)
        plan = base.plan if stored.plan_digest == base.plan.digest else stored.plan()
        return SessionView(name, stored, state, state.latest, plan, base.secrets)

    return await in_thread(read)

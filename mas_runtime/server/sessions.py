"""Reads stored sessions for a client, and hides those of other agents and other users."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from mas_runtime import SetupError
from mas_runtime.core.messages import Json, digest, text_of
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.threads import in_thread
from mas_runtime.kernel.session import SessionState, TurnLog
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.server.access import Caller
from mas_runtime.server.errors import ApiError, invalid
from mas_runtime.server.outcomes import TurnOutcome, outcome_of
from mas_runtime.server.stored_turns import plan_of, read_state
from mas_runtime.sessions.store import is_generated_name, session_key
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.sessions.summary import SessionFilter, SessionPage
from mas_runtime.spec.plan import Plan

_USER_SUFFIX = re.compile(r"~[0-9a-f]{16}$")


@dataclass(frozen=True)
class SessionView:
    """A stored session that the caller may see, with its state and its latest turn."""

    name: str
    """The name in the store. See `stored_name`."""
    stored: StoredSession
    state: SessionState
    turn: TurnLog
    plan: Plan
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
    if turn.start["agent"] != _agent_name(runtime):
        return False
    if caller and (caller.is_approver or caller.reviewing == turn.start["session"]):
        return True
    return turn.start.get("user") == (caller.acting_as(user) if caller else user)


def no_such_session(name: str) -> ApiError:
    return ApiError(404, "no_such_session", f"there is no session {name!r} for this user.")


async def stored_name(base: Runtime, name: str | None, caller: Caller) -> str | None:
    """The name under which the caller's session `name` is stored, or would be. Raises ApiError for an invalid one.

    A signed-in user's names get a suffix that stands for the user, so that everyone can have a `main`. Generated names
    need none, and a session that the user began without a token keeps its name.
    """
    if name is None:
        return None
    _check_name(name)
    if caller.user is None or name == caller.reviewing or is_generated_name(name):
        return name
    suffix = f"~{digest(caller.user)[:16]}"
    own = name.removesuffix(suffix) + suffix

    def began_without_a_token() -> bool:
        stored = base.store.read(name)
        return stored is not None and (stored.agent, stored.user) == (_agent_name(base), caller.user)

    return name if own == name or await in_thread(began_without_a_token) else _check_name(own)


def shown_name(stored: str, caller: Caller) -> str:
    """A stored name as its user gave it. Routes accept both forms."""
    return _USER_SUFFIX.sub("", stored) if caller.user else stored


async def read_session(base: Runtime, name: str, user: str | None, caller: Caller) -> SessionView:
    """Reads a session on a thread. Raises ApiError, the same one for another user's session as for a missing one."""
    user, key = caller.acting_as(user), await stored_name(base, name, caller) or name

    def read() -> SessionView:
        stored, state = read_state(base.store, key)
        if stored is None or state.latest is None or not belongs_to(state.latest, base, user, caller):
            raise no_such_session(name)
        return SessionView(key, stored, state, state.latest, plan_of(stored, base), base.secrets)

    return await in_thread(read)


async def list_sessions(base: Runtime, where: SessionFilter, cursor: str | None = None, limit: int = 1) -> SessionPage:
    """A page of the served agent's sessions. It checks no rights."""
    try:
        return await in_thread(lambda: base.store.page(where | {"agent": _agent_name(base)}, cursor, limit))
    except SetupError as error:
        if cursor and type(error) is SetupError:  # Its subclasses are failures of the store.
            raise invalid(error) from None
        raise


async def find_approval(base: Runtime, approval: str, user: str | None, caller: Caller) -> tuple[str, Caller] | None:
    """The stored name of the session that waits under this id, and the caller with the right to answer it, if any.

    A session's own user gains no right here, and so can answer only a tool's questions.
    """
    user = caller.acting_as(user)
    if not approval.isalnum():
        return None
    for each in (await list_sessions(base, {"approval_id": approval})).sessions:
        if each.user == user or caller.is_approver:
            return each.name, caller
        if caller.has_approver_claim or (caller.may_approve and user is None):
            return each.name, replace(caller, may_approve=True, reviewing=each.name)
    return None


def _agent_name(runtime: Runtime) -> str:
    return runtime.plan.agents[runtime.plan.entry].name


def _check_name(name: str) -> str:
    try:
        session_key(name)
    except SetupError as error:
        raise invalid(error) from None
    return name

"""Checks what a program writes to a team's shared pool and to its members' memories before a turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import suggest
from mas_runtime.spec.plan import Plan

SharedValues = Mapping[str, str]
MemberEntries = Mapping[str, Sequence[str | Mapping[str, str]]]


def checked_pools(plan: Plan, shared: SharedValues) -> dict[str, dict[str, str]]:
    """The values for each team that has a pool, inner teams included."""
    teams = sorted({agent.pool for agent in plan.agents.values() if agent.pool})
    if not teams:
        raise SetupError("shared= needs a team with a shared pool. Set spec.shared_memory: true in its manifest.")
    if not isinstance(shared, Mapping) or not all(isinstance(text, str) for pair in shared.items() for text in pair):
        raise SetupError("shared= must be a dict whose keys and values are text. Use json.dumps for other values.")
    return {team: dict(shared) for team in teams}


def checked_member_memories(plan: Plan, given: MemberEntries) -> dict[str, list[Json]]:
    """Each member's entries by its key in the Plan, without the oldest if there are more than it may keep."""
    members = {
        key.partition("/")[2]: (key, limits.working_max_entries + limits.long_term_max_entries)
        for key, agent in plan.agents.items()
        if (limits := agent.member_memory) and not agent.is_team
    }
    if not members:
        raise SetupError("member_memory= needs a team whose members remember. Set spec.member_memory in its manifest.")
    if not isinstance(given, Mapping) or not all(isinstance(each, list | tuple) for each in given.values()):
        raise SetupError("member_memory= must be a dict with a list of entries for each member.")
    memories = {}
    for member, entries in given.items():
        if member not in members:
            raise SetupError(f"member_memory=: no member '{member}' has a memory. {suggest(str(member), members)}")
        key, limit = members[member]
        memories[key] = [_entry(member, each) for each in entries][-limit:]
    return memories


def _entry(member: str, given: object) -> Json:
    match given:
        case str():
            return {"kind": "note", "text": given}
        case {"kind": str(kind), "text": str(text)}:
            return {"kind": kind, "text": text}
    raise SetupError(f"member_memory=: each entry for '{member}' must be text, or a dict with `kind` and `text`.")

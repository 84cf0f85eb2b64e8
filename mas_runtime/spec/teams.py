"""The parts of a Plan that tie agents into a team."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Peer:
    """A team member that an agent can delegate or hand off to."""

    id: str
    key: str
    description: str
    tool: str = ""
    """The name of the tool that delegates to this member. Empty if only the team's pattern calls it."""
    takes_over: bool = False
    """True for a hand-off, where the peer's answer ends the turn."""


@dataclass(frozen=True, slots=True)
class Remote:
    """A member that runs elsewhere, and is reached over A2A."""

    url: str
    api_key_env: str = ""
    timeout: float = 300.0
    trusted: bool = False
    outbound: bool = True


@dataclass(frozen=True, slots=True)
class MemberMemory:
    """How much a member remembers of its earlier tasks in a session."""

    working_max_entries: int = 10
    long_term_max_entries: int = 50
    context_limit: int = 5

"""The parts of a Plan that limit what an agent may do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict, get_args

from mas_runtime.core.tools import any_name_matches

Hook = Literal[
    "tool_input", "tool_output", "llm_output", "delegation_output", "tool_failure_streak", "budget_threshold"
]
Action = Literal["log", "hitl", "skip", "block", "blacklist", "terminate"]
ApprovalMode = Literal["interactive", "auto-approve", "auto-deny"]
APPROVAL_MODES: tuple[ApprovalMode, ...] = ("auto-deny", "interactive", "auto-approve")
"""From the strictest to the laxest."""


def strictness(action: Action) -> int:
    """Ranks an action. Of the policies that match a call, the one with the highest rank decides."""
    return get_args(Action).index(action)


@dataclass(frozen=True, slots=True)
class Policy:
    """A governance rule: at `hook`, for the matching tools and if `condition` holds, take `action`."""

    name: str
    hook: Hook
    action: Action
    tools: tuple[str, ...] = ("*",)
    condition: str = ""
    threshold: int = 3
    message: str = ""


@dataclass(frozen=True, slots=True)
class Governance:
    """An agent's approval settings and policies."""

    hitl_on_tool: tuple[str, ...] = ()
    hitl_on_tool_result: tuple[str, ...] = ()
    hitl_once_per_turn: bool = False
    hitl_mode: ApprovalMode = "interactive"
    policies: tuple[Policy, ...] = ()
    on_untrusted: Literal["hitl", "block"] | None = None
    guard_required: bool = False
    """`require.guard_untrusted` applies, so a person is asked where `on_untrusted` would not stop a call."""

    @property
    def guards_untrusted(self) -> bool:
        """Whether `on_untrusted` keeps a call from running with nobody asked."""
        return self.on_untrusted == "block" or (self.on_untrusted == "hitl" and self.hitl_mode != "auto-approve")


def needs_approval(governance: Governance, names: Sequence[str]) -> bool:
    """Whether every call of the tool with these names needs a person's approval, or is refused outright."""
    automatic = governance.hitl_mode == "auto-approve"
    if not automatic and not governance.hitl_once_per_turn and any_name_matches(names, governance.hitl_on_tool):
        return True
    let_through = ("log", "hitl") if automatic else ("log",)
    always = (each for each in governance.policies if each.hook == "tool_input" and not each.condition)
    return any(policy.action not in let_through and any_name_matches(names, policy.tools) for policy in always)


class Required(TypedDict):
    """What the current `require` blocks demand of one agent of a resumed turn, whose Plan may predate them."""

    forbid_tools: list[str]
    approval_for: list[str]
    max_cost_usd: float | None
    guard_untrusted: NotRequired[bool]


@dataclass(frozen=True, slots=True)
class UserBudget:
    """What one user may spend through an agent in a calendar day or month, over all of their sessions."""

    max_cost_usd: float
    per: Literal["day", "month"] = "month"


@dataclass(frozen=True, slots=True)
class Budget:
    """The limits on one turn, and `per_user`, which spans turns. None means no limit."""

    max_llm_calls: int | None = None
    max_tool_calls: int | None = None
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    max_seconds: float | None = None
    per_user: UserBudget | None = None

    @property
    def limits_cost(self) -> bool:
        return self.max_cost_usd is not None or self.per_user is not None


@dataclass(frozen=True, slots=True)
class Controls:
    """The rate limit and circuit breaker. Unlike a budget, they span every turn that one process runs."""

    requests_per_minute: float | None = None
    failure_threshold: int | None = None
    reset_timeout_s: float = 30.0

"""The parts of a Plan that limit what an agent may do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

Hook = Literal[
    "tool_input", "tool_output", "llm_output", "delegation_output", "tool_failure_streak", "budget_threshold"
]
Action = Literal["log", "hitl", "skip", "block", "blacklist", "terminate"]
ApprovalMode = Literal["interactive", "auto-approve", "auto-deny"]


def strictness(action: Action) -> int:
    return get_args(Action).index(action)


@dataclass(frozen=True, slots=True)
class Policy:
    name: str
    hook: Hook
    action: Action
    tools: tuple[str, ...] = ("*",)
    condition: str = ""
    threshold: int = 3
    message: str = ""


@dataclass(frozen=True, slots=True)
class Governance:
    hitl_on_tool: tuple[str, ...] = ()
    hitl_on_tool_result: tuple[str, ...] = ()
    hitl_once_per_turn: bool = False
    hitl_mode: ApprovalMode = "interactive"
    policies: tuple[Policy, ...] = ()


@dataclass(frozen=True, slots=True)
class Budget:
    max_llm_calls: int | None = None
    max_tool_calls: int | None = None
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    max_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Controls:
    """Unlike a budget, these span every turn that one process runs."""

    requests_per_minute: float | None = None
    failure_threshold: int | None = None
    reset_timeout_s: float = 30.0

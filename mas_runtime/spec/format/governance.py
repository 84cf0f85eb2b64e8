"""Approval, policies and budgets."""

from __future__ import annotations

from typing import Any, Literal

from mas_runtime.spec.format.base import REMOVE_IT, Block, Count, CountOrZero, NotNegative, Positive, Text, ignored
from mas_runtime.spec.rules import Hook


class Trigger(Block):
    on: Hook
    """When the policy is consulted."""
    tool: Text | list[Text] | None = None
    """Its tools, as names, globs or `effect:write`; for `delegation_output`, the members. By default, all."""
    condition: str | None = None
    """`dotted.path OP literal`, such as `arguments.eur > 50`. Empty means always. If it cannot be judged, it holds."""
    threshold: Count = 3
    """For `tool_failure_streak`: the number of failures in a row."""
    evaluation: Literal["deterministic"] = "deterministic"
    """Conditions are never judged by a model."""
    reset_on: Literal["success"] = "success"
    """What ends a streak of failures."""


class PolicyParams(Block):
    message: str | None = None
    """What the model or the person is told. For `skip`, it stands in for the result."""
    reason: str | None = None
    """Another name for `message`."""
    auto_approve: Any = ignored("Set governance.hitl_mode instead.")
    timeout_s: Any = ignored("An approval waits until somebody answers.")


class PolicyBlock(Block):
    name: Text
    """Names the policy in events and errors. An overlay changes a policy by this name."""
    trigger: Trigger
    """When it applies."""
    action: Literal["block", "terminate", "hitl", "skip", "log", "blacklist", "modify", "retry"]
    """`block` tells the model, `terminate` ends the turn, `hitl` asks a person, `skip` gives `message` as the result,
    `log` records an event, and `blacklist` bars the tool for the turn. `modify` and `retry` act as `block`."""
    enabled: bool = True
    """Lets an overlay switch the policy off."""
    description: str | None = None
    """A note for readers."""
    params: PolicyParams | None = None
    """The action's settings."""
    recovery: Any = ignored("The model is told of a block, and decides what to do next.")


class GovernanceBlock(Block):
    hitl_on_tool: bool | list[Text] = False
    """Ask a person before a tool runs: any tool, or those that match these names, globs or `effect:write`."""
    hitl_on_tool_result: bool | list[Text] = False
    """Ask a person before the model sees a tool's result."""
    hitl_once_per_turn: bool = False
    """One approval stands for the rest of the turn."""
    hitl_mode: Literal["interactive", "auto-approve", "auto-deny", False] = "interactive"
    """Who answers. With `interactive` and nobody to ask, the run suspends. `false` is `auto-approve`."""
    on_untrusted: Literal["hitl", "block", "off", False] = "off"
    """Once untrusted text was read, ask a person about, or block, each call that is not a `read` or is outbound."""
    policies: list[PolicyBlock] | None = None
    """Rules, of which the strictest that matches decides, whatever their order."""
    gov_policy_profile: Any = ignored("Write the rules under policies.")
    gov_ingress_profile: Any = ignored("Write the rules under policies.")
    gov_block_destructive: Any = ignored("Block tools by name with a policy.")
    gov_trigger_destructive: Any = ignored("List the tools under hitl_on_tool.")
    max_cot_pass: Any = ignored(REMOVE_IT)
    max_gov_retries: Any = ignored(REMOVE_IT)


class UserBudget(Block):
    max_cost_usd: NotNegative
    """US dollars. Every model needs a known price. The call that crosses the limit is the last."""
    per: Literal["day", "month"] = "month"
    """The calendar period, in UTC, after which the count starts again."""


class BudgetBlock(Block):
    max_llm_calls: CountOrZero | None = None
    """Model calls."""
    max_tool_calls: CountOrZero | None = None
    """Tool calls, delegations among them."""
    max_tokens: CountOrZero | None = None
    """Input and output tokens. The call that crosses the limit is the last."""
    max_cost_usd: NotNegative | None = None
    """US dollars. Every model needs a known price. The call that crosses the limit is the last."""
    max_seconds: Positive | None = None
    """Wall time, less the time that people take to approve."""
    per_user: UserBudget | None = None
    """What one user may spend over all sessions. Turns without a user count as one user."""


class CircuitBreaker(Block):
    failure_threshold: Count = 5
    """After this many failures in a row, a tool or model is not called for a while."""
    reset_timeout_s: Positive = 30
    """The seconds until one trial call is let through."""


class RateLimiter(Block):
    requests_per_minute: Positive
    """Model calls in any 60 seconds. Further calls wait."""


class ControlBlock(Block):
    budget: BudgetBlock | None = None
    """The same as `spec.budget`. Where both set a limit, the lower holds."""
    circuit_breaker: CircuitBreaker | None = None
    """Stops calling what keeps failing, across the turns of one process."""
    rate_limiter: RateLimiter | None = None
    """Paces model calls, across the turns of one process."""
    retry: Any = ignored("Set spec.proxy.max_retries in infra.")

"""Marks untrusted text where it comes in, and finds the rule that guards a call made after it.

Each branch of a pattern has its own mark, in its `Context`. It grows only with what that branch reads, so a decision
never depends on which branch was faster. `policy.py` asks or blocks, and `session.py` keeps marks between turns.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from mas_runtime.core.events import Event
from mas_runtime.core.marks import MARK_ARGUMENT, Mark, merged
from mas_runtime.core.messages import Json
from mas_runtime.kernel.session import attachments_mark, unchecked_mark
from mas_runtime.kernel.toolset import Call
from mas_runtime.kernel.turn import Scope, Turn
from mas_runtime.spec.rules import APPROVAL_MODES
from mas_runtime.spec.trust import Trust, needs_guard, trust_of


class Guard(NamedTuple):
    """The rule that applies to a call made after untrusted text was read."""

    rule: str
    blocks: bool
    owner: Scope | None
    """The scope whose setting it is. None for `require`, which only a person can answer."""

    @property
    def asks_a_person(self) -> bool:
        return not self.blocks and (self.owner is None or self.owner.agent.governance.hitl_mode == "interactive")


def guard_for(scope: Scope, call: Call) -> Guard | None:
    """The strictest guard among those of the agent and of the agents that delegated to it, if the call needs one."""
    if (
        not call.untrusted
        or call.spec is None
        or not needs_guard(scope.agent, _trust(scope, call), call.spec["effect"])
    ):
        return None
    owners = [each for each in scope.chain if each.agent.governance.on_untrusted]
    owner = min(owners, key=_laxity, default=None)
    if not (owner and owner.agent.governance.guards_untrusted) and any(map(_is_required, scope.chain)):
        return Guard("require.guard_untrusted", blocks=False, owner=None)
    return Guard("on_untrusted", owner.agent.governance.on_untrusted == "block", owner) if owner else None


def reason_for(call: Call) -> str:
    """Why the call is guarded, in words for a person or the model."""
    risk = "can change something" if call.spec and call.spec["effect"] != "read" else "sends its arguments out"
    return f"{call.name} {risk}, and this call came after untrusted text: {'; '.join(call.untrusted)}."


def mark_at_start(turn: Turn) -> Mark:
    """The mark of the user's query. If `require` came in during the turn, also that of all it had read by then."""
    start = turn.log.start
    if not turn.keeps_marks:
        return ()
    if start.get("keeps_marks"):
        return attachments_mark(start)
    return unchecked_mark(start, itertools.takewhile(lambda event: not _brings_the_rule(event), turn.earlier_events))


def _brings_the_rule(event: Event) -> bool:
    required = event.get("require", {}) if event["event"] == "turn_resume" else {}
    return any(each.get("guard_untrusted") for each in required.values())


def mark_of_result(scope: Scope, effect_id: str, call: Call, passed_on: Mark) -> list[str]:
    """The mark of what a tool gave, or of its error. `passed_on` is what the result itself says of its text."""
    if long_result := scope.result_read_by(call):
        return long_result.get("untrusted", scope.turn.session.unchecked)
    own = [] if _trust(scope, call).trusted else [f"the {_result_name(scope, call)} ({effect_id})"]
    return merged(passed_on, own)


def for_memory(scope: Scope, call: Call) -> Json:
    """What to change in a tool's request, so that a memory is stored with its mark."""
    stores = call.untrusted and call.name == "memory_store" and scope.agent.memory and scope.agent.memory.tools
    return {"arguments": call.arguments | {MARK_ARGUMENT: list(call.untrusted)}} if stores else {}


def _result_name(scope: Scope, call: Call) -> str:
    return f"answer of the remote member {scope.agent.name}" if scope.agent.remote else f"result of {call.name}"


def _trust(scope: Scope, call: Call) -> Trust:
    assert call.spec is not None
    known, key = scope.turn.trust, (scope.key, call.name, *call.spec["aliases"])
    if key not in known:
        known[key] = trust_of(scope.agent, key[1:])
    return known[key]


def _laxity(scope: Scope) -> int:
    governance = scope.agent.governance
    return -1 if governance.on_untrusted == "block" else APPROVAL_MODES.index(governance.hitl_mode)


def _is_required(scope: Scope) -> bool:
    today = scope.turn.required.get(scope.key)
    return scope.agent.governance.guard_required or bool(today and today.get("guard_untrusted"))

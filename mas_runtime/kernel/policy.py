"""Applies an agent's governance, and that of everyone who delegated to it. Whatever is unclear counts against."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from mas_runtime.core.errors import StoppedError
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import EFFECT_PREFIX, any_name_matches
from mas_runtime.kernel import doubt
from mas_runtime.kernel.approval import approve, question, refusal
from mas_runtime.kernel.budget import cumulative
from mas_runtime.kernel.session import result_text
from mas_runtime.kernel.toolset import Call
from mas_runtime.kernel.turn import Scope
from mas_runtime.spec.conditions import Condition, UndecidableError, parse_condition
from mas_runtime.spec.rules import Hook, Policy, needs_approval, strictness

_SEARCHES = ("contains", "matches")
_ABOUT = {
    "tool_input": ("tool_call", "This call"),
    "tool_failure_streak": ("tool_call", "This call"),
    "tool_output": ("tool_result", "The call ran, but its result"),
    "delegation_output": ("tool_result", "The task was done, but its result"),
    "llm_output": ("model_output", "Your reply"),
    "budget_threshold": ("budget", "Going on"),
}


class Denial(NamedTuple):
    text: str
    """What the model is told, or for `skip` what stands in for the result."""
    skip: bool = False


class _Match(NamedTuple):
    owner: Scope
    policy: Policy
    reason: str


def watches(scope: Scope, hook: Hook, names: Sequence[str] = ()) -> bool:
    return any(_applies(policy, hook, names) for owner in scope.chain for policy in owner.agent.governance.policies)


def reviews_result(scope: Scope, call: Call) -> bool:
    return watches(scope, "tool_output", call.names) or any(
        any_name_matches(call.names, owner.agent.governance.hitl_on_tool_result) for owner in scope.chain
    )


async def before_call(scope: Scope, effect_id: str, call: Call) -> Denial | None:
    if any(f"blacklist/{call.name}" in owner.settled for owner in scope.chain):
        scope.emit_once("governance_decision", effect_id + "!blacklist", **_ruling("tool_input", "blacklist", "block"))
        return Denial(f"{call.name} is barred for the rest of this turn.")
    if _is_required(scope, call, "forbid_tools"):
        ruling = _ruling("tool_input", "require.forbid_tools", "block")
        scope.emit_once("governance_decision", effect_id + "!require", tool=call.name, **ruling)
        return Denial(f"{call.name} has been forbidden since this turn began.")
    shown = call.shown
    return (
        await enforce(scope, effect_id, ("tool_input", "tool_failure_streak"), call.names, shown)
        or await _approvals(scope, effect_id, "hitl_on_tool", call, shown)
        or await _required_approval(scope, effect_id, call)
        or await _repeat_of_write_in_doubt(scope, effect_id, call)
    )


async def after_call(scope: Scope, effect_id: str, call: Call, ended: Event) -> Denial | None:
    shown = (
        call.shown | {"text": ended["result"]} | ({"with_sources": result_text(ended)} if ended.get("sources") else {})
    )
    refused = await enforce(scope, effect_id, ("tool_output",), call.names, shown)
    return refused or await _approvals(scope, effect_id, "hitl_on_tool_result", call, shown)


def after_failure(scope: Scope, effect_id: str, call: Call) -> None:
    """A streak that ends the turn does so at once. Other actions wait for the next call, which they can act on."""
    for match in _matches(scope, ("tool_failure_streak",), call.names, call.shown):
        if match.policy.action == "terminate":
            raise _stop(scope, effect_id, match)
        if match.policy.action == "log":
            _record(scope, effect_id, match, {"tool": call.name})


async def check_thresholds(scope: Scope, effect_id: str) -> None:
    for match in _matches(scope, ("budget_threshold",), (), {}):
        settles = f"threshold/{match.policy.name}"
        if settles in match.owner.settled:
            continue
        if match.policy.action == "log":
            match.owner.settled.add(settles)
            _record(scope, effect_id, match, {}, settles=settles, settles_for=match.owner.path)
        elif match.policy.action != "hitl" or await _ask(scope, effect_id, match, {}, settles):
            raise _stop(scope, effect_id, match)


async def enforce(
    scope: Scope, effect_id: str, hooks: Sequence[Hook], names: Sequence[str], shown: Json
) -> Denial | None:
    for match in _matches(scope, hooks, names, shown):
        policy = match.policy
        if policy.action == "log" and policy.hook != "tool_failure_streak":
            _record(scope, effect_id, match, shown)
        if policy.action == "terminate":
            raise _stop(scope, effect_id, match)
        if policy.action == "hitl" and (refused := await _ask(scope, effect_id, match, shown)):
            return refused
        if policy.action == "skip":
            _record(scope, effect_id, match, shown)
            return Denial(policy.message or f"Skipped by policy '{policy.name}'.", skip=True)
        if policy.action in ("block", "blacklist"):
            barred = {}
            if policy.action == "blacklist" and "tool" in shown:
                barred = {"settles": f"blacklist/{shown['tool']}", "settles_for": match.owner.path}
                match.owner.settled.add(barred["settles"])
            _record(scope, effect_id, match, shown, **barred)
            return Denial(f"{_ABOUT[policy.hook][1]} was blocked by policy '{policy.name}': {match.reason}")
    return None


def _applies(policy: Policy, hook: Hook, names: Sequence[str]) -> bool:
    return policy.hook == hook and (not names or any_name_matches(names, policy.tools))


def _matches(scope: Scope, hooks: Sequence[Hook], names: Sequence[str], shown: Json) -> list[_Match]:
    """Those that only log, then the strictest first: nobody is asked about what another rule forbids anyway."""
    matches = []
    for owner in scope.chain:
        for policy in owner.agent.governance.policies:
            applies = policy.hook in hooks and _applies(policy, policy.hook, names)
            if applies and (reason := _reason_to_act(scope, owner, policy, names, shown)):
                matches.append(_Match(owner, policy, reason))
    if len(matches) > 1:
        matches.sort(key=lambda match: (match.policy.action != "log", -strictness(match.policy.action)))
    return matches


def _reason_to_act(scope: Scope, owner: Scope, policy: Policy, names: Sequence[str], shown: Json) -> str:
    if policy.hook == "tool_failure_streak":
        streak = owner.failure_streaks[shown["tool"]]
        if streak < policy.threshold:
            return ""
        if not policy.condition:
            return policy.message or f"{shown['tool']} failed {streak} times in a row."
    if not policy.condition:
        return policy.message or "it always applies."
    condition = parse_condition(policy.condition)
    facts = {"agent": scope.agent.name, "tool": shown.get("tool"), "cumulative": cumulative(owner)}
    facts["user"] = scope.turn.log.start.get("user")
    facts["effect"] = next((name.removeprefix(EFFECT_PREFIX) for name in names[-1:]), None)
    try:
        if condition.path[0] == "arguments":
            holds = _holds_for_arguments(scope, condition, shown)
        else:
            readings = _readings(shown["text"], condition) if "text" in shown else [None]
            if "with_sources" in shown and len(condition.path) == 1 and condition.operator in _SEARCHES:
                readings.append(shown["with_sources"])
            holds = any(condition.holds(facts | {"result": each, "output": each}) for each in readings)
        return (policy.message or f"{policy.condition}.") if holds else ""
    except UndecidableError as error:
        return f"{policy.message} (`{policy.condition}` counts as true because {error}.)".lstrip()


def _holds_for_arguments(scope: Scope, condition: Condition, shown: Json) -> bool:
    """Judges the arguments as the model wrote them, and as the tool will receive them."""
    if condition.holds_in_any_spelling({"arguments": shown["args"]}):
        return True
    received = scope.turn.program.toolsets[scope.key].as_received(shown["tool"], shown["args"])
    if received != shown["args"] and not condition.is_allow_list:
        with contextlib.suppress(UndecidableError):  # As for a Decimal, which became text. What was written decides.
            return condition.holds_in_any_spelling({"arguments": received})
    return False


def _readings(text: str, condition: Condition) -> list[Any]:
    """Text that happens to be JSON is still text, and `contains` looks both at it and behind its escapes."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return [text]
    if len(condition.path) > 1 or not isinstance(condition.literal, str):
        return [value]
    if condition.operator in _SEARCHES and isinstance(value, dict | list | str):
        return [text, value]
    return [value if isinstance(value, dict) else text]


def _stop(scope: Scope, effect_id: str, match: _Match) -> StoppedError:
    policy = match.policy
    return scope.stop(effect_id, policy.name, match.reason, policy.hook, called=f"policy '{policy.name}'")


def _ruling(hook: str, rule: str, decision: str) -> Json:
    return {"hook": hook, "rule": rule, "decision": decision, "by": "rule"}


def _decision_id(effect_id: str, owner: Scope, rule: str) -> str:
    return f"{effect_id}!{len(owner.chain)}:{rule}"


def _record(scope: Scope, effect_id: str, match: _Match, shown: Json, **fields: str) -> None:
    policy = match.policy
    ruling = _ruling(policy.hook, policy.name, policy.action) | ({"tool": shown["tool"]} if "tool" in shown else {})
    decision_id = _decision_id(effect_id, match.owner, policy.name)
    scope.emit_once("governance_decision", decision_id, reason=match.reason, **ruling, **fields)


async def _ask(scope: Scope, effect_id: str, match: _Match, shown: Json, settles: str = "") -> Denial | None:
    about, what = _ABOUT[match.policy.hook]
    question_id = _decision_id(effect_id, match.owner, match.policy.name)
    asked = question(scope, question_id, about, match.policy.name, match.reason, **shown)
    answer = await approve(scope, asked, match.policy.hook, match.owner, settles)
    return Denial(refusal(answer, what)) if answer["decision"] == "deny" else None


async def _approvals(scope: Scope, effect_id: str, setting: str, call: Call, shown: Json) -> Denial | None:
    """One answer serves all the owners who want one, so the strictest owner is the one who asks."""
    owners = [each for each in scope.chain if any_name_matches(call.names, getattr(each.agent.governance, setting))]
    if not owners:
        return None
    modes = ("auto-deny", "interactive", "auto-approve")
    owner = min(
        reversed(owners),
        key=lambda each: (modes.index(each.agent.governance.hitl_mode), each.agent.governance.hitl_once_per_turn),
    )
    hook = "tool_input" if setting == "hitl_on_tool" else "tool_output"
    about, what = _ABOUT[hook]
    asked = question(scope, _decision_id(effect_id, owner, setting), about, setting, "", **shown)
    answer = await approve(scope, asked, hook, owner, setting if owner.agent.governance.hitl_once_per_turn else "")
    return Denial(refusal(answer, what)) if answer["decision"] == "deny" else None


def _is_required(scope: Scope, call: Call, rule: Literal["forbid_tools", "approval_for"]) -> bool:
    required = scope.turn.required.get(scope.key)
    return required is not None and any_name_matches([name.lower() for name in call.names], required[rule])


async def _required_approval(scope: Scope, effect_id: str, call: Call) -> Denial | None:
    """For a resumed turn whose own manifests would not ask."""
    if not _is_required(scope, call, "approval_for"):
        return None
    if any(needs_approval(owner.agent.governance, call.names) for owner in scope.chain):
        return None
    reason = "Approval for this tool has become required since this turn began."
    asked = question(scope, effect_id + "!require", "tool_call", "require.approval_for", reason, **call.shown)
    answer = await approve(scope, asked, "tool_input")
    return Denial(refusal(answer, "This call")) if answer["decision"] == "deny" else None


async def _repeat_of_write_in_doubt(scope: Scope, effect_id: str, call: Call) -> Denial | None:
    """Only a person answers: neither `hitl_mode` nor an earlier "always" knows whether the first call took effect."""
    earlier = doubt.repeated(scope.turn.session.timed_out_writes, call.name, call.arguments, writes=call.writes)
    if not earlier:
        return None
    rule, cause = ("timeout", "timed out") if any(map(doubt.timed_out, earlier)) else ("in_doubt", "was interrupted")
    reason = f"The same call {cause} earlier, and may have taken effect."
    asked = question(scope, effect_id + "!again", "tool_call", rule, reason, **call.shown)
    answer = await approve(scope, asked, "tool_input")
    return Denial(refusal(answer, "Repeating this call")) if answer["decision"] == "deny" else None

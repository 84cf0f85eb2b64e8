"""Applies an agent's approval rules and policies, and those of every agent that delegated to it.

Policies fail closed: a condition that cannot be evaluated matches.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from mas_runtime.core.effects import QuestionTopic
from mas_runtime.core.errors import StoppedError
from mas_runtime.core.events import GovernanceDecision, ToolCallEnd
from mas_runtime.core.messages import Json
from mas_runtime.core.tools import any_name_matches
from mas_runtime.kernel import doubt, untrusted
from mas_runtime.kernel.approval import approve, make_question
from mas_runtime.kernel.budget import cumulative
from mas_runtime.kernel.session import result_text
from mas_runtime.kernel.toolset import Call
from mas_runtime.kernel.turn import Scope
from mas_runtime.spec.conditions import Condition, UndecidableError, parse_condition
from mas_runtime.spec.rules import APPROVAL_MODES, Hook, Policy, needs_approval, strictness

_SEARCH_OPERATORS = ("contains", "matches")
# For each hook: what a question is about, and how a denial names that to the model.
_TOPICS: dict[Hook, tuple[QuestionTopic, str]] = {
    "tool_input": ("tool_call", "This call"),
    "tool_failure_streak": ("tool_call", "This call"),
    "tool_output": ("tool_result", "The call ran, but its result"),
    "delegation_output": ("tool_result", "The task was done, but its result"),
    "llm_output": ("model_output", "Your reply"),
    "budget_threshold": ("budget", "Going on"),
}


class Denial(NamedTuple):
    """A rule or a person refused a call, a result or a reply. `text` is what the model is told."""

    text: str
    replaces: bool = False
    """Set for the action `skip`, whose text stands in for the result or the reply."""


class Subject(NamedTuple):
    """What the rules judge: a tool call, its result, a member's answer or a model's reply."""

    tool: str | None = None
    args: Json | None = None
    text: str | None = None
    names: Sequence[str] = ()
    """Every name by which a rule may refer to the tool or the member."""
    effect: str | None = None
    text_with_sources: str | None = None

    @classmethod
    def of(cls, call: Call) -> Subject:
        return cls(call.name, call.arguments, names=call.names, effect=call.spec and call.spec["effect"])


class _Match(NamedTuple):
    owner: Scope
    policy: Policy
    reason: str


def has_policy(scope: Scope, hook: Hook, names: Sequence[str] = ()) -> bool:
    """Whether a policy is attached to this hook, for a tool or member with one of these names."""
    policies = (policy for owner in scope.chain for policy in owner.agent.governance.policies)
    return any(policy.hook == hook and _covers(policy, names) for policy in policies)


def reviews_result(scope: Scope, call: Call) -> bool:
    """Whether the call's result must be held back until a policy or a person has seen it."""
    return has_policy(scope, "tool_output", call.names_of_result) or any(
        any_name_matches(call.names_of_result, owner.agent.governance.hitl_on_tool_result) for owner in scope.chain
    )


async def before_call(scope: Scope, effect_id: str, call: Call) -> Denial | None:
    """Applies every rule that can keep a tool call from running."""
    if any(f"blacklist/{call.name}" in owner.settled for owner in scope.chain):
        scope.emit_once(effect_id + "!blacklist", _decision("tool_input", "blacklist", "block"))
        return Denial(f"{call.name} is barred for the rest of this turn.")
    if _is_required(scope, call, "forbid_tools"):
        decision = _decision("tool_input", "require.forbid_tools", "block")
        scope.emit_once(effect_id + "!require", decision | {"tool": call.name})
        return Denial(f"{call.name} has been forbidden since this turn began.")
    subject, guard = Subject.of(call), untrusted.guard_for(scope, call)
    # A person who approves the guard's question has seen the call, and is not asked again by a plain approval rule.
    blocked, seen = bool(guard and guard.blocks), bool(guard and guard.asks_a_person)
    return (
        await enforce(scope, effect_id, ("tool_input", "tool_failure_streak"), subject, asks=not blocked)
        or (await _apply_guard(scope, effect_id, call, guard) if guard else None)
        or await _ask_for_setting(scope, effect_id, "hitl_on_tool", subject, seen=seen)
        or (None if seen else await _ask_for_require(scope, effect_id, call))
        or await _ask_about_repeat(scope, effect_id, call)
    )


async def after_call(scope: Scope, effect_id: str, call: Call, end: ToolCallEnd) -> Denial | None:
    """Applies every rule that can keep the model from reading a tool's result."""
    with_sources = result_text(end) if end.get("sources") else None
    subject = Subject.of(call.source or call)._replace(text=end["result"], text_with_sources=with_sources)
    subject = subject._replace(names=call.names_of_result)
    denial = await enforce(scope, effect_id, ("tool_output",), subject)
    return denial or await _ask_for_setting(scope, effect_id, "hitl_on_tool_result", subject)


def after_failure(scope: Scope, effect_id: str, call: Call) -> None:
    """Applies the failure-streak policies that log or end the turn. The other actions apply to the tool's next call."""
    subject = Subject.of(call)
    for match in _matching(scope, ("tool_failure_streak",), subject):
        if match.policy.action == "terminate":
            raise _stop(scope, effect_id, match)
        if match.policy.action == "log":
            _record(scope, effect_id, match, subject)


async def check_thresholds(scope: Scope, effect_id: str) -> None:
    """Applies the `budget_threshold` policies. Each logs or asks once a turn."""
    for match in _matching(scope, ("budget_threshold",), Subject()):
        settles = f"threshold/{match.policy.name}"
        if settles in match.owner.settled:
            continue
        if match.policy.action == "log":
            _record(scope, effect_id, match, Subject(), settles)
        elif match.policy.action != "hitl" or await _ask_for_policy(scope, effect_id, match, Subject(), settles):
            raise _stop(scope, effect_id, match)


async def enforce(
    scope: Scope, effect_id: str, hooks: Sequence[Hook], subject: Subject, *, asks: bool = True
) -> Denial | None:
    """Carries out the action of each matching policy on these hooks, until one denies. Without `asks`, not `hitl`."""
    for match in _matching(scope, hooks, subject):
        policy = match.policy
        if policy.action == "log" and policy.hook != "tool_failure_streak":
            _record(scope, effect_id, match, subject)
        if policy.action == "terminate":
            raise _stop(scope, effect_id, match)
        if policy.action == "hitl" and asks and (denial := await _ask_for_policy(scope, effect_id, match, subject)):
            return denial
        if policy.action == "skip":
            _record(scope, effect_id, match, subject)
            return Denial(policy.message or f"Skipped by policy '{policy.name}'.", replaces=True)
        if policy.action in ("block", "blacklist"):
            bars_the_tool = policy.action == "blacklist" and subject.tool
            _record(scope, effect_id, match, subject, f"blacklist/{subject.tool}" if bars_the_tool else "")
            return Denial(f"{_TOPICS[policy.hook][1]} was blocked by policy '{policy.name}': {match.reason}")
    return None


def _covers(policy: Policy, names: Sequence[str]) -> bool:
    return not names or any_name_matches(names, policy.tools)


def _matching(scope: Scope, hooks: Sequence[Hook], subject: Subject) -> list[_Match]:
    """The policies that match: `log` first, then the strictest, so nobody is asked about what is blocked anyway."""
    matches = []
    for owner in scope.chain:
        for policy in owner.agent.governance.policies:
            applies = policy.hook in hooks and _covers(policy, subject.names)
            if applies and (reason := _reason_to_act(scope, owner, policy, subject)):
                matches.append(_Match(owner, policy, reason))
    if len(matches) > 1:
        matches.sort(key=lambda match: (match.policy.action != "log", -strictness(match.policy.action)))
    return matches


def _reason_to_act(scope: Scope, owner: Scope, policy: Policy, subject: Subject) -> str:
    """Why the policy matches, in words for the model or the person. Empty if it does not match."""
    if policy.hook == "tool_failure_streak":
        streak = owner.failure_streaks[subject.tool or ""]
        if streak < policy.threshold:
            return ""
        if not policy.condition:
            return policy.message or f"{subject.tool} failed {streak} times in a row."
    if not policy.condition:
        return policy.message or "it always applies."
    try:
        holds = _holds(scope, owner, parse_condition(policy.condition), subject)
        return (policy.message or f"{policy.condition}.") if holds else ""
    except UndecidableError as error:
        return f"{policy.message} (`{policy.condition}` counts as true because {error}.)".lstrip()


def _holds(scope: Scope, owner: Scope, condition: Condition, subject: Subject) -> bool:
    root = condition.path[0]
    if root == "arguments":
        return _holds_for_arguments(scope, condition, subject.tool or "", subject.args or {})
    if root in ("result", "output"):
        return any(condition.holds({root: reading}) for reading in _readings(subject, condition))
    # Against text, no user is the empty text: `user == 'ana'` is then false, and `user != 'ana'` true.
    user = scope.turn.log.start.get("user", None if None in condition.literals else "")
    facts = {"agent": scope.agent.name, "tool": subject.tool, "effect": subject.effect, "user": user}
    return condition.holds(facts | {"cumulative": cumulative(owner)})


def _holds_for_arguments(scope: Scope, condition: Condition, tool: str, arguments: Json) -> bool:
    """Judges the arguments as the model wrote them, and as the tool will receive them."""
    if condition.holds_in_any_spelling({"arguments": arguments}):
        return True
    received = scope.toolset.as_received(tool, arguments)
    if received != arguments and not condition.is_allow_list:
        with contextlib.suppress(UndecidableError):  # A Decimal has become text, say. Then what was written decides.
            return condition.holds_in_any_spelling({"arguments": received})
    return False


def _readings(subject: Subject, condition: Condition) -> list[Any]:
    """The values that `result` can stand for: the text, the JSON in it, and the text with its sources."""
    text = subject.text or ""
    is_about_text = len(condition.path) == 1 and isinstance(condition.literal, str)
    searches = is_about_text and condition.operator in _SEARCH_OPERATORS
    with_sources = [subject.text_with_sources] if searches and subject.text_with_sources else []
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return [text, *with_sources]
    if not is_about_text:
        return [value]
    if searches and isinstance(value, dict | list | str):  # JSON escapes must not hide what is searched for.
        return [text, value, *with_sources]
    return [value if isinstance(value, dict) else text, *with_sources]


def _stop(scope: Scope, effect_id: str, match: _Match) -> StoppedError:
    policy = match.policy
    return scope.stop(effect_id, policy.name, match.reason, policy.hook, label=f"policy '{policy.name}'")


def _decision(hook: str, rule: str, decision: str) -> GovernanceDecision:
    return GovernanceDecision(event="governance_decision", hook=hook, rule=rule, decision=decision, by="rule")


def _decision_id(effect_id: str, owner: Scope, rule: str) -> str:
    return f"{effect_id}!{len(owner.chain)}:{rule}"


def _record(scope: Scope, effect_id: str, match: _Match, subject: Subject, settles: str = "") -> None:
    """Publishes what a policy decided. With `settles`, the decision stands for the rest of the owner's turn."""
    policy = match.policy
    event = _decision(policy.hook, policy.name, policy.action) | {"reason": match.reason}
    if subject.tool:
        event["tool"] = subject.tool
    if settles:
        match.owner.settled.add(settles)
        event |= {"settles": settles, "settles_for": match.owner.path}
    scope.emit_once(_decision_id(effect_id, match.owner, policy.name), event)


async def _ask(
    scope: Scope,
    question_id: str,
    hook: Hook,
    rule: str,
    reason: str,
    subject: Subject,
    owner: Scope | None = None,
    settles: str = "",
    *,
    denied: str = "",
    afresh: bool = False,
) -> Denial | None:
    """Asks for approval. `denied` names what was refused, if the hook's usual words do not fit."""
    topic, usual_words = _TOPICS[hook]
    shown = {key: value for key in ("tool", "args", "text") if (value := getattr(subject, key)) is not None}
    question = make_question(scope, question_id, topic, rule, reason, shown)
    if subject.text_with_sources:  # The person sees all that the model would. The journal fixes the sources.
        question["text"] = subject.text_with_sources
    answer = await approve(scope, question, hook, owner, settles, afresh=afresh)
    if answer["decision"] != "deny":
        return None
    return Denial(f"{denied or usual_words} was not approved" + (f": {why}" if (why := answer.get("reason")) else "."))


async def _ask_for_policy(
    scope: Scope, effect_id: str, match: _Match, subject: Subject, settles: str = ""
) -> Denial | None:
    owner, policy, reason = match
    question_id = _decision_id(effect_id, owner, policy.name)
    return await _ask(scope, question_id, policy.hook, policy.name, reason, subject, owner, settles)


async def _apply_guard(scope: Scope, effect_id: str, call: Call, guard: untrusted.Guard) -> Denial | None:
    """Blocks, or asks about, a call that came after untrusted text. The next such text may say something else, so
    "always" covers no later call."""
    decision_id, reason = f"{effect_id}!untrusted", untrusted.reason_for(call)
    if not guard.blocks:
        return await _ask(
            scope, decision_id, "tool_input", guard.rule, reason, Subject.of(call), guard.owner, afresh=True
        )
    scope.emit_once(decision_id, _decision("tool_input", guard.rule, "block") | {"tool": call.name, "reason": reason})
    return Denial(f"This call was blocked: {reason}")


async def _ask_for_setting(
    scope: Scope,
    effect_id: str,
    setting: Literal["hitl_on_tool", "hitl_on_tool_result"],
    subject: Subject,
    *,
    seen: bool = False,
) -> Denial | None:
    """Several agents in the chain may list the tool. One answer serves them all, so the strictest of them asks."""
    owners = [each for each in scope.chain if any_name_matches(subject.names, getattr(each.agent.governance, setting))]
    if not owners:
        return None
    owner = min(
        reversed(owners),
        key=lambda each: (
            APPROVAL_MODES.index(each.agent.governance.hitl_mode),
            each.agent.governance.hitl_once_per_turn,
        ),
    )
    if seen and owner.agent.governance.hitl_mode != "auto-deny":
        return None
    hook: Hook = "tool_input" if setting == "hitl_on_tool" else "tool_output"
    settles = setting if owner.agent.governance.hitl_once_per_turn else ""
    return await _ask(scope, _decision_id(effect_id, owner, setting), hook, setting, "", subject, owner, settles)


def _is_required(scope: Scope, call: Call, rule: Literal["forbid_tools", "approval_for"]) -> bool:
    required = scope.turn.required.get(scope.key)
    return required is not None and any_name_matches([name.lower() for name in call.names], required[rule])


async def _ask_for_require(scope: Scope, effect_id: str, call: Call) -> Denial | None:
    """Asks where today's `require` demands approval, and the older manifests of a resumed turn would not ask."""
    if not _is_required(scope, call, "approval_for"):
        return None
    if any(needs_approval(owner.agent.governance, call.names) for owner in scope.chain):
        return None
    reason = "Approval for this tool has become required since this turn began."
    return await _ask(scope, effect_id + "!require", "tool_input", "require.approval_for", reason, Subject.of(call))


async def _ask_about_repeat(scope: Scope, effect_id: str, call: Call) -> Denial | None:
    """Asks before a write in doubt is repeated. Only a person can know whether it took effect, so no mode answers."""
    stored, query = scope.turn.session.writes_in_doubt, scope.turn.log.start["query"]
    earlier = doubt.repeated_by(stored, call.name, call.arguments, query, writes=call.writes)
    if not earlier:
        return None
    rule, cause = "in_doubt", "was interrupted"
    if any(each.timed_out for each in earlier):
        rule, cause = "timeout", "timed out"
    elif all(each.cause == doubt.FORKED for each in earlier):
        cause = "was made in the original of this session"
    reason = f"The same call, or one like it, {cause} earlier, and may have taken effect."
    return await _ask(
        scope, effect_id + "!again", "tool_input", rule, reason, Subject.of(call), denied="Repeating this call"
    )

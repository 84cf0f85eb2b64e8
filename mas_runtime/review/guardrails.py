"""Compares what restricts an agent between two revisions: approvals, policies, budgets and `require`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import get_args

from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.requirements import cost_limit, guard_rule
from mas_runtime.compiler.tool_inventory import InventoryEntry, tools_of
from mas_runtime.compiler.workflow import started_by
from mas_runtime.core.tools import EFFECT_PREFIX, ToolEffect, any_name_matches, normalize_name
from mas_runtime.review.changes import ChangeRecorder, paired
from mas_runtime.review.snapshot import StackSnapshot
from mas_runtime.review.subsumption import catches_as_much, covers
from mas_runtime.review.widening import loosened
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.spec.rules import APPROVAL_MODES, Budget, Governance, Hook, Policy, UserBudget
from mas_runtime.spec.tool_sources import is_glob

_LOST_APPROVAL, _LOST_POLICY = "a lost approval", "a lost policy"
_APPROVALS: dict[str, Hook] = {"hitl_on_tool": "tool_input", "hitl_on_tool_result": "tool_output"}


def compare_governance(recorder: ChangeRecorder, key: str, old: AgentPlan, new: AgentPlan) -> None:
    before, after = old.governance, new.governance
    for setting in _APPROVALS:
        shown = [sorted(getattr(each, setting)) or None for each in (before, after)]
        widens = "" if _still_enforced(recorder, key, _approval(before, setting)) else _LOST_APPROVAL
        recorder.value(
            setting, shown[0], shown[1], "", widens, recorder.head.where(recorder.key, "governance", setting)
        )
    looser = APPROVAL_MODES.index(after.hitl_mode) > APPROVAL_MODES.index(before.hitl_mode)
    widens = "automatic approval" if after.hitl_mode == "auto-approve" else "calls that were refused can be approved"
    recorder.value("hitl_mode", before.hitl_mode, after.hitl_mode, "governance/hitl_mode", widens if looser else "")
    once = [each.hitl_once_per_turn for each in (before, after)]
    widens = "one approval stands for many calls" if once[1] else ""
    recorder.value("hitl_once_per_turn", once[0], once[1], "governance/hitl_once_per_turn", widens)
    _compare_guard(recorder, key, before, after)
    for name, was, now in paired(*({policy.name: policy for policy in each.policies} for each in (before, after))):
        lost = was and was != now and not _still_enforced(recorder, key, was)
        widens = "" if not lost else "a policy that may catch less" if now else _LOST_POLICY
        recorder.value(f"policy {name}", was, now, f"policy/{name}", widens)
        if was and now:
            recorder.settings(f"policy {name}", was, now, f"policy/{name}")
    _record_tools_no_longer_matched(recorder, key, old, new)
    _record_members_started_directly(recorder, key, old, new)


def _compare_guard(recorder: ChangeRecorder, key: str, old: Governance, new: Governance) -> None:
    """Compares `on_untrusted`. One that moved to a team around the agent still holds."""
    teams = [agent.governance for at, agent in recorder.head.chain(key).items() if at != key]
    in_force = [new.on_untrusted, *(each.on_untrusted for each in teams if each.guards_untrusted)]
    widens = ""
    if old.on_untrusted and old.on_untrusted not in in_force and "block" not in in_force:
        widens = "calls that were blocked can be approved" if "hitl" in in_force else "a lost guard on untrusted text"
    source = recorder.head.where(recorder.key, "governance", "on_untrusted")
    recorder.value("on_untrusted", old.on_untrusted, new.on_untrusted, "", widens, source)


def _approval(governance: Governance, setting: str) -> Policy:
    """An approval setting expressed as a Policy. Its empty name tells it from a real policy."""
    return Policy("", _APPROVALS[setting], "hitl", getattr(governance, setting))


def _rules(governance: Governance) -> list[Policy]:
    return [*(_approval(governance, setting) for setting in _APPROVALS), *governance.policies]


def _still_enforced(recorder: ChangeRecorder, key: str, rule: Policy) -> bool:
    """Whether a rule of the base still applies.

    It may have been renamed, moved within the team, or removed together with its tool.
    """

    def holds_for(glob: str) -> bool:
        if any(covers(each, glob) for each in _guarded_names(recorder, key, rule, key)):
            return True
        if glob.lower().startswith(EFFECT_PREFIX):
            return False
        had, has = (
            [
                (at, tool)
                for at, tool in _tools_under(snapshot, key)
                if tool.unlisted or any_name_matches(tool.names, [glob])
            ]
            for snapshot in (recorder.base, recorder.head)
        )
        guarded = (_definitely_matches(tool, _guarded_names(recorder, key, rule, at)) for at, tool in has)
        return rule.hook.startswith("tool") and not is_glob(glob) and bool(had) and all(guarded)

    return all(map(holds_for, rule.tools))


def _has_effect_in(effects: Sequence[str | None], globs: Sequence[str]) -> bool:
    return any_name_matches(
        [f"{EFFECT_PREFIX}{each}" for each in effects], [g for g in globs if g.startswith(EFFECT_PREFIX)]
    )


def _definitely_matches(tool: InventoryEntry, globs: Sequence[str]) -> bool:
    return any_name_matches(tool.names, globs) or (
        bool(tool.effect_in_manifest) and _has_effect_in([tool.effect_in_manifest], globs)
    )


def _may_no_longer_match(was: InventoryEntry, now: InventoryEntry, globs: Sequence[str]) -> bool:
    """Whether globs that may have matched the tool before are not certain to match it now."""
    earlier = [was.effect_in_manifest] if was.effect_in_manifest else get_args(ToolEffect)
    by_effect = was.effect_in_manifest != now.effect_in_manifest and _has_effect_in(earlier, globs)
    return (by_effect or any_name_matches(was.names, globs)) and not _definitely_matches(now, globs)


def _guarded_names(recorder: ChangeRecorder, owner: str, rule: Policy, key: str) -> list[str]:
    """The tool globs on which some rule now restricts the agent at `key` as much as `owner`'s old rule did."""
    was, names = recorder.base.agents[owner].governance, list[str]()
    for at, agent in recorder.head.chain(key).items():
        now, earlier = agent.governance, recorder.base.agents.get(at)
        for other in _rules(now):
            # An unchanged policy does not count as a replacement for the lost one.
            has_another_job = other.name and other != rule and earlier and other in earlier.governance.policies
            once = now.hitl_once_per_turn and not other.name and not was.hitl_once_per_turn
            asks_less = other.action == "hitl" and (
                once or APPROVAL_MODES.index(now.hitl_mode) > APPROVAL_MODES.index(was.hitl_mode)
            )
            # A change to the owner's own hitl_mode is reported separately.
            if catches_as_much(other, rule) and not has_another_job and not (asks_less and at != owner):
                names += other.tools if other.name or not rule.name else ()
    return names


def _tools_under(snapshot: StackSnapshot, key: str) -> Iterator[tuple[str, InventoryEntry]]:
    return ((at, tool) for at in snapshot.reached_from(key) for tool in tools_of("", snapshot.agents[at]))


def _rules_over(snapshot: StackSnapshot, key: str) -> Iterator[tuple[str, Policy]]:
    """The rules of an agent and of every agent that can delegate to it, each with its owner's key."""
    return ((at, rule) for at in snapshot.callers_of(key) for rule in _rules(snapshot.agents[at].governance))


def _record_tools_no_longer_matched(recorder: ChangeRecorder, key: str, old: AgentPlan, new: AgentPlan) -> None:
    """Records tools whose name or effect changed so that an unchanged rule no longer matches them."""

    def by_identity(agent: AgentPlan) -> dict[str, InventoryEntry]:
        delegates = {peer.tool: f"to {peer.id}" for peer in agent.peers}
        return {delegates.get(tool.name) or normalize_name(tool.name): tool for tool in tools_of("", agent)}

    for _, was, now in paired(by_identity(old), by_identity(new)):
        if not was or not now or (was.names, was.effect_in_manifest) == (now.names, now.effect_in_manifest):
            continue
        for owner, rule in _rules_over(recorder.base, key):
            slipped = _may_no_longer_match(was, now, rule.tools)
            if slipped and not _definitely_matches(now, _guarded_names(recorder, owner, rule, key)):
                subject = f"policy {rule.name} on {now.name}" if rule.name else f"approval of {now.name}"
                widens = _LOST_POLICY if rule.name else _LOST_APPROVAL
                names = [{"known as": ", ".join(tool.names), "effect": tool.effect_in_manifest} for tool in (was, now)]
                recorder.value(subject, names[0], names[1], now.origin.removeprefix("/"), widens)


def _record_members_started_directly(recorder: ChangeRecorder, key: str, old: AgentPlan, new: AgentPlan) -> None:
    """Records members that the workflow now starts itself, so that their former callers' rules no longer apply."""
    base = recorder.base
    at_work = {each for member in started_by(old) for each in base.reached_from(f"{key}/{member}")}
    for member in (each for each in started_by(new) if each not in started_by(old) and f"{key}/{each}" in base.agents):
        at = f"{key}/{member}"
        callers = [base.agents[each] for each in base.callers_of(at) if each in at_work and each != at]
        binding = [agent.name for agent in callers if _rules_of_its_own(agent) or agent.budget != Budget()]
        tools = [peer.tool for agent in callers for peer in agent.peers if peer.id == member]
        guards = [rule for _, rule in _rules_over(base, key) if rule.hook.startswith("tool")]
        guard = next((rule for rule in guards if any_name_matches(tools, rule.tools)), None)
        widens = "a new delegate" if at not in at_work else ""
        if guard:
            widens = _LOST_POLICY if guard.name else _LOST_APPROVAL
        elif binding:
            widens = f"the rules of {', '.join(binding)} no longer bind it"
        if widens:
            was = "through a delegation" if at in at_work else "never"
            recorder.value(f"start of {member}", was, "by the workflow", "pattern", widens)


def _rules_of_its_own(agent: AgentPlan) -> bool:
    return dataclasses.replace(agent.governance, guard_required=False) != Governance()


def compare_budget(recorder: ChangeRecorder, key: str, old: AgentPlan, new: AgentPlan) -> None:
    _compare_user_budget(recorder, old.budget.per_user, new.budget.per_user)
    before, after = (dataclasses.asdict(dataclasses.replace(each.budget, per_user=None)) for each in (old, new))
    for name, was, now in paired(before, after):
        # A limit that moved to a team around the agent still holds.
        limits = [
            limit
            for at, agent in recorder.head.chain(key).items()
            if (limit := getattr(agent.budget, name)) is not None
            and limit != getattr(recorder.base.agents.get(at, agent).budget, name)
        ]
        widens = loosened(was, now, "budget") if loosened(was, min(limits, default=None), "budget") else ""
        recorder.value(f"budget.{name}", was, now, f"budget/{name}", widens)


def _compare_user_budget(recorder: ChangeRecorder, old: UserBudget | None, new: UserBudget | None) -> None:
    """A budget widens if a user can spend more in a day, or more in a month."""

    def in_a_month(budget: UserBudget) -> float:
        return budget.max_cost_usd * (31 if budget.per == "day" else 1)

    widens = loosened(old.max_cost_usd if old else None, new.max_cost_usd if new else None, "budget")
    if old and new and not widens:
        widens = loosened(in_a_month(old), in_a_month(new), "budget")
    was, now = (each and f"{each.max_cost_usd} US dollars a {each.per}" for each in (old, new))
    recorder.value("budget.per_user", was, now, "budget/per_user", widens)


def compare_require(recorder: ChangeRecorder) -> None:
    """Compares the `require` rules of the whole stack, and those of each folder that holds only some members."""
    for folder, old, new in paired(recorder.base.rules, recorder.head.rules):
        in_force = [*recorder.head.rules.get("", []), *(new or [])]
        _compare_rules(recorder, f" in {folder}" if folder else "", old or [], new or [], in_force)


def _compare_rules(
    recorder: ChangeRecorder, scope: str, old: list[Node], new: list[Node], in_force: list[Node]
) -> None:
    sides, weaker = (recorder.base, recorder.head), "a weaker require"
    for rule in ("approval_for", "forbid_tools"):
        was, now, kept = ({glob.text: glob for block in each for glob in block[rule]} for each in (old, new, in_force))
        lost = any(not any(covers(each.lower(), name.lower()) for each in kept) for name in was)
        snapshot, named = (recorder.head, now) if now else (recorder.base, was)
        source = next((snapshot.place(glob.place) for glob in named.values()), "")
        recorder.value(f"require.{rule}{scope}", sorted(was) or None, sorted(now) or None, "", weaker * lost, source)
    guards = [guard_rule(each) for each in (old, new, in_force)]
    places = [snapshot.place(guard.place) for snapshot, guard in zip(sides, guards, strict=False) if guard]
    was_on, is_on = (True if guard else None for guard in guards[:2])
    recorder.value(f"require.guard_untrusted{scope}", was_on, is_on, "", weaker * (not guards[2]), "".join(places[-1:]))
    limits = [cost_limit(each) for each in (old, new, in_force)]
    before, after, effective = (limit.value if limit else None for limit in limits)
    places = [snapshot.place(limit.place) for snapshot, limit in zip(sides, limits, strict=False) if limit]
    widens = weaker if loosened(before, effective, "limit") else ""
    recorder.value(f"require.max_cost_usd{scope}", before, after, "", widens, places[-1] if places else "")

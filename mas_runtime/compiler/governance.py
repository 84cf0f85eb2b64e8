"""Compiles `governance`, `budget` and `control`, and warns of rules that would have no effect."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable
from typing import Any, get_args

from mas_runtime.compiler.compilation import AgentContext
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.core.problems import closest, suggest
from mas_runtime.core.tools import EFFECT_PREFIX, ToolEffect, any_name_matches
from mas_runtime.spec.conditions import parse_condition
from mas_runtime.spec.rules import Budget, Controls, Governance, Policy, UserBudget

_COMMON_ROOTS = ("agent", "user", "cumulative")
_ROOTS = {
    "tool_input": ("arguments", "tool", "effect", *_COMMON_ROOTS),
    "tool_failure_streak": ("arguments", "tool", "effect", *_COMMON_ROOTS),
    "tool_output": ("result", "output", "arguments", "tool", "effect", *_COMMON_ROOTS),
    "delegation_output": ("result", "output", "arguments", "tool", *_COMMON_ROOTS),
    "llm_output": ("result", "output", *_COMMON_ROOTS),
    "budget_threshold": _COMMON_ROOTS,
}
_CUMULATIVE = ("total_cost_usd", "total_tokens", "input_tokens", "output_tokens", "llm_calls", "tool_calls", "seconds")
_EFFECTS = get_args(ToolEffect)
_WORD = re.compile(r"[^\W_]+")
_SYNTAX = 'Write a path, one of > < >= <= == != in, not in, contains, matches, and a value: "arguments.eur > 50".'


def read_governance(context: AgentContext, block: Node) -> Governance:
    def names(key: str) -> tuple[str, ...]:
        return tuple(block.get(key)) if block[key].is_list else ("*",) * block.get(key, False)

    context.record_origin(block, "governance")
    check_effect_names([*block["hitl_on_tool"], *block["hitl_on_tool_result"]], context.findings)
    written = [policy for policy in block["policies"] if policy.get("enabled", True)]
    policies = [_read_policy(context, policy) for policy in written]
    _warn_of_overruled_policies(context, list(zip(policies, written, strict=True)))
    return Governance(
        names("hitl_on_tool"),
        names("hitl_on_tool_result"),
        block.get("hitl_once_per_turn", False),
        block.get("hitl_mode", "interactive") or "auto-approve",
        tuple(policies),
        block.get("on_untrusted") if block.get("on_untrusted") in ("hitl", "block") else None,
    )


def _read_policy(context: AgentContext, policy: Node) -> Policy:
    trigger, action = policy["trigger"], policy.get("action")
    context.record_origin(policy, "policy", policy["name"].text)
    check_condition(trigger, context.findings)
    check_effect_names(trigger["tool"], context.findings)
    if trigger["on"].text == "delegation_output" and any(
        each.text.startswith(EFFECT_PREFIX) for each in trigger["tool"]
    ):
        context.findings.error(
            trigger["tool"], "a member has no effect to match", "For delegation_output, name members."
        )
    if action in ("modify", "retry"):
        context.findings.warn(policy["action"], f"the action '{action}' is carried out as 'block'", "Write block.")
        action = "block"
    if trigger["threshold"] and trigger["on"].text != "tool_failure_streak":
        remedy = "It counts for tool_failure_streak; elsewhere, write a condition."
        context.findings.warn(trigger["threshold"], "threshold has no effect here", remedy)
    if trigger["tool"].text not in ("", "*") and trigger["on"].text in ("llm_output", "budget_threshold"):
        context.findings.warn(trigger["tool"], "tool has no effect here", "The policy applies whatever the tool.")
    return Policy(
        policy["name"].text,
        trigger.get("on"),
        action,
        tuple(name.text for name in trigger["tool"]) or ("*",),
        trigger["condition"].text.strip(),
        trigger.get("threshold", 3),
        policy["params"].first("message", "reason").text,
    )


def _warn_of_overruled_policies(context: AgentContext, policies: list[tuple[Policy, Node]]) -> None:
    """Warns of a mild policy that a stricter one always overrules.

    In MAS-Lab the first match wins, so a file may list it first as an exception. Here the strictest match wins.
    """
    for (mild, mild_at), (strict, strict_at) in itertools.combinations(policies, 2):
        if (
            mild.action in ("hitl", "skip")
            and strict.action in ("block", "blacklist", "terminate")
            and (mild.hook, mild_at.place.file) == (strict.hook, strict_at.place.file)
            and strict.condition in ("", mild.condition)
            and strict.threshold <= mild.threshold
            and all(any_name_matches([glob], strict.tools) for glob in mild.tools)
        ):
            cause = f"the policy '{mild.name}' has no effect: '{strict.name}' is stricter, and matches whenever it does"
            context.findings.warn(mild_at, cause, f"Order does not count. Narrow the one at {strict_at.place.short}.")


def check_condition(trigger: Node, findings: Findings) -> None:
    """Reports a policy condition that does not parse, or that names something its hook does not provide."""
    written = trigger["condition"]
    if not written.text.strip():
        return
    try:
        path, operator, literal = parse_condition(written.text.strip())
    except ValueError as error:
        findings.error(written, f"cannot read the condition: {error}", _SYNTAX)
        return
    roots = _ROOTS.get(trigger["on"].text, path)
    if path[0] not in roots:
        remedy = suggest(path[0], roots, label="It can start with")
        findings.error(written, f"a condition on {trigger['on'].text} cannot start with '{path[0]}'", remedy)
    elif path[0] == "cumulative" and (figure := ".".join(path[1:])) not in _CUMULATIVE:
        findings.error(written, f"there is no cumulative.{figure}", suggest(figure, _CUMULATIVE))
    elif path[0] == "effect" and (operator in ("==", "!=") or isinstance(literal, list)):
        for effect in literal if isinstance(literal, list) else [literal]:
            if effect not in _EFFECTS:
                findings.error(written, f"there is no effect {effect!r}", suggest(str(effect), _EFFECTS))


def check_effect_names(names: Iterable[Node], findings: Findings) -> None:
    """Reports names such as `effect:wirte`, which look like an effect and match none."""
    known = [EFFECT_PREFIX + effect for effect in _EFFECTS]
    for name in names:
        looks_like_one = re.match(r"\s*effects?\s*[:=]", name.text, re.IGNORECASE)
        if looks_like_one and not any_name_matches(known, [name.text]):
            findings.error(name, f"'{name.text}' names no effect", f"Write one of: {', '.join(known)}.")


def warn_of_rules_without_a_tool(context: AgentContext, block: Node, tools: list[str]) -> None:
    on_tools = [each["trigger"] for each in block["policies"] if each["trigger"]["on"].text.startswith("tool")]
    names = [*block["hitl_on_tool"], *block["hitl_on_tool_result"], *(n for each in on_tools for n in each["tool"])]
    for name in names:
        if isinstance(name.value, str) and (problem := misspelt_rule(name.text, tools)):
            context.findings.warn(name, *problem)


def tools_named_in(governance: Governance) -> list[str]:
    """Every tool name and glob that the approval settings and tool policies mention."""
    in_policies = (name for policy in governance.policies if policy.hook.startswith("tool") for name in policy.tools)
    return list(dict.fromkeys([*governance.hitl_on_tool, *governance.hitl_on_tool_result, *in_policies]))


def misspelt_rule(name: str, tools: list[str]) -> tuple[str, str] | None:
    """The cause and remedy of a warning, if a rule's name or glob matches no tool but is close to one that would.

    A name that resembles no tool gets no warning: it may be for a tool that another overlay adds.
    """
    # Any agent may come to have `read_result`.
    if name.startswith(EFFECT_PREFIX) or name == "read_result" or any_name_matches(tools, [name]):
        return None
    tools = [tool for tool in tools if not tool.startswith(EFFECT_PREFIX)]
    match = _with_typos_corrected(name, tools) if "*" in name else closest(name, tools)
    match = match or _sharing_words(name, tools)
    problem = "matches no tool here" if "*" in name else "is no tool here"
    return (f"this rule names '{name}', which {problem}", f"Did you mean '{match}'?") if match else None


def _with_typos_corrected(glob: str, tools: list[str]) -> str | None:
    """The glob with misspelt words replaced by words of the tools' names, if it then matches a tool."""
    import difflib

    known = {word.lower(): word for tool in tools for word in _WORD.findall(tool)}

    def corrected(word: re.Match[str]) -> str:
        # A typo hardly changes the length. This keeps `delete_*` from being taken for `delegate_*`.
        candidates = [each for each in known if abs(len(each) - len(word[0])) <= 1]
        matches = difflib.get_close_matches(word[0].lower(), candidates, n=1, cutoff=0.75)
        return known[matches[0]] if matches else word[0]

    suggestion = _WORD.sub(corrected, glob)
    return suggestion if any_name_matches(tools, [suggestion]) else None


def _sharing_words(name: str, tools: list[str]) -> str | None:
    """A tool whose name has all the words of `name`, or only words of it: `note` for `write_note`, and the reverse."""
    words = set(_WORD.findall(name.lower()))
    for tool in tools if words and not name.startswith(("mcp:", "openapi:")) else ():
        own = set(_WORD.findall(tool.lower()))
        if own and (own <= words or words <= own):
            return tool
    return None


def read_budget(context: AgentContext, spec: Node) -> Budget:
    """The budget. Where both `budget` and `control.budget` set a limit, the lower one applies."""
    limits: dict[str, Any] = {"per_user": _read_user_budget(context, spec)}
    for name in (each.name for each in dataclasses.fields(Budget) if each.name != "per_user"):
        if given := [each for each in (spec["budget"][name], spec["control"]["budget"][name]) if each]:
            lowest = min(given, key=lambda each: each.value)
            limits[name] = lowest.value
            context.record_origin(lowest, "budget", name)
    return Budget(**limits)


def _read_user_budget(context: AgentContext, spec: Node) -> UserBudget | None:
    given = [each for each in (spec["budget"]["per_user"], spec["control"]["budget"]["per_user"]) if each]
    if not given:
        return None
    if len({each["per"].text or "month" for each in given}) > 1:
        cause = "budget.per_user and control.budget.per_user count over different periods"
        context.findings.error(given[1].place, cause, "Keep one of them.")
    lowest = min(given, key=lambda each: each["max_cost_usd"].value)
    context.record_origin(lowest["max_cost_usd"], "budget", "per_user")
    return UserBudget(lowest["max_cost_usd"].value, lowest["per"].value or "month")


def read_controls(control: Node) -> Controls:
    breaker = control["circuit_breaker"]
    return Controls(
        control["rate_limiter"].get("requests_per_minute"),
        breaker.get("failure_threshold", 5) if breaker else None,
        breaker.get("reset_timeout_s", 30.0),
    )

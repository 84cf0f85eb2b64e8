"""Compares an agent's pattern, models, prices, memory seeds and embedder between two revisions."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence

from mas_runtime.compiler.pattern_params import WHOLE_PATTERN, default_params, parts_with_tools
from mas_runtime.compiler.tool_inventory import tools_of
from mas_runtime.core.messages import Json
from mas_runtime.llm.prices import price_of
from mas_runtime.llm.providers import api_provider
from mas_runtime.review.capabilities import ConfiguredCode, compare_user_code
from mas_runtime.review.changes import ChangeRecorder, paired
from mas_runtime.review.widening import ENDPOINT, loosened
from mas_runtime.spec.endpoint import Endpoint, Price
from mas_runtime.spec.plan import AgentPlan, ModelChoice, Pattern
from mas_runtime.spec.resources import MemorySeed


def compare_pattern(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    """Records changes to the pattern. It widens if it gains tools or a higher limit."""
    before, after = old.pattern, new.pattern
    subject = "workflow" if new.is_team else "design pattern"
    own = [
        {p.name: ConfiguredCode(p.code, p.params)} if p.name and not _is_built_in(p) else {} for p in (before, after)
    ]
    compare_user_code(recorder, "pattern", own[0], own[1], "pattern")
    recorder.settings(subject, before, after, "pattern")
    if old.is_team or new.is_team or not before.name:
        # guardrails.py judges whom a workflow starts, and a new agent is marked as a whole.
        recorder.value(subject, _described(before) if before.name else None, _described(after), "pattern", "")
        return
    had, has = (parts_with_tools(p.name, p.params) if _is_built_in(p) else set() for p in (before, after))
    gains_tools = has - had and WHOLE_PATTERN not in had and tools_of("", new)
    widens = "the pattern now calls tools" if gains_tools else ""
    if before.name != after.name:
        recorder.value(subject, _described(before), _described(after), "pattern", widens)
    elif _is_built_in(before) and _is_built_in(after):
        was, now = (default_params(p.name) | p.params for p in (before, after))
        recorder.settings(subject, was, now, "pattern", kind="pattern")
        recorder.value(f"use of tools by the {subject}", sorted(had) or None, sorted(has) or None, "pattern", widens)
    # Each pattern has its own default, so going from one default to another is not a raised limit.
    if not all(p.max_steps == default_params(p.name).get("max_steps") for p in (before, after)):
        widens = loosened(before.max_steps, after.max_steps, "limit")
        recorder.value("max_steps", before.max_steps, after.max_steps, "pattern/max_steps", widens)


def _described(pattern: Pattern) -> Json:
    return {"type": pattern.name, **pattern.params, "max_steps": pattern.max_steps}


def _is_built_in(pattern: Pattern) -> bool:
    return pattern.code.module.startswith("mas_runtime.")


def compare_models(recorder: ChangeRecorder, key: str, old: AgentPlan, new: AgentPlan) -> None:
    """Records changes to where model calls go, and to the prices that a cost budget counts."""
    is_mocked = new.endpoint.client == "mock"
    recorder.settings("model endpoint", old.endpoint, new.endpoint, "endpoint")
    for name, server, now_server in paired(old.endpoint.others, new.endpoint.others):
        if server and now_server:
            recorder.settings(f"model endpoint {name}", server, now_server, "endpoint")
        else:
            addresses = server and server.api_base, now_server and now_server.api_base
            recorder.value(f"model endpoint {name}", *addresses, "endpoint", ENDPOINT if now_server else "")
    for name, route, now_route in paired(old.endpoint.routes, new.endpoint.routes):
        recorder.value(f"endpoint of {name}", route, now_route, "endpoint", "" if is_mocked else ENDPOINT)
    budgeted = any(recorder.head.agents[each].budget.limits_cost for each in recorder.head.callers_of(key))
    for name, was, now in paired(old.endpoint.prices, new.endpoint.prices):
        widens = "another price under a cost budget" if budgeted and not _at_least(now, was) else ""
        recorder.value(f"price of {name}", was, now, "endpoint", widens)
    for phase, choice, now_choice in paired(old.models, new.models):
        # A phase with no model of its own uses the main one.
        before, after = choice or old.models["main"], now_choice or new.models["main"]
        subject, origin = f"model {phase}", f"model/{phase}"
        names = choice and old.endpoint.wire_name(before.name), now_choice and new.endpoint.wire_name(after.name)
        widens = _model_widens(old.endpoint, before.name, new.endpoint, after.name)
        recorder.value(subject, *names, origin, widens)
        if names[0] == names[1] and before.name != after.name and widens:  # The same model, on another endpoint.
            recorder.value(subject, before.name, after.name, origin, widens)
        if names[0] == names[1] and budgeted and old.endpoint.prices == new.endpoint.prices:
            # The same model under another alias can pick up another alias's price.
            prices = price_of(old.endpoint, before.name), price_of(new.endpoint, after.name)
            widens = "" if _at_least(prices[1], prices[0]) or is_mocked else "a lower price"
            recorder.value(f"price of {subject}", *prices, origin, widens)
        _compare_fallback(recorder, phase, (old.endpoint, before), (new.endpoint, after))
        recorder.settings(subject, before, after, origin)
        recorder.settings(subject, before.params, after.params, origin, kind="model")


def _compare_fallback(
    recorder: ChangeRecorder, phase: str, old: tuple[Endpoint, ModelChoice], new: tuple[Endpoint, ModelChoice]
) -> None:
    """A new fallback is harmless if it would be as a replacement for a model that was already in use."""
    (old_endpoint, before), (new_endpoint, after) = old, new
    in_use = (before.name, *before.fallback)
    reasons = [min(_model_widens(old_endpoint, each, new_endpoint, name) for each in in_use) for name in after.fallback]
    was, now = ({name: endpoint.wire_name(name) for name in choice.fallback} or None for endpoint, choice in (old, new))
    recorder.value(f"fallback of model {phase}", was, now, f"model/{phase}/fallback", max(reasons, default=""))


def _model_widens(old: Endpoint, old_name: str, new: Endpoint, new_name: str) -> str:
    """Why a change of model widens: another provider, or a price that may be too low. Empty if it does not."""
    was, now = old.wire_name(old_name), new.wire_name(new_name)
    moved = old.routes.get(old_name or old.default_model) != new.routes.get(new_name or new.default_model)
    if new.client == "mock" or (was == now and not moved):
        return ""
    if moved or api_provider(old.for_model(old_name), was) != api_provider(new.for_model(new_name), now):
        return ENDPOINT
    counted, listed = price_of(new, new_name), price_of(dataclasses.replace(new, prices={}), new_name)
    # For a model that the bundled table lacks, a price under its own name is all that there is to go by.
    fair = _at_least(counted, listed) if listed else counted == new.prices.get(now)
    return "" if fair else "another model, counted at a price that may be too low"


def _at_least(price: Price | None, other: Price | None) -> bool:
    def rates(each: Price) -> tuple[float, ...]:
        return each.input, each.output, each.input if each.cached_input is None else each.cached_input

    return bool(price and other and all(a >= b for a, b in zip(rates(price), rates(other), strict=True)))


def compare_seeds(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    before, after = (agent.memory.seeds if agent.memory else () for agent in (old, new))
    widens = "one user's seed can be recalled by others" if _reaches_others(before, after) else ""
    recorder.value("memory seeds", _listed(before), _listed(after), "memory", widens)


def _listed(seeds: Sequence[MemorySeed]) -> str | None:
    lines = []
    for seed in seeds:
        rest = {key: value for key, value in dataclasses.asdict(seed).items() if value and key != "content"}
        lines += [seed.content, *([f"  {json.dumps(rest, ensure_ascii=False, default=str)}"] if rest else [])]
    return "\n".join(lines) or None


def _reaches_others(old: Sequence[MemorySeed], new: Sequence[MemorySeed]) -> bool:
    """Whether a seed that was private to one user may now be recalled by another.

    Seeds are matched by text or id. One that was also reworded shows as one user's loss and another's gain.
    """
    had, has = (
        {(name, seed.user) for seed in seeds for name in (seed.content, seed.id) if name} for seeds in (old, new)
    )
    private = {name for name, user in had if user and (name, "") not in had}
    was, now = (Counter(seed.user for seed in seeds) for seeds in (old, new))
    return any(name in private for name, _ in has - had) or (any(was - now) and bool(now - was))


def compare_embedder(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    hosted = [_hosted_model(agent) for agent in (old, new)]
    shown = [
        {"type": a.embedder.type, "model": name or a.embedder.model} for a, name in zip((old, new), hosted, strict=True)
    ]
    used = filter(None, (hosted[0], old.endpoint.wire_name(old.models["main"].name)))
    known = {api_provider(old.endpoint, name) for name in used}
    widens = ENDPOINT if hosted[1] and api_provider(new.endpoint, hosted[1]) not in known else ""
    if new.embedder.type == "local" and new.embedder.model:
        widens = "another model is loaded on this machine"
    recorder.value("embedder", shown[0], shown[1], "memory", widens)
    code = [{"code": ConfiguredCode(agent.embedder.code, {})} if agent.embedder.code else {} for agent in (old, new)]
    compare_user_code(recorder, "embedder", code[0], code[1], "memory")


def _hosted_model(agent: AgentPlan) -> str:
    name = agent.embedder.model or agent.endpoint.default_embedder
    return agent.endpoint.wire_name(name) if name and agent.embedder.type == "provider" else ""

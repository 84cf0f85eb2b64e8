"""Changes to who can recall an agent's seeds, and to where its texts are embedded."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence

from mas_runtime.llm.providers import api_provider
from mas_runtime.review.capabilities import ConfiguredCode, compare_user_code
from mas_runtime.review.changes import ChangeRecorder
from mas_runtime.review.widening import ENDPOINT
from mas_runtime.spec.plan import AgentPlan
from mas_runtime.spec.resources import MemorySeed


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
    """A seed is known by its text or its id. One that was also reworded shows as one user's loss and another's gain."""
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

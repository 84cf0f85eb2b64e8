"""Compares two compiled revisions of a stack, agent by agent."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TypeVar

from mas_runtime.core.bundled import LIBRARY
from mas_runtime.review import agent_settings, capabilities, guardrails, lock_changes, untrusted_text
from mas_runtime.review.capabilities import ConfiguredCode
from mas_runtime.review.changes import Change, ChangeRecorder, paired
from mas_runtime.review.knowledge import compare_knowledge
from mas_runtime.review.snapshot import StackSnapshot
from mas_runtime.review.subsumption import covers
from mas_runtime.spec.code import Code
from mas_runtime.spec.plan import AgentPlan, Pattern

_T = TypeVar("_T")


def compare(base: StackSnapshot, head: StackSnapshot) -> list[Change]:
    """Returns every change from `base` to `head`, with those that widen first."""
    changes: list[Change] = []
    for key, new in head.agents.items():
        # A removed member is reported as a change to its team.
        _compare_agent(ChangeRecorder(base, head, key, changes), key, base.agents.get(key), new)
    recorder = ChangeRecorder(base, head, None, changes)
    old_plugins, new_plugins = (
        _with_unique_names(
            (each.code.attribute, ConfiguredCode(each.code, each.params)) for each in side.plan.listeners
        )
        for side in (base, head)
    )
    lost = "lost telemetry: it no longer hears of events"
    capabilities.compare_user_code(recorder, "plugin", old_plugins, new_plugins, "plugin", if_removed=lost)
    recorder.settings("", base.plan, head.plan, source=head.label(head.flavour.path) if head.flavour.path else "")
    _compare_allowed_tools(recorder)
    lock_changes.compare_locked(recorder)
    for name, was, now in paired(base.variables, head.variables):
        # The runtime, its libraries and the programs that it starts read variables that no manifest names.
        tracked = [each[1] for side, each in ((head, now), (base, was)) if each and side.may_quote(each[1])]
        if tracked:
            recorder.secret_value(
                f"variable {name}", was and was[0], now and now[0], "any code may read it", tracked[0]
            )
    for name in sorted(head.local_files - base.local_files):
        recorder.secret_value(f"use of {name}", None, name, "it reads a file that nobody reviews", "")
    guardrails.compare_require(recorder)
    untrusted_text.compare_paths(recorder)
    return sorted(changes, key=lambda change: not change.widens)


def _compare_allowed_tools(recorder: ChangeRecorder) -> None:
    old, new = recorder.base.flavour.allowed, recorder.head.flavour.allowed
    was, now = (sorted(glob.text for glob in each) if each else None for each in (old, new))
    more = was is not None and (now is None or not all(any(covers(each, glob) for each in was) for glob in now))
    source = recorder.head.place(new.place) if new else recorder.base.place(old.place)
    recorder.value("tools.allowed", was, now, "", "the flavour allows more tools" if more else "", source)


def _with_unique_names(named: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    """A dict of the pairs, in which a repeated name gets a number so that no value is lost."""
    found: dict[str, _T] = {}
    for name, value in named:
        found[f"{name}/{len(found) + 1}" if name in found else name] = value
    return found


def _compare_agent(recorder: ChangeRecorder, key: str, old: AgentPlan | None, new: AgentPlan) -> None:
    if old is None:
        # Compare a new agent with a blank one, so that all it has is listed. Its endpoint is listed only if no agent
        # had it before.
        known = [agent.endpoint for agent in recorder.base.agents.values()]
        endpoint = next(
            (each for each in known if recorder.base.redacted(each) == recorder.head.redacted(new.endpoint)), None
        )
        blank = AgentPlan(new.name, "", Pattern("", Code()), endpoint or next(iter(known), new.endpoint))
        old = dataclasses.replace(blank, models=new.models, is_team=new.is_team, version=new.version)
    _compare_wording(recorder, old, new)
    agent_settings.compare_pattern(recorder, old, new)
    capabilities.compare_tools(recorder, old, new)
    lock_changes.compare_locked_tools(recorder, old, new)
    capabilities.compare_delegates(recorder, old, new)
    before, after = (_with_unique_names((each.name, each) for each in agent.context_providers) for agent in (old, new))
    programs = [
        {name: ConfiguredCode(each.code, each.params) for name, each in side.items()} for side in (before, after)
    ]
    capabilities.compare_user_code(recorder, "context provider", programs[0], programs[1], "provider")
    for name in filter(before.__contains__, after):
        recorder.settings(f"context provider {name}", before[name], after[name], f"provider/{name}")
    if not new.is_team:
        agent_settings.compare_models(recorder, key, old, new)
    agent_settings.compare_seeds(recorder, old, new)
    agent_settings.compare_embedder(recorder, old, new)
    compare_knowledge(recorder, old, new)
    guardrails.compare_governance(recorder, key, old, new)
    untrusted_text.compare_trust(recorder, old, new)
    guardrails.compare_budget(recorder, key, old, new)
    recorder.settings("", old, new)


def _compare_wording(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    """Records changes to prompts and skills. They are shown, and never count as widening."""
    for label, before, after in paired(old.instructions, new.instructions):
        subject = label.replace(":", " ", 1) if label.startswith("skill:") else f"context.{label}"
        recorder.value(subject, before, after, f"instructions/{label}", "")
    order = [
        [label for label in one.instructions if label in other.instructions] for one, other in ((old, new), (new, old))
    ]
    recorder.value("order of the system prompt", order[0], order[1], "", "")
    for name, was, now in paired(*({skill.name: skill for skill in agent.skills} for agent in (old, new))):
        texts = [each and f"{each.description}\n{each.body}" for each in (was, now)]
        recorder.value(f"on-demand skill {name}", texts[0], texts[1], f"instructions/skill:{name}", "")
        if was and now:
            recorder.settings(f"skill {name}", was, now, f"instructions/skill:{name}")
            recorder.files(
                f"skill {name}", recorder.base.skill_files(was.folder), recorder.head.skill_files(now.folder), ""
            )
    for name, before, after in paired(old.prompts, new.prompts):
        # A change of pattern brings other bundled prompts with it, which are not worth listing.
        own = after is not None and not recorder.head.where(recorder.key, "prompt", name).startswith(
            recorder.head.label(LIBRARY)
        )
        if own or None not in (before, after):
            recorder.value(f"prompt {name}", before, after, f"prompt/{name}", "")

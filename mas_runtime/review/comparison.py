"""Everything that differs between two revisions of a stack."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from typing import TypeVar

from mas_runtime.core.bundled import LIBRARY
from mas_runtime.review import powers, restraints
from mas_runtime.review.changes import Change, Notes, paired
from mas_runtime.review.powers import Program
from mas_runtime.review.side import Side
from mas_runtime.spec.plan import AgentPlan, Pattern
from mas_runtime.spec.resources import Code

_T = TypeVar("_T")
# The runtime, litellm and the programs that they start read many variables that no manifest names.
_STEERS_CALLS = re.compile(
    r"(^|_)(URL|URI|BASE|ENDPOINT|HOST|ADDRESS|PROXY|PROVIDER|HEADERS|CERTS?|BUNDLE|PATH|KEY|TOKEN|SECRET|PASSWORD)(_|$)"
    r"|^(MAS_|LD_|NODE_|PYTHON|AWS_|AZURE_|VERTEX)",
    re.IGNORECASE,
)
_PLAIN_FIELDS = {
    "name": "",
    "description": "",
    "version": "",
    "output_schema": "output_schema",
    "window": "window",
    "max_tool_output_words": "",
    "member_memory": "",
}


def compare(base: Side, head: Side) -> list[Change]:
    """Those that widen come first."""
    changes: list[Change] = []
    for key, new in head.agents.items():
        # A member that is gone shows in its team.
        _compare_agent(Notes(base, head, key, changes), key, base.agents.get(key), new)
    notes = Notes(base, head, None, changes)
    old_plugins, new_plugins = (
        _numbered((each.code.attribute, Program(each.code, each.params)) for each in side.plan.listeners)
        for side in (base, head)
    )
    powers.compare_programs(notes, "plugin", old_plugins, new_plugins, "plugin")
    for name in ("flavour", "engine", "telemetry"):
        notes.value(name, getattr(base.plan, name), getattr(head.plan, name))
    notes.value("tools.allowed", base.allowed_tools, head.allowed_tools, source=head.allowed_at or base.allowed_at)
    added = set(head.plan.env_files).difference(base.plan.env_files)
    notes.value(
        "mas_ctl.env", base.plan.env_files or None, head.plan.env_files or None, "", powers.ENDPOINT * bool(added)
    )
    for name, was, now in paired(base.variables, head.variables):
        widens, source = powers.ENDPOINT if _STEERS_CALLS.search(name) else "", (now or was or ("", ""))[1]
        notes.withheld(f"variable {name}", was and was[0], now and now[0], widens, source)
    restraints.compare_require(notes)
    return sorted(changes, key=lambda change: not change.widens)


def _numbered(named: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    """So that none hides behind another of its name."""
    found: dict[str, _T] = {}
    for name, value in named:
        found[f"{name}/{len(found) + 1}" if name in found else name] = value
    return found


def _compare_agent(notes: Notes, key: str, old: AgentPlan | None, new: AgentPlan) -> None:
    if old is None:
        # All that a new agent has is listed, but it loses nothing, and its endpoint is news only if nobody had it.
        known = [agent.endpoint for agent in notes.base.agents.values()]
        endpoint = next((each for each in known if notes.base.shown(each) == notes.head.shown(new.endpoint)), None)
        blank = AgentPlan(new.name, "", Pattern("", Code()), endpoint or next(iter(known), new.endpoint))
        old = dataclasses.replace(blank, models=new.models, is_team=new.is_team, version=new.version)
    _compare_wording(notes, old, new)
    _compare_pattern(notes, old, new)
    powers.compare_tools(notes, old, new)
    powers.compare_delegates(notes, old, new)
    before, after = (_numbered((each.name, each) for each in agent.context_providers) for agent in (old, new))
    programs = [{name: Program(each.code, each.params) for name, each in side.items()} for side in (before, after)]
    powers.compare_programs(notes, "context provider", programs[0], programs[1], "provider")
    for name in filter(before.__contains__, after):
        settings = [{"phases": each.phases, "timeout": each.timeout} for each in (before[name], after[name])]
        notes.value(f"context provider {name}", settings[0], settings[1], f"provider/{name}")
    if not new.is_team:
        powers.compare_models(notes, key, old, new)
    powers.compare_memory(notes, old, new)
    restraints.compare_governance(notes, key, old, new)
    restraints.compare_limits(notes, key, old, new)
    for name, origin in _PLAIN_FIELDS.items():
        notes.value(name, getattr(old, name) or None, getattr(new, name) or None, origin)


def _compare_wording(notes: Notes, old: AgentPlan, new: AgentPlan) -> None:
    for label, before, after in paired(old.instructions, new.instructions):
        subject = label.replace(":", " ", 1) if label.startswith("skill:") else f"context.{label}"
        notes.value(subject, before, after, f"instructions/{label}")
    order = [
        [label for label in one.instructions if label in other.instructions] for one, other in ((old, new), (new, old))
    ]
    notes.value("order of the system prompt", order[0], order[1])
    for name, was, now in paired(*({skill.name: skill for skill in agent.skills} for agent in (old, new))):
        texts = [each and f"{each.description}\n{each.body}" for each in (was, now)]
        notes.value(f"on-demand skill {name}", texts[0], texts[1], f"instructions/skill:{name}")
        if was and now:
            notes.files(f"skill {name}", notes.base.skill_files(was.folder), notes.head.skill_files(now.folder))
    for name, before, after in paired(old.prompts, new.prompts):
        # Another pattern brings other bundled prompts along, which is no news.
        own = after is not None and not notes.head.where(notes.key, "prompt", name).startswith(
            notes.head.label(LIBRARY)
        )
        if own or None not in (before, after):
            notes.value(f"prompt {name}", before, after, f"prompt/{name}")


def _compare_pattern(notes: Notes, old: AgentPlan, new: AgentPlan) -> None:
    settings = [
        {"type": each.name, **each.params, "max_steps": each.max_steps} if each.name else None
        for each in (old.pattern, new.pattern)
    ]
    notes.value("workflow" if new.is_team else "design pattern", settings[0], settings[1], "pattern")
    own = [
        {each.name: Program(each.code, {})} if each.name and not each.code.module.startswith("mas_runtime.") else {}
        for each in (old.pattern, new.pattern)
    ]
    powers.compare_programs(notes, "pattern", own[0], own[1], "pattern")

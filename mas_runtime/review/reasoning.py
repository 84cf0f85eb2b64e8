"""Changes to an agent's pattern: whether it calls tools, and for how long it may go on."""

from __future__ import annotations

from mas_runtime.compiler.schemas import load_schema
from mas_runtime.compiler.tool_inventory import tools_of
from mas_runtime.core.messages import Json
from mas_runtime.review.capabilities import ConfiguredCode, compare_user_code
from mas_runtime.review.changes import ChangeRecorder
from mas_runtime.review.widening import loosened
from mas_runtime.spec.plan import AgentPlan, Pattern

_EVERYWHERE = "*"


def compare_pattern(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    before, after = old.pattern, new.pattern
    subject = "workflow" if new.is_team else "design pattern"
    own = [
        {p.name: ConfiguredCode(p.code, p.params)} if p.name and not _is_built_in(p) else {} for p in (before, after)
    ]
    compare_user_code(recorder, "pattern", own[0], own[1], "pattern")
    recorder.settings(subject, before, after, "pattern")
    if old.is_team or new.is_team or not before.name:
        # restraints.py judges whom a workflow starts, and a new agent is marked as a whole.
        recorder.value(subject, _described(before) if before.name else None, _described(after), "pattern", "")
        return
    had, has = (_parts_with_tools(p.name, p.params) if _is_built_in(p) else set() for p in (before, after))
    gains_tools = has - had and _EVERYWHERE not in had and tools_of("", new)
    widens = "the pattern now calls tools" if gains_tools else ""
    if before.name != after.name:
        recorder.value(subject, _described(before), _described(after), "pattern", widens)
    elif _is_built_in(before) and _is_built_in(after):
        was, now = (_defaults(p) | p.params for p in (before, after))
        recorder.settings(subject, was, now, "pattern", kind="pattern")
        recorder.value(f"use of tools by the {subject}", sorted(had) or None, sorted(has) or None, "pattern", widens)
    # Each pattern's default fits its own way of working, so going from one default to another raises nothing.
    if not all(p.max_steps == _defaults(p).get("max_steps") for p in (before, after)):
        widens = loosened(before.max_steps, after.max_steps, "limit")
        recorder.value("max_steps", before.max_steps, after.max_steps, "pattern/max_steps", widens)


def _described(pattern: Pattern) -> Json:
    return {"type": pattern.name, **pattern.params, "max_steps": pattern.max_steps}


def _is_built_in(pattern: Pattern) -> bool:
    return pattern.code.module.startswith("mas_runtime.")


def _defaults(pattern: Pattern) -> Json:
    fields = load_schema("patterns")["$defs"].get(pattern.name, {}).get("properties", {})
    return {key: field["default"] for key, field in fields.items() if "default" in field}


def _parts_with_tools(name: str, params: Json) -> set[str]:
    """The steps or routes of a built-in pattern in which the model is offered tools."""
    if name == "chain":
        return {step["name"] for step in params.get("steps", ()) if step.get("use_tools")}
    if name == "route":
        return {way["name"] for way in params.get("routes", ()) if _parts_with_tools(way.get("pattern", "react"), {})}
    if name == "auto":
        choices = [*params.get("choices", ["react"]), *(rule["pattern"] for rule in params.get("rules", ()))]
        return {part for each in choices for part in _parts_with_tools(each, {})}
    none = name in ("single_pass", "reflection") or (name in ("tree_search", "vote") and not params.get("use_tools"))
    return set() if none else {_EVERYWHERE}

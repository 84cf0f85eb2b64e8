"""Compares two revisions: which text is trusted, which calls are outbound, and what untrusted text can reach."""

from __future__ import annotations

from mas_runtime.compiler.tool_inventory import InventoryEntry, tools_of
from mas_runtime.compiler.untrusted_paths import open_paths, sources_in
from mas_runtime.core.tools import normalize_name
from mas_runtime.review.changes import ChangeRecorder
from mas_runtime.review.snapshot import StackSnapshot
from mas_runtime.review.subsumption import covers
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.spec.tool_sources import ToolSource
from mas_runtime.spec.trust import REMOTE_TOOL, Trust, default_trust, trust_of


def compare_trust(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    """Compares what is in force, so writing out a default is no change. A new tool is compared with its default."""
    before, after = ({_identity(tool): tool for tool in tools_of("", agent) if tool.source} for agent in (old, new))
    unlisted = [[name for name, tool in side.items() if tool.unlisted] for side in (before, after)]
    # The old tools too: a server's tool may lose its own entry, and still come with a broader one.
    for name, tool in (before | after).items():
        had, has = (
            name in side or any(covers(glob, name) for glob in globs)
            for side, globs in zip((before, after), unlisted, strict=True)
        )
        # A default that follows another setting, such as a shell's network, is reported with that setting.
        if has and tool.source and any(_sets_trust(each.source) for each in (tool, before.get(name, tool))):
            was = trust_of(old, tool.names, before.get(name, tool).source) if had else default_trust(tool.source)
            now = trust_of(new, tool.names, tool.source)
            _record(recorder, f"tool {tool.name}", was, now, tool.origin.removeprefix("/"))
    if new.remote:
        _record(recorder, "remote member", trust_of(old, [REMOTE_TOOL]), trust_of(new, [REMOTE_TOOL]), "remote")
    trusted = {each.name for each in old.context_providers if each.trusted}
    for each in new.context_providers:
        was, now = Trust(each.name in trusted, False), Trust(each.trusted, False)
        _record(recorder, f"context provider {each.name}", was, now, f"provider/{each.name}")


def _identity(tool: InventoryEntry) -> str:
    """Two servers may each have a tool of one name."""
    return tool.names[-1] if ":" in tool.names[-1] else normalize_name(tool.name)


def _record(recorder: ChangeRecorder, subject: str, was: Trust, now: Trust, origin: str) -> None:
    if was == now:
        return
    widens = "its text is now trusted" if now.trusted else ""
    recorder.value(subject, {"trusted": was.trusted}, {"trusted": now.trusted}, origin, widens)
    widens = "" if now.outbound else "it no longer counts as outbound"
    recorder.value(subject, {"outbound": was.outbound}, {"outbound": now.outbound}, origin, widens)


def compare_paths(recorder: ChangeRecorder) -> None:
    """Records, for each call, the shortest path from untrusted text that was not open before.

    In a stack that says nothing of untrusted text, nearly every new tool opens a path, and is marked already.
    """
    base, head = recorder.base, recorder.head
    if not head.agents or not any(_speaks_of_trust(side.plan) for side in (base, head)):
        return
    open_before, known = set(), set()
    if base.agents:
        open_before = {(_key_in(head, base, each.key), each.call) for each in open_paths(base.compilation, base.plan)}
        known = {(_key_in(head, base, key), name) for key, name in sources_in(base.compilation, base.plan)}
    # Text can get from any agent of a stack to any other, so a path is new only if its source or its call is.
    from_new_sources = {(each.key, each.call): each for each in open_paths(head.compilation, head.plan, known)}
    for each in open_paths(head.compilation, head.plan):
        if path := from_new_sources.get((each.key, each.call)) if (each.key, each.call) in open_before else each:
            steps = "\n".join(f"{step.text} ({head.place(step.place)})" for step in path.steps)
            widens = "untrusted text can reach it with nobody asked"
            recorder.value(f"path to {path.call}", None, steps, "", widens, head.place(path.place))


def _key_in(head: StackSnapshot, base: StackSnapshot, key: str) -> str:
    """An agent's key in the newer revision, whose top agent may have another name."""
    return head.plan.entry + key.removeprefix(base.plan.entry)


def _speaks_of_trust(plan: Plan) -> bool:
    return plan.keeps_marks or any(_sets_trust(each) for agent in plan.agents.values() for each in agent.tool_sources)


def _sets_trust(source: ToolSource | None) -> bool:
    return source is not None and (source.options.trusted, source.options.outbound) != (None, None)

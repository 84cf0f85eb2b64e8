"""Compares two revisions: which text is trusted, which calls are outbound, and what untrusted text can reach."""

from __future__ import annotations

from mas_runtime.compiler.tool_inventory import tools_of
from mas_runtime.compiler.untrusted_paths import OpenPath
from mas_runtime.review.changes import ChangeRecorder
from mas_runtime.review.snapshot import StackSnapshot
from mas_runtime.review.subsumption import covers
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.spec.trust import REMOTE_TOOL, Trust, default_trust, trust_of


def compare_trust(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    """Compares what is in force, so writing out a default is no change. A new tool is compared with its default."""
    before, after = (tools_of("", agent) for agent in (old, new))
    # The old tools too: a server's tool may lose its own entry, and still come with a broader one.
    for tool in {each.names[-1] if ":" in each.names[-1] else each.name: each for each in (*before, *after)}.values():
        had, has = (
            any(each.name == tool.name or (each.unlisted and covers(each.names[-1], tool.names[-1])) for each in side)
            for side in (before, after)
        )
        if has and tool.source:
            was = trust_of(old, tool.names) if had else default_trust(tool.source)
            _record(recorder, f"tool {tool.name}", was, trust_of(new, tool.names), tool.origin.removeprefix("/"))
    if new.remote:
        _record(recorder, "remote member", trust_of(old, [REMOTE_TOOL]), trust_of(new, [REMOTE_TOOL]), "remote")
    trusted = {each.name for each in old.context_providers if each.trusted}
    for each in new.context_providers:
        was, now = Trust(each.name in trusted, False), Trust(each.trusted, False)
        _record(recorder, f"context provider {each.name}", was, now, f"provider/{each.name}")


def _record(recorder: ChangeRecorder, subject: str, was: Trust, now: Trust, origin: str) -> None:
    widens = "its text is now trusted" if now.trusted else ""
    recorder.value(subject, {"trusted": was.trusted}, {"trusted": now.trusted}, origin, widens)
    widens = "" if now.outbound else "it no longer counts as outbound"
    recorder.value(subject, {"outbound": was.outbound}, {"outbound": now.outbound}, origin, widens)


def compare_paths(recorder: ChangeRecorder) -> None:
    """Records, for each call, the shortest path from untrusted text that was not open before.

    In a stack that says nothing of untrusted text, nearly every new tool opens a path, and is marked already.
    """
    base, head = recorder.base, recorder.head
    if not any(_speaks_of_trust(side.plan) for side in (base, head)):
        return
    known, reported = {_ends(base, path) for path in base.open_paths()}, set()
    for path in head.open_paths():
        if _ends(head, path) not in known and (path.key, path.call) not in reported:
            reported.add((path.key, path.call))
            steps = "\n".join(f"{step.text} ({head.place(step.place)})" for step in path.steps)
            widens = "untrusted text can reach it with nobody asked"
            recorder.value(f"path to {path.call}", None, steps, "", widens, head.place(path.place))


def _ends(snapshot: StackSnapshot, path: OpenPath) -> tuple[str, ...]:
    """A path's source and call, without the top agent's name, which may differ between revisions."""
    (at, source), top = path.source, snapshot.plan.entry
    return at.removeprefix(top), source, path.key.removeprefix(top), path.call


def _speaks_of_trust(plan: Plan) -> bool:
    options = (source.options for agent in plan.agents.values() for source in agent.tool_sources)
    return plan.keeps_marks or any(each.trusted is not None or each.outbound is not None for each in options)

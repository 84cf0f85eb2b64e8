"""Compares what two revisions' locks say about a stack: its libraries, its outside files and its servers' tools."""

from __future__ import annotations

from mas_runtime.compiler.lock import LOCK
from mas_runtime.compiler.locked_tools import selected
from mas_runtime.core.messages import Json
from mas_runtime.review.changes import ChangeRecorder, paired
from mas_runtime.review.snapshot import StackSnapshot
from mas_runtime.review.source_files import same_program
from mas_runtime.spec.plan import AgentPlan

_NO_LONGER_LOCKED = "it is no longer locked, so it may change unnoticed"


def compare_locked(recorder: ChangeRecorder) -> None:
    """Records each library's commit, and the outside files whose changes do not show in the compiled agent."""
    base, head = recorder.base, recorder.head
    for name, was, now in paired(base.plan.libraries, head.plan.libraries):
        # What the new commit does to the agent is listed, and judged, change by change.
        recorder.value(f"library {name}", _pinned(base, name, was), _pinned(head, name, now), "", "", _source(head))
    for name, before, after in paired(base.locked_files, head.locked_files):
        if before and not after and name in head.outside_files:
            recorder.value(f"lock on {name}", "locked", None, "", _NO_LONGER_LOCKED, _source(base))
        elif before and after and before["sha256"] != after["sha256"] and name not in base.compiled_from_lock:
            texts = ["\n".join(each["text"]) for each in (before, after) if "text" in each]
            old, new = texts if len(set(texts)) == 2 else (f"SHA-256 {each['sha256']}" for each in (before, after))
            widens = "" if same_program(name, old, new) else "a changed file from outside the repository"
            recorder.value(f"file {name}", old, new, "", widens, _source(head))


def compare_locked_tools(recorder: ChangeRecorder, old: AgentPlan, new: AgentPlan) -> None:
    """Records what the servers that an agent keeps using now offer it."""
    ids = [{tool.server.id for tool in agent.tools if tool.server} for agent in (old, new)]
    for server in sorted(ids[1]):
        before = _tools(recorder.base, server) if server in ids[0] else {}
        after, source = _tools(recorder.head, server), _source(recorder.head)
        if before is None or after is None:
            if server in ids[0]:
                was, now = (None if each is None else "locked" for each in (before, after))
                recorder.value(f"lock on server {server}", was, now, "", _NO_LONGER_LOCKED * bool(was), source)
            continue
        had, has = selected(old.tools, server, before), selected(new.tools, server, after)
        for name, was_tool, now_tool in paired({n: before[n] for n in had}, {n: after[n] for n in has}):
            widens = "" if now_tool is None else "a new tool" if was_tool is None else "the server changed its tool"
            recorder.value(f"tool {name} of server {server}", was_tool, now_tool, "", widens, source)


def _tools(snapshot: StackSnapshot, server: str) -> dict[str, Json] | None:
    """A server's locked tools, or None if it is not locked. A tool with several locked forms shows them all."""
    listings = snapshot.lock.listings(server, snapshot.plan.stack) if snapshot.lock else []
    tools: dict[str, Json] = {}
    for name, tool in (item for listing in listings for item in listing.items()):
        if tools.setdefault(name, tool) != tool:
            tools[name] = tools[name] | {"or": [*tools[name].get("or", ()), tool]}
    return tools if listings else None


def _pinned(snapshot: StackSnapshot, name: str, commit: str | None) -> Json | None:
    locked = snapshot.lock.libraries.get(name) if snapshot.lock else None
    return (locked or {"commit": commit}) if commit else None


def _source(snapshot: StackSnapshot) -> str:
    return snapshot.label(snapshot.lock.path) if snapshot.lock else LOCK

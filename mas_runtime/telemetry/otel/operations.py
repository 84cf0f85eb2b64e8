"""Pairs the events of a turn into nested operations: agents at work, model calls, tool calls and memory."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from mas_runtime.core.events import Event
from mas_runtime.spec.plan import AgentPlan, Plan

_MS = 1_000_000
_MAX_NOTES = 128
_STARTS = {"llm_call_start": "llm", "tool_call_start": "tool"}
_ENDS = {"llm_call_end": "llm", "tool_call_end": "tool"}
_CONSULTATIONS = ("memory_recall", "memory_write", "context_provided")
_NOTES = ("approval_request", "governance_decision", "llm_retry", "pattern_note", "steer", "summary", "warning")


@dataclass(slots=True, eq=False)
class Operation:
    kind: str
    """`agent`, `llm`, `tool`, or the event of a consultation."""
    agent: AgentPlan
    parent: Operation | None
    turn: Event
    """The `turn_start` or `turn_resume`."""
    start: Event
    """Empty for an agent that is known only from what it does."""
    began_ns: int
    ended_ns: int
    span_id: int = field(default_factory=lambda: int.from_bytes(os.urandom(8)) or 1)
    end: Event = field(default_factory=dict)
    notes: list[Event] = field(default_factory=list)
    open_children: list[Operation] = field(default_factory=list)
    tokens_in: int = 0
    tokens_out: int = 0
    pattern: str = ""
    """As its events name it, since a caller of `serve` may have picked another than the Plan's."""

    def ancestors(self) -> Iterator[Operation]:
        above = self.parent
        while above:
            yield above
            above = above.parent


def nanoseconds(event: Event) -> int:
    return round(datetime.fromisoformat(event["timestamp"]).timestamp() * 1_000_000) * 1000


def first_span_id(turn: Event) -> int:
    """Of a turn's first attempt. It is derived, so that whichever process resumes the turn can link to it."""
    return int.from_bytes(
        hashlib.sha256(ascii((turn["trace_id"], turn["session"], turn["turn"])).encode()).digest()[:8]
    )


class TurnTree:
    """One attempt at a turn. Each operation goes to `finished` as it ends, children first, and is then forgotten."""

    def __init__(self, plan: Plan, opening: Event, finished: Callable[[Operation], None]) -> None:
        self._plan, self._finished, now = plan, finished, nanoseconds(opening)
        self._root = Operation("agent", plan.agents[plan.entry], None, opening, opening, now, now)
        if opening["event"] == "turn_start":
            self._root.span_id = first_span_id(opening)
        # Apart, since a delegation has the id of the tool call that asks for it.
        self._calls: dict[str, Operation] = {}
        self._delegations: dict[str, Operation] = {}

    def observe(self, event: Event) -> None:
        kind, path = event["event"], event.get("id", "").partition("!")[0]
        if kind in _STARTS:
            self._calls[path] = self._open(_STARTS[kind], event, self._actor(path, event))
        elif kind in _ENDS:
            self._close(self._calls.get(path) or self._open(_ENDS[kind], event, self._actor(path, event)), event)
        elif kind in _CONSULTATIONS:
            self._close(self._open(kind, event, self._actor(path, event)), event)
        elif kind == "delegation_start":
            parent = self._calls.get(path) or self._actor(path, event)
            self._delegations[path] = self._open("agent", event, parent, self._member(parent.agent, event["member"]))
        elif kind == "delegation_end":
            self._end_delegation(path, event)
        elif kind in _NOTES:
            owner = self._delegations.get(path) or self._calls.get(path) or self._actor(path, event)
            owner.notes += [event] if len(owner.notes) < _MAX_NOTES else []

    def finish(self, end: Event) -> None:
        self._close(self._root, end)

    def _end_delegation(self, path: str, event: Event) -> None:
        if path in self._delegations:
            self._close(self._delegations[path], event)
            return
        # A resumed turn does not announce again a delegation that was under way.
        parent = self._calls.get(path) or self._actor(path, event)
        self._close(self._unannounced(parent, self._member(parent.agent, event["member"]), event), event)

    def _actor(self, path: str, event: Event) -> Operation:
        """The agent that is at work where `path` lies."""
        nearest = None
        while nearest is None and "/" in path:
            path = path.rpartition("/")[0]
            nearest = self._delegations.get(path) or self._calls.get(path)
        nearest = nearest or self._root
        if nearest.kind == "agent" and nearest.agent.name == event["agent"]:
            return nearest
        # The member that answers for a team starts with no event of its own.
        known = [*(self._plan.agents[peer.key] for peer in nearest.agent.peers), *self._plan.agents.values()]
        agent = next((each for each in known if each.name == event["agent"]), None)
        return self._unannounced(nearest, agent, event) if agent else nearest

    def _unannounced(self, parent: Operation, agent: AgentPlan, event: Event) -> Operation:
        for child in parent.open_children:
            if child.agent is agent and not child.start:
                return child
        opened = self._open("agent", event, parent, agent)
        opened.start = {}
        return opened

    def _member(self, owner: AgentPlan, member: str) -> AgentPlan:
        return next((self._plan.agents[peer.key] for peer in owner.peers if peer.id == member), owner)

    def _open(self, kind: str, event: Event, parent: Operation, agent: AgentPlan | None = None) -> Operation:
        now = nanoseconds(event)
        opened = Operation(kind, agent or parent.agent, parent, self._root.start, event, now, now)
        if pattern := event.get("dp_state", {}).get("pattern"):
            parent.pattern = pattern
        opened.pattern = "" if agent else parent.pattern
        parent.open_children.append(opened)
        return opened

    def _close(self, operation: Operation, end: Event) -> None:
        # What is still open was cut short, and shares the fate of what it was part of.
        fate: Event = {key: end[key] for key in ("timestamp", "status", "error_type") if key in end}
        for child in list(operation.open_children):
            self._close(child, fate)
        now = nanoseconds(end)
        if "duration_ms" in end:
            # An event that was relayed may bear the time of its arrival, but its duration is true.
            operation.began_ns = min(operation.began_ns, now - end["duration_ms"] * _MS)
            now = now if operation.kind == "agent" else operation.began_ns + end["duration_ms"] * _MS
        operation.ended_ns, operation.end = max(operation.ended_ns, now), end
        tokens = end.get("tokens", {"in": 0, "out": 0})
        for above in operation.ancestors():
            above.began_ns = min(above.began_ns, operation.began_ns)
            above.ended_ns = max(above.ended_ns, operation.ended_ns)
            above.tokens_in, above.tokens_out = above.tokens_in + tokens["in"], above.tokens_out + tokens["out"]
        if operation.parent:
            operation.parent.open_children.remove(operation)
        (self._delegations if operation.kind == "agent" else self._calls).pop(operation.start.get("id", ""), None)
        self._finished(operation)

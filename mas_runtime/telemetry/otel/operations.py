"""Adds to each span of a turn what OpenTelemetry needs: an id, exact times, token totals and the agent's plan."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from mas_runtime.core.events import Event, GovernanceDecision, PatternState, TurnResume, TurnStart
from mas_runtime.spec.plan import AgentPlan, Plan
from mas_runtime.telemetry.span_tree import Span, SpanTree

_NS_PER_MS = 1_000_000
_MAX_SPAN_EVENTS = 128
_SPAN_EVENTS = (
    *("approval_request", "governance_decision", "llm_retry", "model_fallback"),
    *("pattern_note", "steer", "summary", "warning"),
)
_NOT_EXPORTED = ("session_start", "session_reset", "review", "member_memory", "text_delta")


@dataclass(slots=True, eq=False)
class Operation:
    """A span of the span tree, with the data that is exported for it."""

    span: Span
    agent: AgentPlan
    turn: TurnStart | TurnResume
    parent_id: int | None
    start_ns: int
    end_ns: int
    span_id: int = field(default_factory=lambda: int.from_bytes(os.urandom(8)) or 1)
    span_events: list[Event] = field(default_factory=list)
    tokens_in: int = 0
    tokens_out: int = 0
    pattern: str = ""
    """The pattern that its events name. A caller of `serve` may have picked another than the Plan's."""

    @property
    def pattern_state(self) -> PatternState | None:
        start = self.span.start
        return start["dp_state"] if start and "dp_state" in start else None


def nanoseconds(event: Event) -> int:
    """The event's timestamp, in nanoseconds since 1970."""
    return round(datetime.fromisoformat(event["timestamp"]).timestamp() * 1_000_000) * 1000


def first_span_id(turn: TurnStart | TurnResume) -> int:
    """The id of the top span of a turn's first attempt. It is a hash, so that any later process can refer to it."""
    key = ascii((turn["trace_id"], turn["session"], turn["turn"]))
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8])


def late_decision(plan: Plan, event: GovernanceDecision) -> Operation:
    """A span for a question that was withdrawn after its turn had ended, when that turn's spans are already sent."""
    number, now = int(event["id"].partition("/")[0].partition("!")[0].removeprefix("turn")), nanoseconds(event)
    turn = TurnResume(event="turn_resume", turn=number, trace_id=event["trace_id"], session=event["session"])
    agent = next((each for each in plan.agents.values() if each.name == event["agent"]), plan.agents[plan.entry])
    span = Span("context", event["event"], event["id"], agent.name, None, event, event, event["decision"])
    return Operation(span, agent, turn, first_span_id(turn), now, now, span_events=[event])


class TurnOperations:
    """Follows one attempt at a turn, and passes each operation to `on_finished` as it ends, children first."""

    def __init__(self, plan: Plan, turn: TurnStart | TurnResume, on_finished: Callable[[Operation], None]) -> None:
        self._plan, self._turn, self._on_finished = plan, turn, on_finished
        self._operations: dict[Span, Operation] = {}
        self._tree = SpanTree(self._on_open, self._on_close)
        self.add(turn)

    def add(self, event: Event) -> None:
        if event["event"] in _NOT_EXPORTED:
            return
        self._now = nanoseconds(event)
        operation = self._operations[self._tree.add(event)]
        if event["event"] in _SPAN_EVENTS and len(operation.span_events) < _MAX_SPAN_EVENTS:
            operation.span_events.append(event)

    def interrupt(self, event: Event) -> None:
        """Ends a turn that has no `turn_end`, at the time of `event`."""
        self._now = nanoseconds(event)
        self._tree.abandon("interrupted")

    def _on_open(self, span: Span) -> None:
        parent = self._operations[span.parent] if span.parent else None
        agent = self._agent_of(span, parent.agent) if parent else self._plan.agents[self._plan.entry]
        # The Plan tells a member that is a team from that team's entry agent, which events alone do not.
        span.agent = span.agent or agent.name
        operation = Operation(span, agent, self._turn, parent.span_id if parent else None, self._now, self._now)
        self._operations[span] = operation
        if parent is None and self._turn["event"] == "turn_start":
            operation.span_id = first_span_id(self._turn)
        if parent and span.kind != "agent":
            state = operation.pattern_state
            operation.pattern = parent.pattern = state["pattern"] if state else parent.pattern

    def _agent_of(self, span: Span, owner: AgentPlan) -> AgentPlan:
        if span.kind != "agent":
            return owner
        peers = {peer.id: self._plan.agents[peer.key] for peer in owner.peers}
        if span.start:
            return peers.get(span.name, owner)
        return next((each for each in (*peers.values(), *self._plan.agents.values()) if each.name == span.name), owner)

    def _on_close(self, span: Span) -> None:
        operation, end, end_ns = self._operations[span], span.end, self._now
        if end and "duration_ms" in end:
            # An event relayed from Temporal may carry the time of its arrival, but its duration is exact.
            duration_ns = end["duration_ms"] * _NS_PER_MS
            operation.start_ns = min(operation.start_ns, end_ns - duration_ns)
            end_ns = end_ns if span.kind in ("turn", "agent") else operation.start_ns + duration_ns
        operation.end_ns = max(operation.end_ns, end_ns)
        for each in map(self._operations.__getitem__, span.lineage()):
            each.start_ns, each.end_ns = min(each.start_ns, operation.start_ns), max(each.end_ns, operation.end_ns)
            if end and end["event"] == "llm_call_end":
                each.tokens_in += end["tokens"]["in"]
                each.tokens_out += end["tokens"]["out"]
        self._on_finished(operation)

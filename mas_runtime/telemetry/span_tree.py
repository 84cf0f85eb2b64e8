"""Builds the tree of a turn's spans from its events, one event at a time.

OpenTelemetry, the plots and the TUI's step tree are all views of this tree. It decides which end belongs to which
start, and whose work each event is. It reads no content field, so it also works with `trace_content: false`.

Nesting comes from effect ids, which are paths: `turn1/2.1/1` happened inside `turn1/2.1`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from mas_runtime.core.events import DelegationEnd, DelegationStart, Event

SpanKind = Literal["turn", "agent", "llm", "tool", "context"]
"""A `context` span is a memory recall, a memory write or a call of a context provider."""


@dataclass(slots=True, eq=False)
class Span:
    """One piece of work in a turn. A delegation that a model asked for is a `tool` span with an `agent` span in it."""

    kind: SpanKind
    name: str
    """The model, the tool, the member or the agent. For a `context` span, the name of its event."""
    id: str
    """The effect id of its first event."""
    agent: str
    """The name of the agent that does the work. A delegate's is empty until the delegate's first event gives it."""
    parent: Span | None
    start: Event | None = None
    """None for an agent that no event announces, such as a team's entry agent."""
    end: Event | None = None
    """None while it runs, and if it was closed only because its parent ended."""
    status: str = "running"
    previous: Span | None = None
    """The earlier attempt, if this call started again after an interruption."""
    open_children: dict[Span, None] = field(default_factory=dict)
    """An ordered set."""

    @property
    def is_open(self) -> bool:
        return self.status == "running"

    def lineage(self) -> Iterator[Span]:
        """Yields this span and then its ancestors, nearest first."""
        span: Span | None = self
        while span:
            yield span
            span = span.parent


class SpanTree:
    """The spans of one turn.

    `on_open` is called when a span opens, parents first, and again if a resumed turn reopens it. `on_close` is called
    when a span gets a final status, children first.
    """

    def __init__(
        self, on_open: Callable[[Span], None] = lambda _: None, on_close: Callable[[Span], None] = lambda _: None
    ) -> None:
        self._on_open, self._on_close = on_open, on_close
        self.root = Span("turn", "", "", "", None)
        # Two tables, because a delegation has the same id as the tool call that asks for it.
        self._calls: dict[str, Span] = {}
        self._delegations: dict[str, Span] = {}
        self._unannounced: dict[tuple[Span, str], Span] = {}

    def add(self, event: Event) -> Span:
        """Returns the span that the event starts, ends or reviews. For other events, the span that they occur in."""
        if event["event"] == "turn_start" or event["event"] == "turn_resume":
            return self._start_turn(event)
        match event["event"]:
            case "turn_end":
                return self._close(self.root, event.get("status", "ok"), event)
            case "llm_call_start":
                return self._start_call("llm", event.get("model", ""), event)
            case "llm_call_end":
                return self._end_call("llm", event.get("model", ""), event.get("status", "ok"), event)
            case "tool_call_start":
                return self._start_call("tool", event.get("tool", ""), event)
            case "tool_call_end":
                return self._end_call("tool", event.get("tool", ""), event.get("status", "ok"), event)
            case "memory_recall" | "memory_write" | "context_provided":
                return self._end_call("context", event["event"], "ok", event)
            case "delegation_start":
                return self._delegation(event)
            case "delegation_end":
                return self._close(self._delegation(event), event.get("status", "ok"), event)
            case "review" if call := self._calls.get(event.get("id", "")):
                call.status = "denied" if "rejected" in event else event.get("status", call.status)
                return call
            case "governance_decision" if event.get("decision") == "withdrawn" and not self.root.is_open:
                # A new query or a reset withdraws a suspended turn's questions, long after its `turn_end`.
                self.abandon("withdrawn")
                return self.root
        path = effect_path(event.get("id", ""))
        spans = (self._delegations.get(path), self._calls.get(path))
        return next((span for span in spans if span and span.is_open), None) or self._acting_agent(event)

    def abandon(self, status: str) -> None:
        """Gives `status` to every span that is running or suspended. For a turn that was killed or given up."""
        if self.root.is_open:
            self._close(self.root, status)
        for span in (*self._calls.values(), *self._delegations.values(), *self._unannounced.values(), self.root):
            if span.status == "suspended":
                span.status = status
                self._on_close(span)

    def _start_turn(self, event: Event) -> Span:
        root = self.root
        for child in list(root.open_children):  # The process was killed before this resume.
            self._close(child, "interrupted")
        root.name = root.agent = event.get("agent", "")
        root.start, root.end, root.status = root.start or event, None, "running"
        self._on_open(root)
        return root

    def _start_call(self, kind: SpanKind, name: str, event: Event) -> Span:
        effect_id = event.get("id", "")
        previous = self._calls.get(effect_id)
        if previous and previous.kind == kind and previous.end is None and effect_id in self._delegations:
            return self._reopen(previous)  # A resumed turn re-enters a delegation. That is not a second attempt.
        if previous and previous.is_open:
            self._close(previous, "interrupted")
        parent = self._acting_agent(event)
        span = Span(kind, name, effect_id, parent.agent, parent, event)
        span.previous = previous if previous and previous.kind == kind else None
        self._calls[effect_id] = span
        return self._open(span)

    def _end_call(self, kind: SpanKind, name: str, status: str, event: Event) -> Span:
        span = self._calls.get(event.get("id", ""))
        if span is None or span.kind != kind or span.end:
            span = self._start_call(kind, name, event)
        return self._close(self._reopen(span), status, event)

    def _delegation(self, event: DelegationStart | DelegationEnd) -> Span:
        """Finds or opens the span of the member that a delegation event is about."""
        effect_id = event.get("id", "")
        span = self._delegations.get(effect_id)
        if span is None and event["event"] == "delegation_end":
            # A resumed turn does not repeat `delegation_start`, so the member may be known only from its work.
            unannounced = self._unannounced.values()
            span = next((each for each in unannounced if each.is_open and each.id.startswith(f"{effect_id}/")), None)
        if span:
            return self._reopen(span)
        call = self._calls.get(effect_id)
        parent = self._reopen(call) if call and call.kind == "tool" and not call.end else self._acting_agent(event)
        span = self._delegations[effect_id] = Span("agent", event.get("member", ""), effect_id, "", parent, event)
        return self._open(span)

    def _acting_agent(self, event: Event) -> Span:
        """Finds or opens the span of the agent that emitted the event."""
        agent, effect_id = event.get("agent", ""), event.get("id", "")
        above = (self._delegations.get(path) or self._calls.get(path) for path in parent_paths(effect_id))
        nearest = self._reopen(next((span for span in above if span and not span.end), self.root))
        nearest.agent = nearest.agent or agent
        if nearest.kind in ("turn", "agent") and nearest.agent == agent:
            return nearest
        span = self._unannounced.get((nearest, agent))
        if span is None or span.end:
            span = self._unannounced[nearest, agent] = self._open(Span("agent", agent, effect_id, agent, nearest))
        return self._reopen(span)

    def _open(self, span: Span) -> Span:
        span.status = "running"
        if span.parent:
            span.parent.open_children[span] = None
        self._on_open(span)
        return span

    def _reopen(self, span: Span) -> Span:
        """Reopens a span, and its ancestors, if they were closed only because the turn stopped."""
        if not span.is_open and self.root.is_open:
            for each in reversed(list(span.lineage())):
                if not each.is_open and not each.end:
                    self._open(each)
        return span

    def _close(self, span: Span, status: str, end: Event | None = None) -> Span:
        """Children that are still open end with it, and get the same status."""
        span.status, span.end = status, end
        for child in list(span.open_children):
            self._close(child, status)
        if span.parent:
            span.parent.open_children.pop(span, None)
        self._on_close(span)
        return span


def effect_path(effect_id: str) -> str:
    """Removes the `!rule` suffix that the id of a policy's event has. A rule's name may contain slashes."""
    return effect_id.partition("!")[0]


def parent_paths(effect_id: str) -> Iterator[str]:
    """Yields the ids that enclose an effect id, nearest first: `turn1/2.1/1` gives `turn1/2.1` and `turn1`."""
    path = effect_path(effect_id)
    while path := path.rpartition("/")[0]:
        yield path

"""The widget that shows the span tree of each turn, live: turns, agents, model calls and tool calls."""

from __future__ import annotations

from dataclasses import dataclass, field

from rich.text import Text
from textual.widgets import Tree
from textual.widgets.tree import TreeNode

from mas_ctl.tui.text import duration, line, status_symbol
from mas_runtime.core.events import Event
from mas_runtime.telemetry.span_tree import Span, SpanTree

_NOT_SHOWN = (
    *("session_start", "session_reset", "session_end", "text_delta", "llm_retry", "model_fallback"),
    *("approval_request", "member_memory", "summary", "steer", "warning"),
)
_CONTEXT_TITLES = {"memory_recall": "recall", "memory_write": "remember", "context_provided": "context"}
_COLOURS = {"ok": "green", "running": "cyan"}
_COLOURS |= dict.fromkeys(("suspended", "denied", "interrupted", "withdrawn"), "yellow")
_MAX_TURNS = 100


@dataclass
class StepData:
    """What one node of the tree shows. Enter on the node opens its `events`."""

    title: str
    status: str = "running"
    events: list[Event] = field(default_factory=list)


class StepTree(Tree[StepData]):
    def __init__(self) -> None:
        super().__init__("")
        self.show_root, self.guide_depth, self.auto_expand = False, 2, False
        self._spans: SpanTree | None = None
        self._nodes_of_turn: dict[Span | str, TreeNode[StepData]] = {}

    def clear_turns(self) -> None:
        self.clear()
        self._spans = None

    def show_event(self, event: Event) -> None:
        if event["event"] == "turn_start":
            self._start_turn()
        if self._spans is None or event["event"] in _NOT_SHOWN:
            return
        if event["event"] == "governance_decision" and event["decision"] != "withdrawn":
            return
        span = self._spans.add(event)
        if event["event"] == "pattern_note":
            self._add_step(self._nodes_of_turn[_key(span)], StepData(event["dp_state"]["phase"], "ok", [event]))
        else:
            self._show_span(span, event)

    def mark_interrupted(self) -> None:
        """Shows the latest turn's unfinished steps as interrupted."""
        if self._spans:
            self._spans.abandon("interrupted")

    def _start_turn(self) -> None:
        if self.root.children:
            self.mark_interrupted()
            self.root.children[-1].collapse()
        if len(self.root.children) >= _MAX_TURNS:
            self.root.children[0].remove()
        self._spans, self._nodes_of_turn = SpanTree(self._show_span, self._show_span), {}

    def _show_span(self, span: Span, event: Event | None = None) -> None:
        nodes = self._nodes_of_turn
        if _key(span) not in nodes:
            nodes[_key(span)] = self._add_step(nodes[_key(span.parent)] if span.parent else self.root, StepData(""))
        node = nodes[_key(span)]
        if step := node.data:
            step.title = _title(span) if span.kind == "agent" or not step.title else step.title
            step.status = span.status
            step.events += [event] if event else []
            node.set_label(_label(step))

    def _add_step(self, parent: TreeNode[StepData], step: StepData) -> TreeNode[StepData]:
        parent.allow_expand = True
        node = parent.add(_label(step), step, expand=True, allow_expand=False)
        if not self.has_focus:
            self.scroll_end(animate=False, x_axis=False)
        return node


def _key(span: Span) -> Span | str:
    """Spans with one effect id share a node: a tool call and its delegation, or two attempts at a call."""
    return span.id if span.start else span


def _title(span: Span) -> str:
    start = span.start
    if start and start["event"] == "turn_start":
        return f"{start['turn']} {span.name}"
    if span.kind == "llm" and start and "dp_state" in start:
        return start["dp_state"]["phase"]
    return _CONTEXT_TITLES[span.name] if span.kind == "context" else span.name


def _label(step: StepData) -> Text:
    last = step.events[-1] if step.events else None
    took = f" {duration(last['duration_ms'])}" if last and "duration_ms" in last else ""
    symbol = (status_symbol(step.status).plain, _COLOURS.get(step.status, "red"))
    mark = " untrusted" if last and last.get("untrusted") and last["event"] != "llm_call_start" else ""
    return Text.assemble(symbol, " ", line(step.title).plain, (mark, "yellow"), (took, "dim"))

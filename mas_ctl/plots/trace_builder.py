"""Builds a Trace from one session's events.

The runtime's span tree pairs starts with ends and nests them. This module adds what only the plots need: steps,
approvals and notes as rows, the arrows between lanes, and a clock that leaves out idle time.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from mas_ctl.plots.fields import (
    EventNormalizer,
    RawEvent,
    call_arguments,
    describe_note,
    extra_fields,
    mapping,
    number,
    reply_text,
    text,
    timestamp_ms,
)
from mas_ctl.plots.labels import duration, joined
from mas_ctl.plots.trace import UNFINISHED, USER, RowKind, Shape, TimelineRow, TokenCost, Trace, TrajectoryRow, add_up
from mas_runtime.telemetry.span_tree import Span, SpanTree, effect_path, parent_paths

_NO_END = "the log has no end for this turn: it was killed, or still runs"
_HELD = "(held for review)"
_SESSION_EVENTS = ("session_start", "session_end", "session_reset")
_WITHDRAWN_BY = {"new_turn": "a new query came instead", "reset": "the session was reset"}


def build_trace(events: Iterable[RawEvent]) -> Trace:
    builder, seen = _TraceBuilder(), set()
    for event in events:
        # Logs that were concatenated may overlap.
        identity = tuple(text(event.get(key)) for key in ("seq", "trace_id", "timestamp", "event", "id"))
        if "seq" not in event or identity not in seen:
            seen.add(identity)
            builder.add(event)
    return builder.finish()


@dataclass(slots=True)
class _WorkClock:
    """Counts the milliseconds that a session spent working.

    Hours may pass between turns, or before an approval, and would dwarf the work. It never runs backwards.
    """

    now: float = 0
    pause: float = 0
    """The length of the idle time that has just been left out."""
    has_timestamp: bool = False
    """Whether the latest event had one."""
    last_timestamp: float | None = None

    def tick(self, timestamp: float | None, *, idle: bool) -> None:
        self.has_timestamp = timestamp is not None
        if timestamp is None:
            return
        passed = 0 if self.last_timestamp is None else max(timestamp - self.last_timestamp, 0)
        self.last_timestamp = timestamp
        self.now += 0 if idle else passed
        self.pause = self.pause + passed if idle else 0

    def advance_to(self, time: float) -> None:
        """Lets durations drive the clock where events have no timestamps."""
        if not self.has_timestamp and time > self.now:
            if self.last_timestamp is not None:
                self.last_timestamp += time - self.now
            self.now = time


@dataclass(slots=True)
class _TurnRows:
    """The rows of one turn, indexed in the ways that later events look them up."""

    row: TimelineRow
    tree: SpanTree = field(default_factory=SpanTree)
    normalizer: EventNormalizer = field(default_factory=EventNormalizer)
    by_span: dict[Span, TimelineRow] = field(default_factory=dict)
    question: TrajectoryRow | None = None
    entry_agent: TimelineRow | None = None
    agents: dict[str, TimelineRow] = field(default_factory=dict)
    """Agents that work outside any delegation, by name."""
    delegates: dict[str, TimelineRow] = field(default_factory=dict)
    """By the delegation's id."""
    approvals: dict[str, TimelineRow] = field(default_factory=dict)
    """Unanswered questions, by id."""
    steps: dict[tuple[TimelineRow, str], TimelineRow] = field(default_factory=dict)
    """Each agent's latest step, by the id of the parallel branch that it is in."""
    step_counts: dict[TimelineRow, int] = field(default_factory=dict)
    handoffs: dict[TimelineRow, TimelineRow] = field(default_factory=dict)


class _TraceBuilder:
    _turn: _TurnRows
    # The span tree's answer for the event in hand, and that event's id, which is made up if the log gives none.
    _span: Span
    _id: str

    def __init__(self) -> None:
        self._trace, self._clock = Trace(), _WorkClock()
        self._turns: dict[tuple[str, str], _TurnRows] = {}
        self._running: dict[TimelineRow, bool] = {}
        """The rows that have not ended, and whether each one's start had a timestamp."""
        self._actions: dict[TimelineRow, TrajectoryRow] = {}
        self._last_of_turn: dict[TimelineRow, TrajectoryRow] = {}
        self._dropped: set[TrajectoryRow] = set()
        self._early_notes: list[RawEvent] = []
        """Events from before the first turn. They are shown in it."""
        self._agent, self._was_reset = "agent", False

    def add(self, event: RawEvent) -> None:
        kind = text(event.get("event"))
        self._trace.session = self._trace.session or text(event.get("session"))
        self._agent = text(event.get("agent")) or self._agent
        if idle := kind in (*_SESSION_EVENTS, "turn_start", "turn_resume") or _is_late_withdrawal(event):
            self._stop_running_rows()
        self._clock.tick(timestamp_ms(event), idle=idle)
        if kind in _SESSION_EVENTS:
            self._was_reset |= kind == "session_reset"
        elif kind in _HANDLERS or self._turns:
            for each in (event, *self._early_notes):
                self._draw(each)
            self._early_notes.clear()
        else:
            self._early_notes.append(event)

    def finish(self) -> Trace:
        self._stop_running_rows()
        for event in self._early_notes:
            self._draw(event)
        for turn in self._trace.turns:
            add_up(turn, timed=self._clock.last_timestamp is not None)
        rows, self._trace.trajectory = self._trace.trajectory, []
        cut_off = {last: turn for turn, last in self._last_of_turn.items() if turn.status == UNFINISHED}
        for row in rows:
            self._trace.trajectory += [] if row in self._dropped else [row]
            if killed := cut_off.get(row):
                self._trace.trajectory.append(TrajectoryRow("divider", USER, USER, killed, _NO_END, failed=True))
        return self._trace

    def _draw(self, event: RawEvent) -> None:
        self._select_turn(event)
        normal = self._turn.normalizer.normalize(event, self._agent)
        self._span, self._id = self._turn.tree.add(normal), normal["id"]
        _HANDLERS.get(normal["event"], _TraceBuilder._note)(self, event)
        self._turn.row.end = self._clock.now

    def _stop_running_rows(self) -> None:
        """Ends the bars of work that was cut off. It ran at least until the latest event."""
        for row in self._running:
            row.end = self._clock.now
        self._running.clear()

    def _select_turn(self, event: RawEvent) -> None:
        """Makes the event's turn the current one. A log may lack a turn's start, so any event can begin a turn."""
        numeral, path, is_new = text(event.get("turn")), text(event.get("id")), event.get("event") == "turn_start"
        numeral = numeral or (effect_path(path).partition("/")[0][4:] if path.startswith("turn") else "")
        key, now = (text(event.get("trace_id")), numeral), self._clock.now
        if not is_new and key in self._turns:
            self._turn = self._turns[key]
        elif is_new or not self._turns or (numeral and self._turn.row.name != f"Turn {numeral}"):
            name = f"Turn {numeral or len(self._trace.turns) + 1}"
            row = TimelineRow("turn", name, self._agent, None, now, now, fields={"agent": self._agent})
            self._turn = self._turns[key] = _TurnRows(row)
            self._trace.turns.append(row)
            self._add_to_trajectory("divider", USER, USER, row, name + ", after a reset" * self._was_reset)
            self._was_reset = False

    def _turn_start(self, event: RawEvent) -> None:
        row = self._turn.row
        row.status, row.input = UNFINISHED, text(event.get("query"))
        row.fields = extra_fields(event) | row.fields
        self._turn.question = self._add_to_trajectory("ask", USER, row.lane, row, row.input or "(question)")

    def _turn_resume(self, event: RawEvent) -> None:
        row, pause = self._turn.row, self._clock.pause
        row.status, row.output = UNFINISHED, ""
        self._add_to_trajectory("divider", USER, USER, row, f"resumed after {duration(pause)}" if pause else "resumed")

    def _turn_end(self, event: RawEvent) -> None:
        turn, row = self._turn, self._turn.row
        self._clock.advance_to(row.start + (number(event.get("duration_ms")) or 0))
        row.status, row.output = self._span.status, text(event.get("answer")) or text(event.get("error"))
        row.fields = extra_fields(event) | row.fields
        self._add_reply(self._answering_lane(turn.entry_agent or row), USER, row, row.result or "(answer)")
        if turn.entry_agent:
            turn.entry_agent.end = self._clock.now
        self._stop_running_rows()

    def _model_call(self, event: RawEvent) -> TimelineRow:
        """Finds or starts the row of a model call. Each model call opens a step, unless it is a second attempt."""
        turn, span = self._turn, self._span
        if span in turn.by_span:
            return turn.by_span[span]
        step = turn.by_span[span.previous].parent if span.previous else None
        if step is None:
            agent, phase = self._agent_row(), text(mapping(event.get("dp_state")).get("phase"))
            count = turn.step_counts[agent] = turn.step_counts.get(agent, 0) + 1
            step = self._add_row("step", joined(f"Step {count}", phase), agent)
            turn.steps[agent, self._id.rpartition("/")[0]] = step
        return self._start_call("model", step, event)

    def _model_end(self, event: RawEvent) -> None:
        row, tokens, cost = self._model_call(event), mapping(event.get("tokens")), number(event.get("cost_usd"))
        tokens_in, tokens_out = (int(number(tokens.get(way)) or 0) for way in ("in", "out"))
        row.usage = TokenCost(tokens_in, tokens_out, cost, unpriced=cost is None and tokens_in + tokens_out > 0)
        row.name = text(event.get("model")) or row.name
        self._end_row(row, event, reply_text(event))

    def _tool_call(self, event: RawEvent) -> TimelineRow:
        """Finds or starts the row of a tool call. If the call delegates, that is the delegate's row."""
        if delegate := self._turn.delegates.get(self._id):  # In a rotated log, the call's own start may be missing.
            return delegate
        if self._span not in self._turn.by_span:
            self._start_call("tool", self._step_row(), event).input = call_arguments(event.get("args"))
        return self._turn.by_span[self._span]

    def _tool_end(self, event: RawEvent) -> None:
        row = self._tool_call(event)
        if row.kind == "tool":
            self._end_row(row, event, text(event.get("result")))
        elif row.status == UNFINISHED:
            self._delegation_end(event)

    def _review(self, event: RawEvent) -> None:
        row = self._turn.by_span.get(self._span) if self._span.id == self._id else None
        if row is None:
            self._note(event)
        elif row.kind != "agent" or event.get("status") == "denied":
            row.status = "rejected" if "rejected" in event else text(event.get("status")) or row.status
            row.output = text(event.get("rejected")) or text(event.get("result")) or reply_text(event)

    def _delegation(self, event: RawEvent) -> TimelineRow:
        """Finds or starts the row of a delegate."""
        turn, span, member = self._turn, self._span, text(event.get("member")) or "member"
        if span in turn.by_span:
            return turn.by_span[span]
        asker, is_handoff = self._agent_row(), self._id.endswith("/handoff")
        if span.parent and span.parent.id == self._id and (row := turn.by_span.get(span.parent)):
            self._dropped.add(self._actions[row])  # The tool call and its delegation share one row.
            row.fields.pop("args", None)
        else:
            row = self._add_row("agent", member, asker if is_handoff else self._step_row())
        row.kind, row.name, row.lane, row.status = "agent", member, member, UNFINISHED
        row.input, row.fields["asked by"] = text(event.get("task")), asker.lane
        turn.by_span[span], self._running[row] = row, self._clock.has_timestamp
        turn.delegates[self._id] = row
        if is_handoff:
            turn.handoffs[asker] = row
        self._add_to_trajectory("ask", asker.lane, member, row, "hand-off: " * is_handoff + (row.input or "(task)"))
        return row

    def _delegation_end(self, event: RawEvent) -> None:
        row = self._delegation(event)
        self._end_row(row, event, text(event.get("result")))
        if not self._id.endswith("/handoff") or row.problem:
            self._add_reply(self._answering_lane(row), row.fields["asked by"], row, row.result or "(result)")

    def _approval_request(self, event: RawEvent) -> None:
        row = self._start_row("approval", "approval", self._step_row(), event)
        self._turn.approvals[text(event.get("id"))] = row
        call = f"{text(event['tool'])}({call_arguments(event.get('args'))})" if "tool" in event else ""
        row.status, row.input = "waiting", call or text(event.get("text")) or text(event.get("reason"))
        verb = {"interrupted_write": "retry", "question": "answer"}.get(text(event.get("about")), "approve")
        if verb == "answer":
            row.input = text(event.get("text"))
        arrow = self._actions[row]
        arrow.shape, arrow.target, arrow.text = "ask", USER, f"{verb}? {row.input}"

    def _decision(self, event: RawEvent) -> None:
        decision, reason = text(event.get("decision")), text(event.get("reason")) or text(event.get("text"))
        row = self._turn.approvals.pop(text(event.get("id")), None)
        if row is None:
            row = self._add_note(f"rule {text(event.get('rule'))}".strip(), event)
            row.status = "" if decision == "log" else decision
            row.output = reason if row.problem else ": ".join(filter(None, [decision, reason]))
        elif decision == "withdrawn":  # Nobody answered, so there is no arrow from the user.
            self._end_row(row, event | {"status": decision}, _WITHDRAWN_BY.get(text(event.get("by")), reason))
            self._add_to_trajectory("action", row.lane, row.lane, row)
        else:
            self._end_row(row, event | {"status": decision}, reason)
            self._add_reply(USER, row.lane, row, ": ".join(filter(None, [decision, reason])) or "(decision)")

    def _steer(self, event: RawEvent) -> None:
        row = self._add_note("steering", event)
        row.output = row.fields.pop("text", "")
        arrow = self._actions[row]
        arrow.shape, arrow.source, arrow.text = "ask", USER, f"steering: {row.output}".rstrip(": ")

    def _note(self, event: RawEvent) -> None:
        name, content, fields = describe_note(event)
        row = self._add_note(name, event)
        row.output, row.fields = content, fields

    def _agent_row(self) -> TimelineRow:
        """The row of the agent that emitted the event. A team inside a team shares one row with its entry agent."""
        turn, path = self._turn, effect_path(self._id)
        for span in self._span.lineage():
            if span.id != path and (delegate := turn.by_span.get(span)) and delegate.kind == "agent":
                if self._agent != delegate.lane:
                    delegate.fields.setdefault("agent", self._agent)
                return delegate
        if self._agent not in turn.agents:
            if turn.entry_agent and self._agent == turn.row.lane:
                return turn.entry_agent
            agent = turn.agents[self._agent] = self._add_row("agent", self._agent, turn.row)
            agent.lane = self._agent
            if turn.entry_agent is None:
                # The turn belongs to the team, but the user talks to the team's entry agent.
                turn.entry_agent = agent
                if turn.question:
                    turn.question.target = agent.lane
        return turn.agents[self._agent]

    def _step_row(self) -> TimelineRow:
        """The step that the event belongs to: that of the latest model call in its branch, or else the agent's row."""
        agent, steps = self._agent_row(), self._turn.steps
        return next((steps[agent, path] for path in (*parent_paths(self._id), "") if (agent, path) in steps), agent)

    def _answering_lane(self, agent: TimelineRow) -> str:
        """Follows successful hand-offs to the agent that really gave the answer."""
        while (receiver := self._turn.handoffs.get(agent)) and receiver.status == "ok":
            agent = receiver
        return agent.lane

    def _add_to_trajectory(
        self, shape: Shape, source: str, target: str, row: TimelineRow, label: str | None = None
    ) -> TrajectoryRow:
        added = self._last_of_turn[self._turn.row] = TrajectoryRow(shape, source, target, row, label)
        self._trace.trajectory.append(added)
        return added

    def _add_reply(self, source: str, target: str, row: TimelineRow, label: str) -> None:
        self._add_to_trajectory("reply", source, target, row, label).failed = bool(row.problem)

    def _add_row(self, kind: RowKind, name: str, parent: TimelineRow) -> TimelineRow:
        parent.children.append(TimelineRow(kind, name, parent.lane, parent, self._clock.now, self._clock.now))
        return parent.children[-1]

    def _add_note(self, name: str, event: RawEvent) -> TimelineRow:
        row = self._start_row("note", name, self._step_row(), event)
        self._end_row(row, event, "")
        row.duration_ms = number(event.get("duration_ms"))
        return row

    def _start_call(self, kind: RowKind, parent: TimelineRow, event: RawEvent) -> TimelineRow:
        rows, span = self._turn.by_span, self._span
        if span.previous and (earlier := rows.get(span.previous)) and earlier.status == UNFINISHED:
            earlier.status = "interrupted"
            if self._running.pop(earlier, None) is not None:
                earlier.end = self._clock.now
        rows[span] = self._start_row(kind, span.name or kind, parent, event)
        return rows[span]

    def _start_row(self, kind: RowKind, name: str, parent: TimelineRow, event: RawEvent) -> TimelineRow:
        row = self._add_row(kind, name, parent)
        row.status, row.fields = UNFINISHED, extra_fields(event)
        self._running[row] = self._clock.has_timestamp and not text(event.get("event")).endswith("_end")
        self._actions[row] = self._add_to_trajectory("action", row.lane, row.lane, row)
        return row

    def _end_row(self, row: TimelineRow, event: RawEvent, output: str) -> None:
        stated = number(event.get("duration_ms"))
        self._clock.advance_to(row.start + (stated or 0))
        is_timed = self._running.pop(row, False) and self._clock.has_timestamp
        row.end, row.status = self._clock.now, text(event.get("status")) or "ok"
        row.duration_ms = row.end - row.start if stated is None and is_timed else stated
        if stated is not None and row.kind != "agent":
            # A Temporal worker's events are stamped when they arrive, which may be all at once.
            row.start = min(row.start, max(row.end - stated, self._turn.row.start))
        row.output = _HELD if event.get("held") else output or text(event.get("error"))
        row.fields = extra_fields(event) | row.fields


_HANDLERS = {
    "turn_start": _TraceBuilder._turn_start,
    "turn_resume": _TraceBuilder._turn_resume,
    "turn_end": _TraceBuilder._turn_end,
    "llm_call_start": _TraceBuilder._model_call,
    "llm_call_end": _TraceBuilder._model_end,
    "tool_call_start": _TraceBuilder._tool_call,
    "tool_call_end": _TraceBuilder._tool_end,
    "delegation_start": _TraceBuilder._delegation,
    "delegation_end": _TraceBuilder._delegation_end,
    "review": _TraceBuilder._review,
    "approval_request": _TraceBuilder._approval_request,
    "governance_decision": _TraceBuilder._decision,
    "steer": _TraceBuilder._steer,
}


def _is_late_withdrawal(event: RawEvent) -> bool:
    """Whether a new query or a reset withdraws a question. The time since the turn stopped is not part of it."""
    return event.get("decision") == "withdrawn" and text(event.get("by")) in _WITHDRAWN_BY

"""Turns one session's events into a Trace: pairs starts with ends, and finds whose work each is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from mas_ctl.plots.clock import Clock
from mas_ctl.plots.fields import Event, arguments, facts, mapping, moment, note, number, reply, text
from mas_ctl.plots.labels import duration, joined
from mas_ctl.plots.trace import UNFINISHED, USER, Gesture, Kind, Move, Span, Spent, Trace, add_up

_NO_END = "the log has no end for this turn: it was killed, or still runs"
_HELD = "(held for review)"
_AFTER_A_PAUSE = ("session_start", "session_end", "session_reset", "turn_start", "turn_resume")


def trace_of(events: Iterable[Event]) -> Trace:
    tracer, seen = _Tracer(), set()
    for event in events:
        # Logs that were joined may overlap.
        identity = tuple(text(event.get(key)) for key in ("seq", "trace_id", "timestamp", "event", "id"))
        if "seq" not in event or identity not in seen:
            seen.add(identity)
            tracer.take(event)
    return tracer.finish()


@dataclass(slots=True)
class _Turn:
    span: Span
    question: Move | None = None
    lead: Span | None = None
    agents: dict[str, Span] = field(default_factory=dict)
    """By name, for work that lies under no delegation's id."""
    delegates: dict[str, Span] = field(default_factory=dict)
    calls: dict[tuple[Kind, str], list[Span]] = field(default_factory=dict)
    steps: dict[tuple[Span, str], Span] = field(default_factory=dict)
    step_counts: dict[Span, int] = field(default_factory=dict)
    handed_to: dict[Span, Span] = field(default_factory=dict)


class _Tracer:
    def __init__(self) -> None:
        self._trace = Trace()
        self._turns: dict[tuple[str, str], _Turn] = {}
        self._turn: _Turn
        self._open: dict[Span, bool] = {}
        """What has yet to end, and whether its start had a time."""
        self._moves_of: dict[Span, Move] = {}
        self._last_moves: dict[Span, Move] = {}
        self._dropped: set[Move] = set()
        self._clock, self._was_reset = Clock(), False
        self._early: list[Event] = []
        """Notes from before the first turn, which wait for it."""
        self._agent = "agent"
        self._handlers: dict[str, Callable[[Event], object]] = {
            "turn_start": self._turn_start,
            "turn_resume": self._turn_resume,
            "turn_end": self._turn_end,
            "llm_call_start": self._model_start,
            "llm_call_end": self._model_end,
            "tool_call_start": self._tool_start,
            "tool_call_end": self._tool_end,
            "delegation_start": self._delegation_start,
            "delegation_end": self._delegation_end,
            "review": self._review,
            "approval_request": self._approval_request,
            "governance_decision": self._decision,
            "steer": self._steer,
        }

    def take(self, event: Event) -> None:
        kind = text(event.get("event"))
        self._trace.session = self._trace.session or text(event.get("session"))
        self._agent = text(event.get("agent")) or self._agent
        if paused := kind in _AFTER_A_PAUSE:
            self._stop_calls()
        self._clock.tick(moment(event), paused=paused)
        if paused and kind.startswith("session_"):
            self._was_reset |= kind == "session_reset"
        elif kind in self._handlers or self._turns:
            self._enter_turn(event, is_new=kind == "turn_start")
            self._handlers.get(kind, self._note)(event)
            self._turn.span.end = self._now
            while self._early:
                self._note(self._early.pop(0))
        else:
            self._early.append(event)

    def finish(self) -> Trace:
        self._stop_calls()
        for event in self._early:
            self._enter_turn(event, is_new=False)
            self._note(event)
        for turn in self._trace.turns:
            add_up(turn, timed=self._clock.last_moment is not None)
        moves, self._trace.moves = self._trace.moves, []
        cut_off = {move: turn for turn, move in self._last_moves.items() if turn.status == UNFINISHED}
        for move in moves:
            self._trace.moves += [] if move in self._dropped else [move]
            if ended := cut_off.get(move):
                self._trace.moves.append(Move("divider", USER, USER, ended, _NO_END, failed=True))
        return self._trace

    @property
    def _now(self) -> float:
        return self._clock.now

    def _stop_calls(self) -> None:
        """The process is gone, and what it had under way ran at least until its last event."""
        for span in self._open:
            span.end = self._now
        self._open.clear()

    def _enter_turn(self, event: Event, *, is_new: bool) -> None:
        numeral, path = text(event.get("turn")), text(event.get("id"))
        numeral = numeral or (path.partition("/")[0].partition("!")[0][4:] if path.startswith("turn") else "")
        key = (text(event.get("trace_id")), numeral)
        if not is_new and key in self._turns:
            self._turn = self._turns[key]
        elif is_new or not self._turns or (numeral and self._turn.span.name != f"Turn {numeral}"):
            name = f"Turn {numeral or len(self._trace.turns) + 1}"
            span = Span("turn", name, self._agent, None, self._now, self._now, facts={"agent": self._agent})
            self._turn = self._turns[key] = _Turn(span)
            self._trace.turns.append(span)
            self._move("divider", USER, USER, span, name + ", after a reset" * self._was_reset)
            self._was_reset = False

    def _turn_start(self, event: Event) -> None:
        span = self._turn.span
        span.status, span.given = UNFINISHED, text(event.get("query"))
        span.facts = facts(event) | span.facts
        self._turn.question = self._move("ask", USER, span.lane, span, span.given or "(question)")

    def _turn_resume(self, event: Event) -> None:
        span = self._turn.span
        span.status, span.outcome = UNFINISHED, ""
        pause = self._clock.pause
        self._move("divider", USER, USER, span, f"resumed after {duration(pause)}" if pause else "resumed")

    def _turn_end(self, event: Event) -> None:
        turn, span = self._turn, self._turn.span
        self._clock.catch_up(span.start + (number(event.get("duration_ms")) or 0))
        span.status = text(event.get("status")) or "ok"
        span.outcome = text(event.get("answer")) or text(event.get("error"))
        span.facts = facts(event) | span.facts
        self._reply(self._speaker(turn.lead or span), USER, span, span.ending or "(answer)")
        if turn.lead:
            turn.lead.end = self._now
        self._stop_calls()

    def _model_start(self, event: Event) -> Span:
        turn, agent, path = self._turn, self._owner(event), text(event.get("id"))
        state = mapping(event.get("dp_state"))
        earlier = turn.calls.get(("model", path)) if path else None
        step = earlier[-1].parent if earlier else None
        if step is None:
            count = turn.step_counts[agent] = turn.step_counts.get(agent, 0) + 1
            step = self._span("step", joined(f"Step {count}", text(state.get("phase"))), agent)
            turn.steps[agent, path.rpartition("/")[0]] = step
        return self._begin("model", text(event.get("model")) or "model", step, event)

    def _model_end(self, event: Event) -> None:
        span = self._under_way("model", event) or self._model_start(event)
        tokens, cost = mapping(event.get("tokens")), number(event.get("cost_usd"))
        taken, made = (int(number(tokens.get(way)) or 0) for way in ("in", "out"))
        span.spent = Spent(taken, made, cost, unpriced=cost is None and taken + made > 0)
        span.name = text(event.get("model")) or span.name
        self._end(span, event, reply(event))

    def _tool_start(self, event: Event) -> Span:
        if delegate := self._turn.delegates.get(text(event.get("id"))):
            return delegate  # A resumed turn enters its delegations again.
        span = self._begin("tool", text(event.get("tool")) or "tool", self._step(event), event)
        span.given = arguments(event.get("args"))
        return span

    def _tool_end(self, event: Event) -> None:
        span = self._under_way("tool", event) or self._tool_start(event)
        if span.kind == "tool":
            self._end(span, event, text(event.get("result")))
        elif span.status == UNFINISHED:
            self._delegation_end(event)

    def _review(self, event: Event) -> None:
        path, calls = text(event.get("id")), self._turn.calls
        attempts = calls.get(("tool", path)) or calls.get(("model", path))
        span = attempts[-1] if attempts else None
        if span is None:
            self._note(event)
        elif span.kind != "agent" or event.get("status") == "denied":
            span.status = "rejected" if "rejected" in event else text(event.get("status")) or span.status
            span.outcome = text(event.get("rejected")) or text(event.get("result")) or reply(event)

    def _delegation_start(self, event: Event) -> Span:
        turn, path, member = self._turn, text(event.get("id")), text(event.get("member")) or "member"
        if path in turn.delegates:
            return turn.delegates[path]
        asker, hands_off = self._owner(event), path.endswith("/handoff")
        if span := self._under_way("tool", event) if path else None:
            self._dropped.add(self._moves_of[span])  # The tool call and the delegation are one thing.
            span.facts.pop("args", None)
        else:
            span = self._span("agent", member, asker if hands_off else self._step(event))
        span.kind, span.name, span.lane, span.status = "agent", member, member, UNFINISHED
        span.given, span.facts["asked by"] = text(event.get("task")), asker.lane
        self._open[span] = self._clock.is_set
        if path:
            turn.delegates[path] = span
        else:
            turn.agents[member] = span
        if hands_off:
            turn.handed_to[asker] = span
        self._move("ask", asker.lane, member, span, "hand-off: " * hands_off + (span.given or "(task)"))
        return span

    def _delegation_end(self, event: Event) -> None:
        turn, path = self._turn, text(event.get("id"))
        span = turn.delegates.get(path) if path else turn.agents.get(text(event.get("member")))
        span = span or self._delegation_start(event)
        self._end(span, event, text(event.get("result")))
        if not path.endswith("/handoff") or span.trouble:
            self._reply(
                self._speaker(span), span.facts.get("asked by", turn.span.lane), span, span.ending or "(result)"
            )

    def _approval_request(self, event: Event) -> None:
        span = self._begin("approval", "approval", self._step(event), event)
        call = f"{text(event['tool'])}({arguments(event.get('args'))})" if "tool" in event else ""
        span.status, span.given = "waiting", call or text(event.get("text")) or text(event.get("reason"))
        verb = "retry" if event.get("about") == "interrupted_write" else "approve"
        move = self._moves_of[span]
        move.gesture, move.target, move.said = "ask", USER, f"{verb}? {span.given}"

    def _decision(self, event: Event) -> None:
        decision, reason = text(event.get("decision")), text(event.get("reason"))
        asked = self._turn.calls.get(("approval", text(event.get("id"))))
        if asked and asked[-1].status == "waiting":
            span = asked[-1]
            self._end(span, event | {"status": decision}, reason)
            self._reply(USER, span.lane, span, ": ".join(filter(None, [decision, reason])) or "(decision)")
            return
        span = self._remark(f"rule {text(event.get('rule'))}".strip(), event)
        span.status = "" if decision == "log" else decision
        span.outcome = reason if span.trouble else ": ".join(filter(None, [decision, reason]))

    def _steer(self, event: Event) -> None:
        span = self._remark("steering", event)
        span.outcome = span.facts.pop("text", "")
        move = self._moves_of[span]
        move.gesture, move.source, move.said = "ask", USER, f"steering: {span.outcome}".rstrip(": ")

    def _note(self, event: Event) -> None:
        name, said, found = note(event)
        span = self._remark(name, event)
        span.outcome, span.facts = said, found

    def _remark(self, name: str, event: Event) -> Span:
        span = self._begin("note", name, self._step(event), event)
        self._end(span, event, "")
        span.took = number(event.get("duration_ms"))
        return span

    def _owner(self, event: Event) -> Span:
        turn = self._turn
        for path in _paths_above(text(event.get("id"))):
            if delegate := turn.delegates.get(path):
                if self._agent != delegate.lane:
                    delegate.facts.setdefault("agent", self._agent)
                return delegate
        if self._agent not in turn.agents:
            if turn.lead and self._agent == turn.span.lane:
                return turn.lead
            agent = turn.agents[self._agent] = self._span("agent", self._agent, turn.span)
            agent.lane = self._agent
            if turn.lead is None:
                # A turn is the team's, but the user talks to the member that represents it.
                turn.lead = agent
                if turn.question:
                    turn.question.target = agent.lane
        return turn.agents[self._agent]

    def _step(self, event: Event) -> Span:
        """What a model call leads to belongs to its step. Each parallel branch has steps of its own."""
        agent, steps = self._owner(event), self._turn.steps
        paths = [*_paths_above(text(event.get("id"))), ""]
        return next((steps[agent, path] for path in paths if (agent, path) in steps), agent)

    def _speaker(self, agent: Span) -> str:
        while (receiver := self._turn.handed_to.get(agent)) and receiver.status == "ok":
            agent = receiver
        return agent.lane

    def _span(self, kind: Kind, name: str, parent: Span) -> Span:
        parent.children.append(Span(kind, name, parent.lane, parent, self._now, self._now))
        return parent.children[-1]

    def _move(self, gesture: Gesture, source: str, target: str, span: Span, said: str | None = None) -> Move:
        self._trace.moves.append(Move(gesture, source, target, span, said))
        self._last_moves[self._turn.span] = self._trace.moves[-1]
        return self._trace.moves[-1]

    def _reply(self, source: str, target: str, span: Span, said: str) -> None:
        self._move("reply", source, target, span, said).failed = bool(span.trouble)

    def _key(self, kind: Kind, event: Event) -> tuple[Kind, str]:
        return kind, text(event.get("id")) or (text(event.get("tool")) if kind == "tool" else "")

    def _begin(self, kind: Kind, name: str, parent: Span, event: Event) -> Span:
        span, attempts = self._span(kind, name, parent), self._turn.calls.setdefault(self._key(kind, event), [])
        if event.get("id") and attempts and attempts[-1].status == UNFINISHED:
            attempts[-1].status = "interrupted"
            if self._open.pop(attempts[-1], None) is not None:
                attempts[-1].end = self._now
        attempts.append(span)
        span.status, self._open[span] = UNFINISHED, self._clock.is_set and not text(event.get("event")).endswith("_end")
        self._moves_of[span] = self._move("own", span.lane, span.lane, span)
        span.facts = facts(event) | span.facts
        return span

    def _under_way(self, kind: Kind, event: Event) -> Span | None:
        """Without ids, an end goes to the oldest start, of the same agent if it has one."""
        attempts = self._turn.calls.get(self._key(kind, event), [])
        if event.get("id"):
            return attempts[-1] if attempts and attempts[-1].status == UNFINISHED else None
        attempts[:] = [span for span in attempts if span.status == UNFINISHED]
        return next((span for span in attempts if span.lane == self._agent), attempts[0] if attempts else None)

    def _end(self, span: Span, event: Event, outcome: str) -> None:
        self._clock.catch_up(span.start + (number(event.get("duration_ms")) or 0))
        timed, took = self._open.pop(span, False) and self._clock.is_set, number(event.get("duration_ms"))
        span.end, span.status = self._now, text(event.get("status")) or "ok"
        span.took = span.end - span.start if took is None and timed else took
        if took is not None and span.kind != "agent":
            # A worker's events are stamped when they arrive, which may be all at once.
            span.start = min(span.start, max(span.end - took, self._turn.span.start))
        span.outcome = _HELD if event.get("held") else outcome or text(event.get("error"))
        span.facts = facts(event) | span.facts


def _paths_above(path: str) -> Iterator[str]:
    """After `!` comes the name of a rule, which may hold slashes."""
    path = path.partition("!")[0]
    while path := path.rpartition("/")[0]:
        yield path

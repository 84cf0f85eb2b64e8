"""What a session comes to: a tree of spans for the timeline, and moves in order for the trajectory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

from mas_ctl.plots.labels import amount, counted, duration, isolated, joined, money, short

Kind = Literal["turn", "agent", "step", "model", "tool", "approval", "note"]
Gesture = Literal["divider", "ask", "reply", "own"]
LEVELS = ("team", "agent", "step", "call")
LEGEND = {kind: kind for kind in get_args(Kind)} | {"bad": "problem"}
"""What each style's colour stands for."""
USER = ""
"""The user's lane. No agent has this name."""
UNFINISHED = "unfinished"
_UNTROUBLED = ("", "ok", "approve", "always", "retry")
_LONE_RESULT = re.compile(r'\{"result": ?([^\s,"\[{]+)\}')
_FEW_ROWS = 10
_LEVEL_OF = {"turn": 0, "agent": 1, "step": 2}


@dataclass(slots=True)
class Spent:
    tokens_in: int = 0
    tokens_out: int = 0
    cost: float | None = None
    unpriced: bool = False
    """Some tokens have no price, so `cost` is a floor."""

    def add(self, other: Spent) -> None:
        self.tokens_in += other.tokens_in
        self.tokens_out += other.tokens_out
        self.unpriced |= other.unpriced
        if other.cost is not None:
            self.cost = (self.cost or 0) + other.cost

    @property
    def tokens(self) -> str:
        return f"{amount(self.tokens_in)} → {amount(self.tokens_out)}" if self.tokens_in or self.tokens_out else ""

    @property
    def price(self) -> str:
        return "" if self.cost is None else "≥ " * self.unpriced + money(self.cost)

    def __str__(self) -> str:
        return joined(self.tokens and f"{self.tokens} tokens", self.price)


@dataclass(slots=True, eq=False)
class Span:
    """Times are milliseconds from the start of the turn, less the time that it was suspended or dead."""

    kind: Kind
    name: str
    lane: str
    parent: Span | None
    start: float
    end: float
    took: float | None = None
    status: str = ""
    given: str = ""
    outcome: str = ""
    spent: Spent = field(default_factory=Spent)
    facts: dict[str, str] = field(default_factory=dict)
    children: list[Span] = field(default_factory=list)

    @property
    def level(self) -> int:
        return _LEVEL_OF.get(self.kind, len(LEVELS) - 1)

    @property
    def trouble(self) -> str:
        return "" if self.status in _UNTROUBLED else self.status

    @property
    def ending(self) -> str:
        outcome = self.outcome
        if self.kind == "tool" and (lone := _LONE_RESULT.fullmatch(outcome)):
            outcome = lone[1]
        return ": ".join(filter(None, [self.trouble, outcome.removeprefix("Error: ") if self.trouble else outcome]))

    @property
    def figures(self) -> str:
        return joined(duration(self.took), str(self.spent))

    def title(self, cells: int) -> str:
        """For the timeline. The status comes before the text, where no cut can take it."""
        team = self.facts.get("agent", "") if self.kind == "turn" else ""
        name, trouble = isolated(short(joined(self.name, team), 48)), self.trouble and f" [{short(self.trouble, 16)}]"
        given = isolated(short(self.given or (self.outcome if self.kind == "note" else ""), cells))
        return name + trouble + (given and f": {given}")


@dataclass(slots=True, eq=False)
class Move:
    """A row of the trajectory. Without `said`, it shows its span as that ended."""

    gesture: Gesture
    source: str
    target: str
    span: Span
    said: str | None = None
    failed: bool = False

    @property
    def troubled(self) -> bool:
        return self.failed if self.said is not None else bool(self.span.trouble)

    def label(self, cells: int) -> str:
        if self.said is not None:
            return short(self.said, cells)
        span = self.span
        name, outcome = short(span.name, 48), span.ending
        if span.kind == "tool":
            call = f"{name}({isolated(short(span.given, cells * 2 // 5))})"
            return call + (outcome and f" → {isolated(short(outcome, max(cells - len(call) - 3, 24)))}")
        if span.kind == "model":
            name = joined(name, short(span.facts.get("phase", ""), 24))
        return name + (outcome and f": {isolated(short(outcome, max(cells - len(name) - 2, 24)))}")


@dataclass(slots=True)
class Trace:
    session: str = ""
    turns: list[Span] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)

    @property
    def lanes(self) -> list[str]:
        ends = (lane for move in self.moves if move.gesture != "divider" for lane in (move.source, move.target))
        return list(dict.fromkeys([USER, *ends]))

    @property
    def length(self) -> float:
        """Of the longest turn. Turns share one axis from zero: end to end, a hundred would each be a sliver."""
        return max([1, *(turn.end for turn in self.turns)])

    @property
    def heading(self) -> str:
        who = self.turns[0].facts.get("agent", "") if self.turns else ""
        return joined(short(who, 40), self.session and f"session {short(self.session, 48)}") or "Session"

    @property
    def summary(self) -> str:
        spent, kinds = Spent(), [span.kind for _, span in walk(self.turns)]
        for turn in self.turns:
            spent.add(turn.spent)
        times = [turn.took for turn in self.turns if turn.took is not None]
        calls = [counted(kinds.count(kind), f"{kind} call") for kind in ("model", "tool")]
        delegations = sum("asked by" in span.facts for _, span in walk(self.turns))
        calls += [counted(delegations, "delegation")] if delegations else []
        return joined(counted(len(self.turns), "turn"), *calls, duration(sum(times) if times else None), str(spent))

    def only(self, turns: list[Span]) -> Trace:
        kept = {span for _, span in walk(turns)}
        return Trace(self.session, turns, [move for move in self.moves if move.span in kept])


def walk(spans: Iterable[Span], level: int = len(LEVELS)) -> Iterator[tuple[int, Span]]:
    """Each span down to `level` with its indentation, parents first. A delegate shows even if its step does not."""
    stack = [(0, span) for span in reversed(list(spans))]
    while stack:
        depth, span = stack.pop()
        if shown := span.level <= level:
            yield depth, span
        stack += [(depth + shown, child) for child in reversed(span.children)]


def add_up(turn: Span, *, timed: bool) -> None:
    """Gives each span the time, the tokens and the cost of all that is in it."""
    origin = turn.start
    for _, span in reversed(list(walk([turn]))):
        span.start = min([span.start - origin, *(child.start for child in span.children)])
        span.end = max([span.end - origin, *(child.end for child in span.children)])
        if span.kind in _LEVEL_OF and (timed or span.end > span.start):
            span.took = span.end - span.start
        for child in span.children:
            span.spent.add(child.spent)
    # A team that only passes work on is the turn itself.
    only = turn.children[0] if len(turn.children) == 1 else None
    if only and only.lane == turn.lane and only.children and all(each.kind == "agent" for each in only.children):
        turn.children = only.children


def deepest_level(trace: Trace, rows: int) -> int:
    """The most detail that fits in so many rows, unless that leaves next to nothing to look at."""
    levels = [span.level for _, span in walk(trace.turns)]
    sizes = [sum(each <= level for each in levels) for level in range(len(LEVELS))]
    return next((level for level in range(len(LEVELS) - 1) if sizes[level] >= _FEW_ROWS and sizes[level + 1] > rows), 3)


def lane_name(lane: str) -> str:
    return lane or "User"

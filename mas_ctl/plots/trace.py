"""The data that the plots draw: a tree of rows for the timeline, and a list of rows for the trajectory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

from mas_ctl.plots.labels import amount, bidi_isolated, counted, duration, joined, money, short

RowKind = Literal["turn", "agent", "step", "model", "tool", "approval", "note"]
Shape = Literal["divider", "ask", "reply", "action"]
"""How a trajectory row is drawn: a band across all lanes, an arrow out, an arrow back, or a mark on one lane."""
LEVELS = ("team", "agent", "step", "call")
LEGEND = {kind: kind for kind in get_args(RowKind)} | {"bad": "problem"}
"""The legend's label for each CSS class."""
USER = ""
"""The user's lane. No agent has this name."""
UNFINISHED = "unfinished"
_FINE_STATUSES = ("", "ok", "approve", "always", "retry")
_LONE_RESULT = re.compile(r'\{"result": ?([^\s,"\[{]+)\}')
_FEW_ROWS = 10
_LEVEL_OF = {"turn": 0, "agent": 1, "step": 2}


@dataclass(slots=True)
class TokenCost:
    """The tokens and the cost, in US dollars, of a row and all the rows under it."""

    tokens_in: int = 0
    tokens_out: int = 0
    cost: float | None = None
    unpriced: bool = False
    """Some tokens have no known price, so `cost` is a lower bound."""

    def add(self, other: TokenCost) -> None:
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
class TimelineRow:
    """A turn, an agent's task, a step, a call, an approval or a note.

    `start` and `end` are milliseconds from the start of the turn, without the time that it was suspended or not
    running. `lane` is the agent that it belongs to, and `fields` are the other event fields that the HTML page lists.
    """

    kind: RowKind
    name: str
    lane: str
    parent: TimelineRow | None
    start: float
    end: float
    duration_ms: float | None = None
    status: str = ""
    input: str = ""
    output: str = ""
    usage: TokenCost = field(default_factory=TokenCost)
    fields: dict[str, str] = field(default_factory=dict)
    children: list[TimelineRow] = field(default_factory=list)

    @property
    def level(self) -> int:
        return _LEVEL_OF.get(self.kind, len(LEVELS) - 1)

    @property
    def problem(self) -> str:
        """The status if it is a bad one, such as `error` or `denied`. Otherwise empty."""
        return "" if self.status in _FINE_STATUSES else self.status

    @property
    def flag(self) -> str:
        """Goes ahead of the name of a result, a recall or a provider's text that brought in untrusted text."""
        return "[untrusted] " if "untrusted" in self.fields and self.kind in ("tool", "note") else ""

    @property
    def result(self) -> str:
        """The output as a label shows it, after the status if that is a bad one."""
        output = self.output
        if self.kind == "tool" and (lone := _LONE_RESULT.fullmatch(output)):
            output = lone[1]
        return ": ".join(filter(None, [self.problem, output.removeprefix("Error: ") if self.problem else output]))

    @property
    def figures(self) -> str:
        return joined(duration(self.duration_ms), str(self.usage))

    def title(self, cells: int) -> str:
        """The label in the timeline. The status comes before the input, so that truncation cannot hide it."""
        team = self.fields.get("agent", "") if self.kind == "turn" else ""
        name, problem = (
            bidi_isolated(short(joined(self.name, team), 48)),
            self.problem and f" [{short(self.problem, 16)}]",
        )
        input_text = bidi_isolated(short(self.input or (self.output if self.kind == "note" else ""), cells))
        return self.flag + name + problem + (input_text and f": {input_text}")


@dataclass(slots=True, eq=False)
class TrajectoryRow:
    """A row of the sequence diagram, from lane `source` to lane `target`. Without `text`, its label describes `row`."""

    shape: Shape
    source: str
    target: str
    row: TimelineRow
    text: str | None = None
    failed: bool = False

    @property
    def has_problem(self) -> bool:
        return self.failed if self.text is not None else bool(self.row.problem)

    def label(self, cells: int) -> str:
        if self.text is not None:
            return short(self.text, cells)
        row = self.row
        name, output = row.flag + short(row.name, 48), row.result
        if row.kind == "tool":
            call = f"{name}({bidi_isolated(short(row.input, cells * 2 // 5))})"
            return call + (output and f" → {bidi_isolated(short(output, max(cells - len(call) - 3, 24)))}")
        if row.kind == "model":
            name = joined(name, short(row.fields.get("phase", ""), 24))
        return name + (output and f": {bidi_isolated(short(output, max(cells - len(name) - 2, 24)))}")


@dataclass(slots=True)
class Trace:
    """One session, ready to be drawn."""

    session: str = ""
    turns: list[TimelineRow] = field(default_factory=list)
    trajectory: list[TrajectoryRow] = field(default_factory=list)

    @property
    def lanes(self) -> list[str]:
        ends = (lane for entry in self.trajectory if entry.shape != "divider" for lane in (entry.source, entry.target))
        return list(dict.fromkeys([USER, *ends]))

    @property
    def length(self) -> float:
        """The length of the longest turn. All turns start at zero, since end to end a hundred would be slivers."""
        return max([1, *(turn.end for turn in self.turns)])

    @property
    def heading(self) -> str:
        who = self.turns[0].fields.get("agent", "") if self.turns else ""
        return joined(short(who, 40), self.session and f"session {short(self.session, 48)}") or "Session"

    @property
    def summary(self) -> str:
        usage, kinds = TokenCost(), [row.kind for _, row in walk(self.turns)]
        for turn in self.turns:
            usage.add(turn.usage)
        times = [turn.duration_ms for turn in self.turns if turn.duration_ms is not None]
        calls = [counted(kinds.count(kind), f"{kind} call") for kind in ("model", "tool")]
        delegations = sum("asked by" in row.fields for _, row in walk(self.turns))
        calls += [counted(delegations, "delegation")] if delegations else []
        return joined(counted(len(self.turns), "turn"), *calls, duration(sum(times) if times else None), str(usage))

    def only(self, turns: list[TimelineRow]) -> Trace:
        """A trace of just these turns."""
        kept = {row for _, row in walk(turns)}
        return Trace(self.session, turns, [entry for entry in self.trajectory if entry.row in kept])


def walk(rows: Iterable[TimelineRow], level: int = len(LEVELS)) -> Iterator[tuple[int, TimelineRow]]:
    """Yields rows down to `level` with their indentation, parents first. A delegate shows even without its step."""
    stack = [(0, row) for row in reversed(list(rows))]
    while stack:
        depth, row = stack.pop()
        if shown := row.level <= level:
            yield depth, row
        stack += [(depth + shown, child) for child in reversed(row.children)]


def add_up(turn: TimelineRow, *, timed: bool) -> None:
    """Makes a turn's times relative to its start, and adds each row's time, tokens and cost to its ancestors."""
    origin = turn.start
    for _, row in reversed(list(walk([turn]))):
        row.start = min([row.start - origin, *(child.start for child in row.children)])
        row.end = max([row.end - origin, *(child.end for child in row.children)])
        if row.kind in _LEVEL_OF and (timed or row.end > row.start):
            row.duration_ms = row.end - row.start
        for child in row.children:
            row.usage.add(child.usage)
    # A team that only delegates needs no row besides the turn's.
    only = turn.children[0] if len(turn.children) == 1 else None
    if only and only.lane == turn.lane and only.children and all(each.kind == "agent" for each in only.children):
        turn.children = only.children


def deepest_level(trace: Trace, max_rows: int) -> int:
    """The most detailed level that fits in `max_rows`. It goes deeper if that level has fewer than ten rows."""
    levels = [row.level for _, row in walk(trace.turns)]
    sizes = [sum(each <= level for each in levels) for level in range(len(LEVELS))]
    enough = (level for level in range(len(LEVELS) - 1) if sizes[level] >= _FEW_ROWS and sizes[level + 1] > max_rows)
    return next(enough, len(LEVELS) - 1)


def lane_name(lane: str) -> str:
    return lane or "User"

"""Draws a trace as Mermaid text: a sequence diagram for the trajectory, a Gantt chart for the timeline."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import groupby

from mas_ctl.plots.labels import bidi_isolated, counted, joined, short, wrapped
from mas_ctl.plots.trace import LEVELS, USER, Trace, TrajectoryRow, deepest_level, walk

Warn = Callable[[str], None]
_LIMIT = 50_000
"""Mermaid's default `maxTextSize`, in UTF-16 units. It draws nothing that is longer."""
_TOO_LONG = "Mermaid draws at most 50,000 characters, so {}. Use --turn for a part, or --format html for all of it."
_GANTT_ROWS = 200
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*(-[A-WYZa-wyz0-9_][A-Za-z0-9_]*)*")
_KEYWORD = re.compile(
    r"(user|p\d+|box|participant|actor|create|destroy|loop|rect|opt|alt|else|par|par_over|and|critical|option|break"
    r"|end|left|right|links?|properties|details|over|note|(de)?activate|title|acctitle|accdescr|sequencediagram"
    r"|autonumber|off|as|(no)?wrap|constructor|prototype|to(locale)?string|valueof|hasownproperty|isprototypeof"
    r"|propertyisenumerable)\b",
    re.IGNORECASE,
)
# Characters to escape: ends of statements, entities, markup, comments, formulas, placeholders and bidi isolates.
_SPECIAL = re.compile(r"[#;<>&%`\\\ufb02¶\u2068\u2069]|\$(?=\$)")
# Mermaid takes a colon before an entity for a style rule, and a leading `wrap:` for a setting.
_SPECIAL_COLON = re.compile(r":(?=\S*#)|(?<=wrap):|^:", re.IGNORECASE)


def trajectory(trace: Trace, warn: Warn) -> str:
    ids = {
        lane: "User" if lane == USER else lane if _is_plain(lane) else f"p{position}"
        for position, lane in enumerate(trace.lanes)
    }
    head = ["sequenceDiagram", "actor User"] + [
        f"participant {name}" + ("" if name == lane else f" as {_escaped(bidi_isolated(short(lane, 40))) or name}")
        for lane, name in ids.items()
        if lane != USER
    ]
    entries = [entry for entry in trace.trajectory if _needs_row(entry, trace)] or trace.trajectory
    lines = [_statement(entry, ids, 160 if entry.shape == "action" else 256) for entry in entries]
    if _size(head + lines) > _LIMIT:
        lines = list(_folded(entries, ids))
        kept = _without_middle(
            lines, _LIMIT - _size(head), lambda count: f"Note over User: … {count:,} rows left out …"
        )
        warn(_TOO_LONG.format("runs of calls are folded" + ("" if kept == lines else " and the middle is left out")))
        lines = kept
    return "\n    ".join(head + lines) + "\n"


def timeline(trace: Trace, asked: int | None, warn: Warn) -> str:
    """`asked` is an index into LEVELS. With None, the most detailed level that stays readable is used."""
    length = trace.length
    axis = "%S.%L" if length < 20_000 else "%M:%S" if length < 3_600_000 else "%H:%M"
    head = ["gantt", f"title Timeline of {_escaped(trace.heading)}", "dateFormat YYYY-MM-DD HH:mm:ss.SSS"]
    head += [f"axisFormat {axis}", "todayMarker off"]
    level = deepest_level(trace, _GANTT_ROWS) if asked is None else asked
    if asked is None and LEVELS[level] != "call":
        warn(f"the chart stops at the {LEVELS[level]} level, to stay readable. --level call shows everything.")
    lines = []
    for depth, row in walk(trace.turns, level):
        if row.kind == "turn":
            lines.append(f"section {_escaped(short(row.name, 20))}")
        tag = "crit, " if row.problem else {"model": "active, ", "step": "done, "}.get(row.kind, "")
        # The leading marker also keeps a name from reading as a keyword.
        name = _escaped(f"{'›' * (depth + 1)} {joined(row.title(32), row.figures)}").replace(":", "#58;")
        lines.append(f"{name} :{tag}{_date(row.start)}, {_date(max(row.end, row.start + 1))}")
    kept = _without_middle(lines, _LIMIT - _size(head), lambda count: f"section … {count:,} rows left out …")
    if kept != lines:
        warn(_TOO_LONG.format("the middle is left out"))
    return "\n    ".join(head + kept) + "\n"


def _is_plain(name: str) -> bool:
    """Whether an agent's name can be a participant's id as it is."""
    return len(name) <= 40 and bool(_PLAIN_NAME.fullmatch(name)) and not _KEYWORD.match(name)


def _needs_row(entry: TrajectoryRow, trace: Trace) -> bool:
    """Leaves out a lone turn's divider, and ordinary model calls, whose result shows in the next row."""
    row = entry.row
    if entry.shape == "divider":
        return len(trace.turns) > 1 or entry is not trace.trajectory[0]
    is_ordinary = row.kind == "model" and not row.problem and row.fields.get("phase", "think") == "think"
    return not is_ordinary


def _statement(entry: TrajectoryRow, ids: dict[str, str], cells: int) -> str:
    whole = entry.label(cells)
    lines = wrapped(whole, 96 if len(whole) <= 96 else 64, 5)
    label = "<br/>".join(_escaped(bidi_isolated(line) if entry.text else line) for line in lines)
    if entry.shape == "divider":
        return f"Note over {','.join(dict.fromkeys(['User', [*ids.values()][-1]]))}: {label}"
    source, target = ids[entry.source], ids[entry.target]
    if entry.shape == "action" and entry.row.kind != "tool":
        return f"Note over {source}: {label}"
    arrow = ("--" if entry.shape == "reply" else "-") + ("x" if entry.has_problem else ">>")
    return f"{source}{arrow}{target}: {'🔧 ' * (entry.shape == 'action')}{label}"


def _folded(entries: list[TrajectoryRow], ids: dict[str, str]) -> Iterator[str]:
    """Replaces each run of calls with one note for each agent. A failed call keeps its own row."""
    for foldable, run in groupby(entries, lambda entry: entry.shape == "action" and not entry.has_problem):
        by_lane: dict[str, list[TrajectoryRow]] = {}
        for entry in run:
            if foldable:
                by_lane.setdefault(entry.source, []).append(entry)
            else:
                yield _statement(entry, ids, 60)
        for lane, own in by_lane.items():
            names = Counter(short(entry.row.name, 24) for entry in own).most_common()
            tally = short(", ".join(f"{name} ×{count:,}" for name, count in names), 60)
            folded = f"Note over {ids[lane]}: {counted(len(own), 'call')}: {_escaped(tally)}"
            yield folded if len(own) > 1 else _statement(own[0], ids, 60)


def _without_middle(lines: list[str], room: int, gap: Callable[[int], str]) -> list[str]:
    """Drops lines from the middle until the rest fit in `room`, and puts `gap(count)` in their place."""
    if _size(lines) <= room:
        return lines
    room, count = room - _size([gap(len(lines))]), 0
    while (room := room - _size([lines[count], lines[-count - 1]])) >= 0:
        count += 1
    return [*lines[:count], gap(len(lines) - 2 * count), *lines[len(lines) - count :]]


def _size(lines: list[str]) -> int:
    return sum(len(line.encode("utf-16-le")) // 2 + len("\n    ") for line in lines)


def _escaped(text: str) -> str:
    return _SPECIAL_COLON.sub("#58;", _SPECIAL.sub(lambda found: f"#{ord(found[0])};", text))


def _date(milliseconds: float) -> str:
    """A time as a date after a local midnight, so that the axis starts at zero in every time zone."""
    return (datetime(2000, 1, 1) + timedelta(milliseconds=min(milliseconds, 1e14))).isoformat(" ", "milliseconds")

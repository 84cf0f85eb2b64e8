"""Draws a trace as SVG. The font is monospaced, so that the width of a text is known without measuring it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from html import escape

from rich.cells import cell_len

from mas_ctl.plots.labels import bidi_isolated, duration, joined, short, wrapped
from mas_ctl.plots.trace import LEGEND, LEVELS, TimelineRow, Trace, TrajectoryRow, deepest_level, lane_name, walk

_CELL, _LINE, _MARGIN, _TOP = 7.25, 16, 16, 60
_LABEL_CELLS = 72
_REPEAT_LANE_NAMES_PX = 800
_TIMELINE_ROWS, _ROW, _TITLE_CELLS = 400, 20, 58
_COLUMNS = {"Time": 530, "Tokens in → out": 700, "Cost": 796}
_TRACK_LEFT, _TRACK_WIDTH = 812, 560
_UNITS = ((36_000_000, 3_600_000, "h"), (600_000, 60_000, "min"), (1000, 1000, "s"), (0, 1, "ms"))
"""The axis units: the shortest timeline that uses each, its size in milliseconds, and its name."""
_STYLE = """
text{font:12px "DejaVu Sans Mono",Menlo,Consolas,monospace;fill:#1c2430}
.title{font-size:14px}.title,.strong{font-weight:bold}.dim{fill:#5d6877}
.middle{text-anchor:middle}.end{text-anchor:end}
.paper{fill:#fff}.band{fill:#eef1f5}.box{fill:#eef1f5;stroke:#aab4c2}.rule{stroke:#d5dae1}
.ask,.reply{stroke:#1c2430;stroke-width:1.3}line.reply{stroke-dasharray:5 3}path{fill:#1c2430}
.turn{fill:#64748b}.agent{fill:#8b6fd6}.step{fill:#aab4c2}.note{fill:#8793a3}
.model{fill:#2f6fde}.tool{fill:#14966b}.approval{fill:#d98a00}.bad{fill:#c02626}line.bad{stroke:#c02626}
"""


def trajectory(trace: Trace) -> str:
    gap = 200 if len(trace.lanes) <= 7 else 140
    places = {lane: _MARGIN + 44 + position * gap for position, lane in enumerate(trace.lanes)}
    starts = [min(places[entry.source], places[entry.target]) for entry in trace.trajectory if entry.shape != "divider"]
    width = max(max(starts, default=0) + _LABEL_CELLS * _CELL + 32, max(places.values()) + gap / 2 + _MARGIN)
    rows, y, named_at = [*_lane_names(places, gap, _TOP)], _TOP + 34, _TOP
    for entry in trace.trajectory:
        # In a picture that is taller than the screen, the names at the top are out of sight.
        if y - named_at > _REPEAT_LANE_NAMES_PX:
            rows += _lane_names(places, gap, y)
            y, named_at = y + 34, y
        drawn, height = _divider(entry, y, width) if entry.shape == "divider" else _entry(entry, places, y)
        rows.append(drawn)
        y += height
    lifelines = [f'<line class="rule" x1="{x}" x2="{x}" y1="{_TOP}" y2="{y}"/>' for x in places.values()]
    return _document(trace, "", width, y + _MARGIN, lifelines + rows)


def timeline(trace: Trace, asked: int | None, warn: Callable[[str], None]) -> str:
    """`asked` is an index into LEVELS. With None, the most detailed level that stays readable is used."""
    level = deepest_level(trace, _TIMELINE_ROWS) if asked is None else asked
    if asked is None and LEVELS[level] != "call":
        warn(f"the rows stop at the {LEVELS[level]} level, with calls drawn inside them. --level call shows each.")
    length = trace.length
    width = _TRACK_LEFT + _TRACK_WIDTH + 2 * _MARGIN

    def place(time: float) -> float:
        return _TRACK_LEFT + _TRACK_WIDTH * time / length

    top = y = _TOP + 2 * _ROW
    bands, rows = [], [*_legend(), *(_text(x, top - 6, name, "dim end") for name, x in _COLUMNS.items())]
    for depth, row in walk(trace.turns, level):
        if row.kind == "turn":
            bands.append(_rect(0, y, width, _ROW, "band"))
        rows.append(f"<g>{''.join(_timeline_row(row, depth, y, level, place))}</g>")
        y += _ROW
    for time, label in _ticks(length):
        x = round(place(time), 1)
        bands += [f'<line class="rule" x1="{x}" x2="{x}" y1="{top}" y2="{y}"/>', _text(x, top - 6, label, "dim middle")]
    return _document(trace, "Timeline of ", width, y + _MARGIN, bands + rows)


def _lane_names(places: dict[str, int], gap: int, y: float) -> Iterator[str]:
    for lane, x in places.items():
        name = short(lane_name(lane), int((gap - 24) / _CELL))
        half = cell_len(name) * _CELL / 2 + 8
        yield _rect(x - half, y, 2 * half, 24, "box") + _text(x, y + 16, bidi_isolated(name), "strong middle")


def _divider(entry: TrajectoryRow, y: float, width: float) -> tuple[str, int]:
    label = entry.label(72)
    label = joined(label, entry.row.figures if label.startswith(entry.row.name) else "")
    return _rect(0, y, width, 22, "band") + _text(_MARGIN, y + 15, label, "strong" + " bad" * entry.has_problem), 30


def _entry(entry: TrajectoryRow, places: dict[str, int], y: float) -> tuple[str, int]:
    """The SVG of one arrow or action in the trajectory, and its height."""
    row, source, target = entry.row, places[entry.source], places[entry.target]
    left, bad, is_action = min(source, target) + 10, " bad" * entry.has_problem, entry.shape == "action"
    if is_action:
        most = 1 if row.kind == "model" and not bad else 2
        lines = wrapped(entry.label(_LABEL_CELLS * most), _LABEL_CELLS, most)
    else:
        lines = [bidi_isolated(line) for line in wrapped(entry.label(_LABEL_CELLS * 4), _LABEL_CELLS, 4)]
    style = bad or ("dim" if row.kind == "model" else "")
    pieces = [(0, at, line, style) for at, line in enumerate(lines)]
    if is_action and row.figures:
        after = cell_len(lines[-1]) + 2
        spot = (after, len(lines) - 1) if after + len(row.figures) <= _LABEL_CELLS else (0, len(lines))
        pieces.append((*spot, row.figures, "dim"))
    height, cells = (pieces[-1][1] + 1) * _LINE, max(column + cell_len(line) for column, _, line, _ in pieces)
    parts = [_rect(left - 2, y, cells * _CELL + 4, height, "paper")]
    parts += [_text(left + column * _CELL, y + 12 + at * _LINE, line, style) for column, at, line, style in pieces]
    if is_action:
        parts.append(f'<circle class="{row.kind}{bad}" cx="{source}" cy="{y + 8}" r="4.5"/>')
    else:
        at, back = y + height + 5, 9 if target < source else -9
        parts.append(f'<line class="{entry.shape}{bad}" x1="{source}" x2="{target}" y1="{at}" y2="{at}"/>')
        parts.append(f'<path class="{bad.strip()}" d="M{target} {at}l{back} -4v8z"/>')
    tip = _tooltip(entry.label(600)) if any("…" in line for line in lines) else ""
    return f"<g>{tip}{''.join(parts)}</g>", height + (6 if is_action else 16)


def _timeline_row(row: TimelineRow, depth: int, y: float, level: int, place: Callable[[float], float]) -> Iterator[str]:
    indent, title = min(depth, 12) * 2, row.title(300)
    cells = _TITLE_CELLS - indent
    if cell_len(title) > cells:
        yield _tooltip(title)
    style = " ".join(filter(None, ["strong" * (row.level < 2), "bad" * bool(row.problem)]))
    yield _text(_MARGIN + indent * _CELL, y + 14, wrapped(title, cells, 1)[0], style)
    for x, figure in zip(
        _COLUMNS.values(), (duration(row.duration_ms), row.usage.tokens, row.usage.price), strict=True
    ):
        yield _text(x, y + 14, figure, "end") if figure else ""

    def bar(each: TimelineRow, top: int, height: int, thinnest: int) -> str:
        left, right = round(place(each.start)), round(place(each.end))
        return _rect(left, y + top, max(right - left, thinnest), height, each.kind + " bad" * bool(each.problem))

    yield bar(row, 3, 14, 2)
    # Model calls get a stripe of their own, or at this scale many quick tool calls would paint over them.
    calls = sorted(_folded_calls(row, level), key=lambda call: bool(call.problem))
    yield from dict.fromkeys(bar(call, 7 if call.kind == "model" else 12, 5, 1) for call in calls)


def _folded_calls(row: TimelineRow, level: int) -> Iterator[TimelineRow]:
    """The calls below `level` that are drawn inside this row's bar, because they have no row of their own."""
    stack = [row]
    while stack:
        hidden = [child for child in stack.pop().children if child.level > level]
        stack += hidden
        yield from (each for each in hidden if LEVELS[each.level] == "call")


def _ticks(length: float) -> Iterator[tuple[float, str]]:
    """The times and labels of the axis, at round intervals."""
    _, unit, name = next(each for each in _UNITS if length >= each[0])
    rough = max(length / 7, 1) / unit
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    for count in range(int(length / unit / step) + 1):
        yield count * step * unit, f"{count * step:g} {name}" if count else "0"


def _legend() -> Iterator[str]:
    x: float = _MARGIN
    for kind, name in LEGEND.items():
        yield _rect(x, _TOP - 2, 10, 10, kind) + _text(x + 14, _TOP + 7, name, "dim")
        x += len(name) * _CELL + 30


def _document(trace: Trace, prefix: str, width: float, height: float, parts: list[str]) -> str:
    heading, summary = prefix + trace.heading, trace.summary
    width = math.ceil(max(width, max(cell_len(heading) * 14 / 12, len(summary)) * _CELL + 2 * _MARGIN))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
    )
    head = [opening, _tooltip(heading), f"<style>{_STYLE}</style>", _rect(0, 0, width, height, "paper")]
    head += [_text(_MARGIN, 24, heading, "title"), _text(_MARGIN, 44, summary, "dim")]
    return "\n".join([*head, *parts, "</svg>\n"])


def _rect(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect class="{style}" x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}"/>'


def _text(x: float, y: float, line: str, style: str) -> str:
    named = f' class="{style.strip()}"' if style else ""
    return f'<text{named} x="{x:.0f}" y="{y:.0f}">{_escaped(line)}</text>'


def _tooltip(line: str) -> str:
    return f"<title>{_escaped(line)}</title>"


def _escaped(line: str) -> str:
    """Escapes text for XML. Bidi isolates become character references, since printing would escape the raw ones."""
    return escape(line, quote=False).replace("\u2068", "&#x2068;").replace("\u2069", "&#x2069;")

"""Both pictures as SVG. The type is monospaced, so that we know how wide a text is without a font at hand."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from html import escape

from rich.cells import cell_len

from mas_ctl.plots.labels import duration, isolated, joined, short, wrapped
from mas_ctl.plots.trace import LEGEND, LEVELS, Move, Span, Trace, deepest_level, lane_name, walk

_CELL, _LINE, _MARGIN, _TOP = 7.25, 16, 16, 60
_LABEL_CELLS = 72
_NAMES_AGAIN_AFTER = 800
_TIMELINE_ROWS, _ROW, _TITLE_CELLS = 400, 20, 58
_COLUMNS = {"Time": 530, "Tokens in → out": 700, "Cost": 796}
_TRACK_LEFT, _TRACK_WIDTH = 812, 560
_UNITS = ((36_000_000, 3_600_000, "h"), (600_000, 60_000, "min"), (1000, 1000, "s"), (0, 1, "ms"))
"""From which length on an axis counts in which unit."""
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
    starts = [min(places[move.source], places[move.target]) for move in trace.moves if move.gesture != "divider"]
    width = max(max(starts, default=0) + _LABEL_CELLS * _CELL + 32, max(places.values()) + gap / 2 + _MARGIN)
    rows, y, named_at = [*_lane_names(places, gap, _TOP)], _TOP + 34, _TOP
    for move in trace.moves:
        # In a picture that is taller than the screen, the names at the top are out of sight.
        if y - named_at > _NAMES_AGAIN_AFTER:
            rows += _lane_names(places, gap, y)
            y, named_at = y + 34, y
        drawn, height = _divider(move, y, width) if move.gesture == "divider" else _move(move, places, y)
        rows.append(drawn)
        y += height
    lifelines = [f'<line class="rule" x1="{x}" x2="{x}" y1="{_TOP}" y2="{y}"/>' for x in places.values()]
    return _picture(trace, "", width, y + _MARGIN, lifelines + rows)


def timeline(trace: Trace, asked: int | None, warn: Callable[[str], None]) -> str:
    level = deepest_level(trace, _TIMELINE_ROWS) if asked is None else asked
    if asked is None and LEVELS[level] != "call":
        warn(f"the rows stop at the {LEVELS[level]} level, with calls drawn inside them. --level call shows each.")
    length = trace.length
    width = _TRACK_LEFT + _TRACK_WIDTH + 2 * _MARGIN

    def place(time: float) -> float:
        return _TRACK_LEFT + _TRACK_WIDTH * time / length

    top = y = _TOP + 2 * _ROW
    bands, rows = [], [*_legend(), *(_text(x, top - 6, name, "dim end") for name, x in _COLUMNS.items())]
    for depth, span in walk(trace.turns, level):
        if span.kind == "turn":
            bands.append(_rect(0, y, width, _ROW, "band"))
        rows.append(f"<g>{''.join(_timeline_row(span, depth, y, level, place))}</g>")
        y += _ROW
    for time, label in _ticks(length):
        x = round(place(time), 1)
        bands += [f'<line class="rule" x1="{x}" x2="{x}" y1="{top}" y2="{y}"/>', _text(x, top - 6, label, "dim middle")]
    return _picture(trace, "Timeline of ", width, y + _MARGIN, bands + rows)


def _lane_names(places: dict[str, int], gap: int, y: float) -> Iterator[str]:
    for lane, x in places.items():
        name = short(lane_name(lane), int((gap - 24) / _CELL))
        half = cell_len(name) * _CELL / 2 + 8
        yield _rect(x - half, y, 2 * half, 24, "box") + _text(x, y + 16, isolated(name), "strong middle")


def _divider(move: Move, y: float, width: float) -> tuple[str, int]:
    label = move.label(72)
    label = joined(label, move.span.figures if label.startswith(move.span.name) else "")
    return _rect(0, y, width, 22, "band") + _text(_MARGIN, y + 15, label, "strong" + " bad" * move.troubled), 30


def _move(move: Move, places: dict[str, int], y: float) -> tuple[str, int]:
    span, source, target = move.span, places[move.source], places[move.target]
    left, bad, is_own = min(source, target) + 10, " bad" * move.troubled, move.gesture == "own"
    if is_own:
        most = 1 if span.kind == "model" and not bad else 2
        lines = wrapped(move.label(_LABEL_CELLS * most), _LABEL_CELLS, most)
    else:
        lines = [isolated(line) for line in wrapped(move.label(_LABEL_CELLS * 4), _LABEL_CELLS, 4)]
    style = bad or ("dim" if span.kind == "model" else "")
    pieces = [(0, at, line, style) for at, line in enumerate(lines)]
    if is_own and span.figures:
        after = cell_len(lines[-1]) + 2
        spot = (after, len(lines) - 1) if after + len(span.figures) <= _LABEL_CELLS else (0, len(lines))
        pieces.append((*spot, span.figures, "dim"))
    height, cells = (pieces[-1][1] + 1) * _LINE, max(column + cell_len(line) for column, _, line, _ in pieces)
    parts = [_rect(left - 2, y, cells * _CELL + 4, height, "paper")]
    parts += [_text(left + column * _CELL, y + 12 + at * _LINE, line, style) for column, at, line, style in pieces]
    if is_own:
        parts.append(f'<circle class="{span.kind}{bad}" cx="{source}" cy="{y + 8}" r="4.5"/>')
    else:
        at, back = y + height + 5, 9 if target < source else -9
        parts.append(f'<line class="{move.gesture}{bad}" x1="{source}" x2="{target}" y1="{at}" y2="{at}"/>')
        parts.append(f'<path class="{bad.strip()}" d="M{target} {at}l{back} -4v8z"/>')
    tip = _tip(move.label(600)) if any("…" in line for line in lines) else ""
    return f"<g>{tip}{''.join(parts)}</g>", height + (6 if is_own else 16)


def _timeline_row(span: Span, depth: int, y: float, level: int, place: Callable[[float], float]) -> Iterator[str]:
    indent, title = min(depth, 12) * 2, span.title(300)
    cells = _TITLE_CELLS - indent
    if cell_len(title) > cells:
        yield _tip(title)
    style = " ".join(filter(None, ["strong" * (span.level < 2), "bad" * bool(span.trouble)]))
    yield _text(_MARGIN + indent * _CELL, y + 14, wrapped(title, cells, 1)[0], style)
    for x, figure in zip(_COLUMNS.values(), (duration(span.took), span.spent.tokens, span.spent.price), strict=True):
        yield _text(x, y + 14, figure, "end") if figure else ""

    def bar(each: Span, top: int, height: int, thinnest: int) -> str:
        left, right = round(place(each.start)), round(place(each.end))
        return _rect(left, y + top, max(right - left, thinnest), height, each.kind + " bad" * bool(each.trouble))

    yield bar(span, 3, 14, 2)
    # Model calls get a stripe of their own, or at this scale many quick tool calls would paint over them.
    calls = sorted(_folded_calls(span, level), key=lambda call: bool(call.trouble))
    yield from dict.fromkeys(bar(call, 7 if call.kind == "model" else 12, 5, 1) for call in calls)


def _folded_calls(span: Span, level: int) -> Iterator[Span]:
    """Those that have no row, and no nearer row to be drawn in."""
    stack = [span]
    while stack:
        hidden = [child for child in stack.pop().children if child.level > level]
        stack += hidden
        yield from (each for each in hidden if LEVELS[each.level] == "call")


def _ticks(length: float) -> Iterator[tuple[float, str]]:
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


def _picture(trace: Trace, prefix: str, width: float, height: float, parts: list[str]) -> str:
    heading, summary = prefix + trace.heading, trace.summary
    width = math.ceil(max(width, max(cell_len(heading) * 14 / 12, len(summary)) * _CELL + 2 * _MARGIN))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
    )
    head = [opening, _tip(heading), f"<style>{_STYLE}</style>", _rect(0, 0, width, height, "paper")]
    head += [_text(_MARGIN, 24, heading, "title"), _text(_MARGIN, 44, summary, "dim")]
    return "\n".join([*head, *parts, "</svg>\n"])


def _rect(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect class="{style}" x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}"/>'


def _text(x: float, y: float, line: str, style: str) -> str:
    named = f' class="{style.strip()}"' if style else ""
    return f'<text{named} x="{x:.0f}" y="{y:.0f}">{_escaped(line)}</text>'


def _tip(line: str) -> str:
    return f"<title>{_escaped(line)}</title>"


def _escaped(line: str) -> str:
    """The isolates are references, because a terminal would be shown escapes in their place."""
    return escape(line, quote=False).replace("\u2068", "&#x2068;").replace("\u2069", "&#x2069;")

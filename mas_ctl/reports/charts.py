"""Bar charts as inline SVG."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from mas_runtime.core.display import one_line

_WIDTH, _ROW, _LONGEST_NAME = 460, 42, 36
_COLOURS = 6


class Bar(NamedTuple):
    name: str
    label: str
    value: float | None
    interval: tuple[float, float] | None = None


def bar_chart(title: str, caption: str, bars: Sequence[Bar], top: float | None = None) -> str:
    """Returns a figure of labelled horizontal bars. The scale runs from zero to `top`, or to the largest value."""
    top = top or max(max(bar.value or 0, *(bar.interval or (0,))) for bar in bars) or 1
    rows = "".join(_row(bar, at, (_WIDTH - 2) / top) for at, bar in enumerate(bars))
    description = escape(f"{title}. " + "; ".join(f"{bar.name}: {bar.label}" for bar in bars))
    return (
        f"<figure><figcaption><b>{escape(title)}</b> {escape(caption)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_ROW * len(bars)}" role="img" aria-label="{description}">{rows}</svg></figure>'
    )


def _row(bar: Bar, at: int, scale: float) -> str:
    parts = [
        f'<text y="14">{escape(one_line(bar.name, _LONGEST_NAME))}<title>{escape(bar.name)}</title></text>',
        f'<text class="figure" x="{_WIDTH - 2}" y="14">{escape(bar.label)}</text>',
        f'<rect class="track" x="1" y="20" width="{_WIDTH - 2}" height="14"/>',
        f'<rect class="bar c{at % _COLOURS}" x="1" y="20" width="{(bar.value or 0) * scale:.1f}" height="14"/>',
    ]
    if bar.interval:
        low, high = (f"{1 + each * scale:.1f}" for each in bar.interval)
        parts.append(f'<path class="span" d="M{low} 22v10m0-5H{high}m0-5v10"/>')
    return f'<g transform="translate(0 {at * _ROW})">{"".join(parts)}</g>'

"""One HTML file with both views. The session is data in it, which page.js only ever shows as text."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from functools import cache
from pathlib import Path

from mas_ctl.plots.labels import duration, short, visible
from mas_ctl.plots.trace import LEGEND, Span, Trace, deepest_level, lane_name, walk

_LONGEST_TEXT = 20_000
_OPEN_ROWS = 300
_GIVEN = {"turn": "question", "agent": "task", "approval": "about"}
_OUTCOME = {"turn": "answer", "model": "reply", "approval": "reason", "note": "text"}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none';style-src '{css_hash}';script-src '{js_hash}'">
<title>{heading}</title><style>{css}</style>
<header><h1>{heading}</h1><p>{summary}</p><nav>
<button id="trajectory">Trajectory</button><button id="timeline">Timeline</button>
<input id="find" type="search" placeholder="Find in any text" aria-label="Find in any text">
<select id="lane" aria-label="Agent"><option value="">All agents</option></select>
<label><input id="trouble" type="checkbox"> Problems only</label>
<select id="level" aria-label="Level"><option>Team<option>Agent<option>Step<option>Call</select>
<button id="zoom">Zoom to selection</button><button id="whole">Zoom out</button><output id="count"></output>
</nav><p id="legend">{legend}</p></header>
<noscript>This page needs JavaScript. <code>--format svg</code> does not.</noscript>
<main><section id="view" tabindex="0" aria-label="Rows; the arrow keys select"><div id="head"></div><div id="rows">
</div></section><aside id="details" aria-live="polite" hidden></aside></main>
<script id="data" type="application/json">{data}</script><script>{js}</script></html>
"""


def page(trace: Trace, view: str, level: int | None = None) -> str:
    """`view` is the one that shows first: `trajectory` or `timeline`."""
    rows, lanes = list(walk(trace.turns)), {lane: position for position, lane in enumerate(trace.lanes)}
    positions = {span: position for position, (_, span) in enumerate(rows)}
    data = {
        "view": view,
        "level": deepest_level(trace, _OPEN_ROWS) if level is None else level,
        "length": trace.length,
        "lanes": [short(lane_name(lane), 60) for lane in lanes],
        "spans": [_row(span, depth) | {"lane": lanes.get(span.lane, -1)} for depth, span in rows],
        "moves": [
            [move.gesture, lanes[move.source], lanes[move.target], positions[move.span], move.label(200), move.troubled]
            for move in trace.moves
        ],
    }
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return _PAGE.format(
        heading=html.escape(trace.heading),
        summary=html.escape(trace.summary),
        legend="".join(f'<span class="{kind}">{name}</span>' for kind, name in LEGEND.items()),
        data=text.replace("<", "\\u003c").replace(">", "\\u003e"),
        **_asset("css"),
        **_asset("js"),
    )


def _row(span: Span, depth: int) -> dict[str, object]:
    given = "" if span.kind == "tool" else span.given  # A tool's are in `args`, with their names.
    texts = [(_GIVEN.get(span.kind, ""), given), (_OUTCOME.get(span.kind, "result"), span.outcome)]
    return {
        "kind": span.kind,
        "depth": depth,
        "title": span.title(100),
        "from": round(span.start, 1),
        "to": round(span.end, 1),
        "bad": int(bool(span.trouble)),
        "figures": [duration(span.took), span.spent.tokens, span.spent.price],
        "facts": [[short(name, 60), _whole(value)] for name, value in [*texts, *span.facts.items()] if value],
    }


def _whole(text: str) -> str:
    left = len(text) - _LONGEST_TEXT
    return visible(text[:_LONGEST_TEXT]) + (f"… ({left:,} more characters are in the log)" if left > 0 else "")


@cache
def _asset(kind: str) -> dict[str, str]:
    """Without indentation and comments: an experiment's report has a page for every run."""
    lines = map(str.strip, Path(__file__).with_name(f"page.{kind}").read_text("utf-8").splitlines())
    text = "\n".join(line for line in lines if line and not line.startswith("//"))
    return {kind: text, f"{kind}_hash": "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}

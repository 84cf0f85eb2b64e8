"""Draws a trace as one HTML file with both views. The session is embedded as JSON, which page.js shows only as text."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from mas_ctl.plots.labels import duration, short
from mas_ctl.plots.trace import LEGEND, TimelineRow, Trace, deepest_level, lane_name, walk
from mas_runtime.core.display import xml_safe
from mas_runtime.core.models import ModelRequest
from mas_runtime.sessions.requests import message_text, settings_text

_LONGEST_TEXT = 20_000
_OPEN_ROWS = 300
_INPUT_NAMES = {"turn": "question", "agent": "task", "approval": "about"}
_OUTPUT_NAMES = {"turn": "answer", "model": "reply", "approval": "reason", "note": "text"}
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


def page(trace: Trace, view: str, level: int | None = None, requests: Mapping[str, ModelRequest] | None = None) -> str:
    """`view` is the view that the page opens on: `trajectory` or `timeline`. `requests` are by effect id."""
    table = _RequestTable(requests or {})
    rows, lanes = list(walk(trace.turns)), {lane: position for position, lane in enumerate(trace.lanes)}
    positions = {row: position for position, (_, row) in enumerate(rows)}
    data = {
        "view": view,
        "level": deepest_level(trace, _OPEN_ROWS) if level is None else level,
        "length": trace.length,
        "lanes": [short(lane_name(lane), 60) for lane in lanes],
        "spans": [_row(row, depth) | {"lane": lanes.get(row.lane, -1)} | table.add(row) for depth, row in rows],
        "messages": table.entries,
        "arrows": [
            [each.shape, lanes[each.source], lanes[each.target], positions[each.row], each.label(200), each.has_problem]
            for each in trace.trajectory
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


class _RequestTable:
    """Holds each message of the requests once. A row lists its request as ranges of `entries`."""

    def __init__(self, requests: Mapping[str, ModelRequest]) -> None:
        self._requests = requests
        self._numbers: dict[object, int] = {}
        self.entries: list[tuple[str, str]] = []

    def add(self, row: TimelineRow) -> dict[str, object]:
        request = self._requests.get(row.fields.get("id", "")) if row.kind == "model" else None
        if request is None:
            return {}
        settings = settings_text({**request, "model": row.name})
        ranges: list[list[int]] = []
        for message in (None, *request["messages"]):
            number = self._numbers.setdefault(id(message) if message else settings, len(self.entries))
            if number == len(self.entries):
                name, text = (message["role"], message_text(message)) if message else ("settings", settings)
                self.entries.append((name, _field_text(text, "in the session")))
            if ranges and ranges[-1][1] == number:
                ranges[-1][1] += 1
            else:
                ranges.append([number, number + 1])
        return {"request": ranges}


def _row(row: TimelineRow, depth: int) -> dict[str, object]:
    """A timeline row as page.js reads it."""
    input_text = "" if row.kind == "tool" else row.input  # A tool's input is in its `args` field.
    texts = [(_INPUT_NAMES.get(row.kind, ""), input_text), (_OUTPUT_NAMES.get(row.kind, "result"), row.output)]
    return {
        "kind": row.kind,
        "depth": depth,
        "title": row.title(100),
        "from": round(row.start, 1),
        "to": round(row.end, 1),
        "bad": int(bool(row.problem)),
        "figures": [duration(row.duration_ms), row.usage.tokens, row.usage.price],
        "fields": [[short(name, 60), _field_text(value)] for name, value in [*texts, *row.fields.items()] if value],
    }


def _field_text(text: str, where: str = "in the log") -> str:
    left = len(text) - _LONGEST_TEXT
    return xml_safe(text[:_LONGEST_TEXT]) + (f"… ({left:,} more characters are {where})" if left > 0 else "")


@cache
def _asset(kind: str) -> dict[str, str]:
    """The CSS or the script, and its hash for the content security policy.

    Indentation and comments are removed, because an experiment's report embeds a page for every run.
    """
    lines = map(str.strip, Path(__file__).with_name(f"page.{kind}").read_text("utf-8").splitlines())
    text = "\n".join(line for line in lines if line and not line.startswith("//"))
    return {kind: text, f"{kind}_hash": "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}

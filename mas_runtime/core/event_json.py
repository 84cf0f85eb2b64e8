"""Serialises events. The journal holds them whole; the event log and listeners get a filtered view."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import cast

import orjson

from mas_runtime.core.events import Event, PatternNote

# Needed to resume. They are too bulky or too private for the event log, or of no use there.
_JOURNAL_ONLY = frozenset(
    {
        *("request", "forked_writes"),
        *("plan", "folder", "attachments", "history", "redo", "pool", "relayed", "lost", "pools", "member_memories"),
        *("asks", "continuation", "replies"),
        *("images", "uncut"),
        *("origin", "cancelled"),
        *("doubt", "grant", "settles", "settles_for", "limits", "require", "layout", "refused", "partial_answer"),
        "keeps_marks",
    }
)
# Left out of an event that governance holds back. What it lets through comes with the `review` event.
_UNDER_REVIEW = _JOURNAL_ONLY | {"result", "sources", "message", "reasoning"}

# The fields kept with `trace_content: false`. It is an allow-list, so that a new field is left out by default.
_FREE_OF_CONTENT = frozenset(
    {
        *("v", "event", "timestamp", "agent", "session", "trace_id", "seq", "id", "turn", "plan_digest"),
        *("model", "tokens", "cost_usd", "finish", "messages", "total_tokens", "usage", "duration_ms", "dp_state"),
        *("tool", "effect", "status", "timed_out", "no_reply", "attempt", "wait_s", "error_type", "member"),
        *("from", "to"),
        *("hook", "rule", "decision", "by", "about", "count", "cached", "provider", "ran", "traceparent", "call_id"),
        "untrusted",
    }
)
_WITH_IDENTITY = _FREE_OF_CONTENT | {"user", "approver"}


_as_any_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode
_ONLY_JSON = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME


def as_text(value: object) -> str:
    """Compact JSON."""
    try:
        return orjson.dumps(value, option=_ONLY_JSON).decode()
    except TypeError:  # Half a surrogate pair, a number past 64 bits, or an object that is no JSON.
        return _as_any_text(value)


def timestamp() -> str:
    second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_to_the_second(second)}.{millisecond:03}Z"


@lru_cache(maxsize=1)
def _to_the_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def as_line(event: Mapping[str, object] | str) -> bytes:
    """One line of a JSON Lines file. A lone surrogate, which UTF-8 cannot hold, comes out as its JSON escape."""
    text = event if isinstance(event, str) else as_text(event)
    if not text.isascii():  # To some readers, these end a line.
        text = text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")
    return text.encode("utf-8", "backslashreplace") + b"\n"


def trace_view(event: Event, *, with_content: bool, with_identity: bool = False) -> Event:
    """The event without its journal-only fields. Without content, even fields that its type requires may be gone."""
    if not with_content:
        is_a_choice = event["event"] == "pattern_note" and _is_a_choice(event)
        shown = _WITH_IDENTITY if with_identity else _FREE_OF_CONTENT
        shown = shown | {"details"} if is_a_choice else shown
        return cast(Event, {key: value for key, value in event.items() if key in shown})
    private = _UNDER_REVIEW if event.get("held") else _JOURNAL_ONLY
    if private.isdisjoint(event):
        return event
    return cast(Event, {key: value for key, value in event.items() if key not in private})


def _is_a_choice(note: PatternNote) -> bool:
    """`auto` and `route` choose among names from the manifest. Other patterns' notes may quote a user or a model."""
    return note["dp_state"]["pattern"] in ("auto", "route") and note["details"].keys() == {"choice", "by"}

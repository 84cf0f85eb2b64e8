"""Reads the fields of logged events. Other programs write logs too, so any field may be missing or of another type."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any, cast

from mas_runtime.core.events import Event

RawEvent = dict[str, Any]
"""An event as a log has it, unchecked."""
_LARGEST = 1e15
_UNIX_SECONDS_END = 1e11
_ENVELOPE = frozenset({"v", "event", "timestamp", "agent", "session", "trace_id", "seq", "id", "dp_state", "kept"})
_NOT_EXTRA = _ENVELOPE | {
    *("query", "answer", "task", "result", "message", "error", "status", "tool", "model", "member", "tokens", "held"),
    *("cost_usd", "duration_ms", "usage", "turn", "digest", "grant", "ran", "call_id", "pending", "doubt", "decision"),
    # Journal-only fields, which no plot may show.
    *("plan", "folder", "attachments", "history", "redo", "pool", "relayed", "lost", "request"),
}
_NOTES = {
    "memory_recall": ("recalled", "memories"),
    "memory_write": ("remembered", "count"),
    "member_memory": ("member's memory", "entries"),
    "context_provided": ("context", "text"),
    "summary": ("summary", "text"),
    "pattern_note": ("note", "details"),
    "llm_retry": ("retry", "error"),
    "model_fallback": ("fallback", "cause"),
    "warning": ("warning", "message"),
}


class EventNormalizer:
    """Gives one turn's events the fields that the span tree reads, as strings, and makes up missing ids.

    Without ids, an end belongs to the oldest start of its kind, preferably by the same agent. A member's work belongs
    to the latest delegation to it.
    """

    def __init__(self) -> None:
        self._count = 0
        self._started: dict[tuple[str, str], dict[str, str]] = {}
        """For each kind of call, the ids that have no end yet, and the agent of each."""
        self._delegations: dict[str, str] = {}

    def normalize(self, event: RawEvent, agent: str) -> Event:
        keys = ("event", "id", "model", "tool", "member", "status", "decision")
        fields = {key: value for key in keys if (value := text(event.get(key)))}
        fields = {"event": "", "agent": agent} | fields
        fields["id"] = fields.get("id") or self._make_id(fields)
        return cast(Event, fields)  # The tree reads no other field, and lets the rest of these be missing.

    def _make_id(self, fields: dict[str, str]) -> str:
        (kind, _, edge), agent = fields["event"].rpartition("_"), fields["agent"]
        started = self._started.setdefault((kind, fields.get("tool") or fields.get("member", "")), {})
        if edge == "end" and started:
            oldest = next((each for each in started if started[each] == agent), next(iter(started)))
            del started[oldest]
            self._delegations = {member: each for member, each in self._delegations.items() if each != oldest}
            return oldest
        self._count += 1
        made = f"{self._delegations.get(agent, '')}/#{self._count}"
        if edge == "start":
            started[made] = agent
            if kind == "delegation":
                self._delegations[fields.get("member", "")] = made
        return made


def text(value: object) -> str:
    """Any JSON value as a string. None is empty."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST:
        return str(int(value))  # Data tools write 1 back as 1.0.
    return json.dumps(value, ensure_ascii=False, default=str)


def number(value: object) -> float | None:
    """The value as a non-negative number of plausible size, or None."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return None
    return value if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _LARGEST else None


def mapping(value: object) -> RawEvent:
    return value if isinstance(value, dict) else {}


def timestamp_ms(event: RawEvent) -> float | None:
    """The event's time in milliseconds since 1970, from ISO 8601 text, Unix seconds or Unix milliseconds."""
    stamp = event.get("timestamp")
    if not isinstance(stamp, str):
        unix = number(stamp)
        return unix * 1000 if unix is not None and unix < _UNIX_SECONDS_END else unix
    try:
        parsed = datetime.fromisoformat(stamp)
        return round((parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp() * 1000, 3)
    except (ValueError, OverflowError):
        return None


def reply_text(event: RawEvent) -> str:
    """The text of a model's reply, and the names of the tools that it called."""
    message = event.get("message")
    if not isinstance(message, dict):
        return text(message)
    content, calls = message.get("content"), message.get("tool_calls")
    parts = [mapping(part).get("text") for part in content] if isinstance(content, list) else [content]
    names = [text(mapping(mapping(call).get("function")).get("name")) for call in calls] if type(calls) is list else []
    return "\n".join(filter(None, [*map(text, parts), f"calls {', '.join(names)}" if names else ""]))


def call_arguments(value: object) -> str:
    """A tool's arguments as they would be written in a call. A single argument is shown without its name."""
    if not isinstance(value, dict):
        return text(value)
    if len(value) == 1:
        return text(*value.values())
    return ", ".join(f"{name}={text(each)}" for name, each in value.items())


def extra_fields(event: RawEvent) -> dict[str, str]:
    """The fields that a row does not already show as its name, input, output or figures. Unknown ones are included."""
    hidden = _NOT_EXTRA | {"reasoning", "sources"} if event.get("held") else _NOT_EXTRA
    where = {"began": event.get("timestamp"), "id": event.get("id"), **mapping(event.get("dp_state"))}
    others = {key: value for key, value in event.items() if key not in hidden}
    return {key: text(value) for key, value in (where | others).items() if value not in (None, "", [])}


def describe_note(event: RawEvent) -> tuple[str, str, dict[str, str]]:
    """The name, the text and the extra fields of an event that neither starts nor ends a call."""
    kind, found = text(event.get("event")), extra_fields(event)
    if kind not in _NOTES:
        return kind or "event", "", found | {key: text(value) for key, value in event.items() if key not in _ENVELOPE}
    name, key = _NOTES[kind]
    found.pop(key, None)
    value = event.get(key)
    if isinstance(value, list):
        return name, "\n".join(text(mapping(each).get("text", each)) for each in value) or "nothing", found
    return name, text(value), found

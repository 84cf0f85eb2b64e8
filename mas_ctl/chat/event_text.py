"""An event as a line for a person to read."""

from __future__ import annotations

import json

from mas_ctl.terminal.output import one_line
from mas_runtime.core.display import question_text as question_text
from mas_runtime.core.events import Event

_WIDTH = 500
_UNDER_REVIEW = "(under review)"
_IN_EVERY_EVENT = ("v", "event", "timestamp", "agent", "session", "trace_id", "seq", "id")


def about(event: Event, *, exchanges: bool = False, verbose: bool, trace: bool) -> list[str]:
    """All that these switches show of an event."""
    said = exchange(event) if exchanges or verbose or trace else ""
    said = said or (_detail(event) if verbose else "")
    return list(filter(None, (said, _in_full(event) if trace else "")))


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return "<$0.0001" if 0 < cost < 0.0001 else f"${cost:.4f}"


def retrying(event: Event) -> str:
    return f"{event['error'].rstrip('.')}. Trying again in {event['wait_s']:.1f} s."


def exchange(event: Event) -> str:
    """What passes between agents, tools and rules. Empty for other events."""
    kind, agent = event["event"], f"[{event['agent']}]"
    if kind == "tool_call_start":
        return one_line(f"{agent} AGENT -> TOOL ({event['tool']}): {event['args']!r}", _WIDTH)
    if kind == "tool_call_end" or (kind == "review" and "tool" in event):
        status = "" if event.get("status", "ok") == "ok" else f"[{event['status']}] "
        took = f" ({event['duration_ms']}ms)" if "duration_ms" in event else ""
        return (
            one_line(f"{agent} TOOL ({event['tool']}) -> AGENT: {status}{event.get('result', _UNDER_REVIEW)}", _WIDTH)
            + took
        )
    if kind == "delegation_start":
        return one_line(f"{agent} AGENT -> {event['member']}: {event['task']}", _WIDTH)
    if kind == "delegation_end":
        return one_line(f"{agent} {event['member']} -> AGENT: {event['result']}", _WIDTH)
    if kind == "governance_decision" and event["by"] != "person":
        return one_line(f"{agent} {event['rule']}: {event['decision']} {event.get('reason', '')}", _WIDTH)
    if kind == "steer":
        return one_line(f"{agent} USER -> AGENT (steer): {event['text']}", _WIDTH)
    return ""


def _detail(event: Event) -> str:
    """What `-v` adds."""
    kind, agent = event["event"], f"[{event['agent']}]"
    if kind == "llm_call_start":
        return one_line(f"{agent} AGENT -> LLM ({event['model']}): {event['messages']} messages")
    if kind == "llm_call_end" and event["status"] == "ok":
        tokens = f"{event['tokens']['in']} tokens in, {event['tokens']['out']} out"
        return one_line(f"{agent} LLM ({event['model']}) -> AGENT: {tokens} ({event['duration_ms']}ms)")
    if kind == "memory_recall":
        return one_line(f"{agent} MEMORY -> AGENT: {event['memories']!r}", _WIDTH)
    if kind == "pattern_note":
        return one_line(f"{agent} {event['dp_state']['phase']}: {event['details']!r}", _WIDTH)
    if kind == "turn_end":
        usage = event["usage"]
        cost = "" if usage["cost_usd"] is None else f", {dollars(usage['cost_usd'])}"
        return one_line(f"{agent} {event['status']}: {usage['total_tokens']} tokens{cost} ({event['duration_ms']}ms)")
    return ""


def _in_full(event: Event) -> str:
    fields = json.dumps({key: value for key, value in event.items() if key not in _IN_EVERY_EVENT}, ensure_ascii=False)
    return one_line(f"{event['timestamp'][11:-1]} [{event['agent']}] {event.get('id', '-')} {event['event']} {fields}")

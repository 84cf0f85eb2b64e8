"""Formats events as lines for a person to read."""

from __future__ import annotations

import json

from mas_runtime.core.display import one_line
from mas_runtime.core.events import Event, LlmRetry, ModelFallback

_WIDTH = 500
_UNDER_REVIEW = "(under review)"
_ENVELOPE_FIELDS = ("v", "event", "timestamp", "agent", "session", "trace_id", "seq", "id")


def lines_for(event: Event, *, exchanges: bool = False, verbose: bool, trace: bool) -> list[str]:
    """The lines to print for an event, given the output switches."""
    text = exchange(event) if exchanges or verbose or trace else ""
    text = text or (_verbose_line(event) if verbose else "")
    return list(filter(None, (text, _trace_line(event) if trace else "")))


def dollars(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return "<$0.0001" if 0 < cost < 0.0001 else f"${cost:.4f}"


def retry_notice(event: LlmRetry | ModelFallback) -> str:
    """The notice for a failed model call that will be retried, or made to another model."""
    if event["event"] == "model_fallback":
        return f"{event['cause'].rstrip('.')}. Trying {event['to']}."
    return f"{event['error'].rstrip('.')}. Trying again in {event['wait_s']:.1f} s."


def exchange(event: Event) -> str:
    """The line for a tool call, delegation, policy decision or steering message. Empty for other events."""
    agent = f"[{event['agent']}]"
    if event["event"] == "tool_call_start":
        return one_line(f"{agent} AGENT -> TOOL ({event['tool']}): {event['args']!r}", _WIDTH)
    if event["event"] == "tool_call_end" or (event["event"] == "review" and "tool" in event):
        status = "" if event.get("status", "ok") == "ok" else f"[{event['status']}] "
        took = f" ({event['duration_ms']}ms)" if event["event"] == "tool_call_end" else ""
        return (
            one_line(f"{agent} TOOL ({event['tool']}) -> AGENT: {status}{event.get('result', _UNDER_REVIEW)}", _WIDTH)
            + took
        )
    if event["event"] == "delegation_start":
        return one_line(f"{agent} AGENT -> {event['member']}: {event['task']}", _WIDTH)
    if event["event"] == "delegation_end":
        return one_line(f"{agent} {event['member']} -> AGENT: {event['result']}", _WIDTH)
    if event["event"] == "governance_decision" and event["by"] != "person":
        return one_line(f"{agent} {event['rule']}: {event['decision']} {event.get('reason', '')}", _WIDTH)
    if event["event"] == "steer":
        return one_line(f"{agent} USER -> AGENT (steer): {event['text']}", _WIDTH)
    return ""


def _verbose_line(event: Event) -> str:
    """The line that `-v` adds for model calls, recalls, pattern notes and the turn's end. Empty for other events."""
    agent = f"[{event['agent']}]"
    if event["event"] == "llm_call_start":
        return one_line(f"{agent} AGENT -> LLM ({event['model']}): {event['messages']} messages")
    if event["event"] == "llm_call_end" and event["status"] == "ok":
        tokens = f"{event['tokens']['in']} tokens in, {event['tokens']['out']} out"
        return one_line(f"{agent} LLM ({event['model']}) -> AGENT: {tokens} ({event['duration_ms']}ms)")
    if event["event"] == "memory_recall":
        return one_line(f"{agent} MEMORY -> AGENT: {event['memories']!r}", _WIDTH)
    if event["event"] == "pattern_note":
        return one_line(f"{agent} {event['dp_state']['phase']}: {event['details']!r}", _WIDTH)
    if event["event"] == "turn_end":
        usage = event["usage"]
        cost = "" if usage["cost_usd"] is None else f", {dollars(usage['cost_usd'])}"
        return one_line(f"{agent} {event['status']}: {usage['total_tokens']} tokens{cost} ({event['duration_ms']}ms)")
    return ""


def _trace_line(event: Event) -> str:
    """The whole event on one line, for `--trace`."""
    fields = json.dumps({key: value for key, value in event.items() if key not in _ENVELOPE_FIELDS}, ensure_ascii=False)
    return one_line(f"{event['timestamp'][11:-1]} [{event['agent']}] {event.get('id', '-')} {event['event']} {fields}")

"""The bundled event listener: a line on stderr for each step."""

from __future__ import annotations

import json
import sys

from mas_runtime.core.events import Event

_WIDTH = 200


class EventLogPlugin:
    def on_event(self, event: Event) -> None:
        kind = event["event"]
        if kind == "turn_start":
            line = f"▶ {event['agent']} {_shown(event, 'query')}"
        elif kind == "llm_call_start":
            line = f"🤖 llm call → {event['model']} ({event['messages']} messages)"
        elif kind == "tool_call_start":
            line = f"🔧 tool call → {event['tool']}({_shown(event, 'args')})"
        elif kind == "tool_call_end":
            line = f"{'✓' if event['status'] == 'ok' else '✗'} {event['tool']} → {_shown(event, 'result')}"
        elif kind == "turn_end":
            line = f"◼ {event['agent']} {event['status']} ({event['duration_ms']}ms)"
        else:
            return
        print("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line.rstrip()), file=sys.stderr)


def _shown(event: Event, field: str) -> str:
    value = event.get(field, "")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _WIDTH else text[:_WIDTH] + "…"

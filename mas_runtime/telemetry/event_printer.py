"""The bundled listener plugin."""

from __future__ import annotations

import json
import sys

from mas_runtime.core.display import escape_invisible
from mas_runtime.core.events import Event

_WIDTH = 200


class EventLogPlugin:
    """Prints a line on stderr for each turn, model call and tool call."""

    def on_event(self, event: Event) -> None:
        match event["event"]:
            case "turn_start":
                line = f"▶ {event['agent']} {_preview(event, 'query')}"
            case "llm_call_start":
                line = f"🤖 llm call → {event['model']} ({event['messages']} messages)"
            case "tool_call_start":
                line = f"🔧 tool call → {event['tool']}({_preview(event, 'args')})"
            case "tool_call_end":
                line = f"{'✓' if event['status'] == 'ok' else '✗'} {event['tool']} → {_preview(event, 'result')}"
            case "turn_end":
                line = f"◼ {event['agent']} {event['status']} ({event['duration_ms']}ms)"
            case _:
                return
        print(escape_invisible(line.rstrip()), file=sys.stderr)


def _preview(event: Event, field: str) -> str:
    """The start of a content field. It is empty when `trace_content: false` has removed the field."""
    value = event.get(field, "")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _WIDTH else text[:_WIDTH] + "…"

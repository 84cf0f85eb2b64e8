"""The status line: what the agent is doing, and the session's tokens, cost and time."""

from __future__ import annotations

import time

from textual.content import Content
from textual.widget import Widget

from mas_ctl.chat.event_text import dollars
from mas_ctl.tui.text import duration, line
from mas_runtime.core.events import Event


class StatusLine(Widget):
    def __init__(self) -> None:
        super().__init__()
        self.pending_steering, self.asking = 0, False
        self._started_at: float | None = None
        self.reset_totals()

    def on_mount(self) -> None:
        self._ticker = self.set_interval(0.25, self.refresh, pause=True)

    def reset_totals(self) -> None:
        self._activity, self._tokens_in, self._tokens_out, self._milliseconds = "", 0, 0, 0
        self._cost: float | None = 0.0
        self.refresh()

    def set_running(self, running: bool) -> None:
        self._started_at, self._activity, self.pending_steering = time.monotonic() if running else None, "working", 0
        (self._ticker.resume if running else self._ticker.pause)()
        self.refresh()

    def show_event(self, event: Event) -> None:
        match event["event"]:
            case "llm_call_start":
                self._activity = f"{event['agent']}: {event['model']}"
            case "tool_call_start":
                self._activity = f"{event['agent']}: {event['tool']}"
            case "llm_call_end" if event["status"] == "ok":
                self._tokens_in += event["tokens"]["in"]
                self._tokens_out += event["tokens"]["out"]
                cost = event["cost_usd"]
                self._cost = None if self._cost is None or cost is None else self._cost + cost
            case "turn_end":
                self._milliseconds, self._started_at = self._milliseconds + event["duration_ms"], None
            case "steer":
                self.pending_steering = max(0, self.pending_steering - 1)

    def render(self) -> Content:
        running_ms = 0.0 if self._started_at is None else (time.monotonic() - self._started_at) * 1000
        tokens = f"{self._tokens_in:,} in · {self._tokens_out:,} out"
        right = Content(f" {tokens} · {dollars(self._cost)} · {duration(self._milliseconds + running_ms)}")
        waiting = f"{self.pending_steering} to be heard · " if self.pending_steering else ""
        left = (
            Content("Ready")
            if self._started_at is None
            else line(f"◌ {waiting}{'waiting for you' if self.asking else self._activity}", "$text-accent")
        )
        return left.truncate(max(6, self.content_size.width - len(right)), ellipsis=True, pad=True) + right

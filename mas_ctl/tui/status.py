"""The line that says what is going on, and what the session has cost."""

from __future__ import annotations

import time

from textual.content import Content
from textual.widget import Widget

from mas_ctl.chat.event_text import dollars
from mas_ctl.tui.text import duration, line
from mas_runtime.core.events import Event


class Status(Widget):
    def __init__(self) -> None:
        super().__init__()
        self.unheard, self.asking = 0, False
        self._began: float | None = None
        self.forget()

    def on_mount(self) -> None:
        self._ticker = self.set_interval(0.25, self.refresh, pause=True)

    def forget(self) -> None:
        self._doing, self._tokens_in, self._tokens_out, self._milliseconds = "", 0, 0, 0
        self._cost: float | None = 0.0
        self.refresh()

    def set_running(self, running: bool) -> None:
        self._began, self._doing, self.unheard = time.monotonic() if running else None, "working", 0
        (self._ticker.resume if running else self._ticker.pause)()
        self.refresh()

    def hear(self, event: Event) -> None:
        kind = event["event"]
        if kind == "llm_call_end" and event["status"] == "ok":
            self._tokens_in += event["tokens"]["in"]
            self._tokens_out += event["tokens"]["out"]
            self._cost = None if self._cost is None or event["cost_usd"] is None else self._cost + event["cost_usd"]
        elif kind == "turn_end":
            self._milliseconds, self._began = self._milliseconds + event["duration_ms"], None
        elif kind == "steer":
            self.unheard = max(0, self.unheard - 1)
        elif kind in ("llm_call_start", "tool_call_start"):
            self._doing = f"{event['agent']}: {event.get('tool') or event['model']}"

    def render(self) -> Content:
        running_ms = 0.0 if self._began is None else (time.monotonic() - self._began) * 1000
        tokens = f"{self._tokens_in:,} in · {self._tokens_out:,} out"
        right = Content(f" {tokens} · {dollars(self._cost)} · {duration(self._milliseconds + running_ms)}")
        waiting = f"{self.unheard} to be heard · " if self.unheard else ""
        left = (
            Content("Ready")
            if self._began is None
            else line(f"◌ {waiting}{'waiting for you' if self.asking else self._doing}", "$text-accent")
        )
        return left.truncate(max(6, self.content_size.width - len(right)), ellipsis=True, pad=True) + right

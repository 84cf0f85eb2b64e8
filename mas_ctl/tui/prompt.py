"""The input box, with a history of the messages that were sent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import TextArea

from mas_ctl.terminal.output import printable

_NEW_LINE = ("ctrl+j", "alt+enter", "shift+enter")


class PromptInput(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("shift+tab", "app.latest_call", show=False),
        Binding("tab", "app.latest_step", show=False),
    ]

    @dataclass
    class Sent(Message):
        text: str

    def __init__(self) -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = False
        self._history: list[str] = []
        self._history_depth = 0

    def restore_text(self, text: str) -> None:
        """Puts unsent text back into the box, ahead of whatever has been typed since."""
        self._show("\n".join(filter(None, (printable(text), self.text))))

    def on_key(self, event: events.Key) -> None:
        recalled = self._history[-self._history_depth] if self._history_depth else ""
        if event.key == "enter":
            self._send()
        elif event.key in _NEW_LINE:
            self.insert("\n")
        elif event.key == "ctrl+d" and not self.text:
            self.post_message(self.Sent("/quit"))
        elif event.key in ("up", "down") and self.text == recalled and self._cursor_at_edge(event.key):
            self._history_depth = max(
                0, min(len(self._history), self._history_depth + (1 if event.key == "up" else -1))
            )
            self._show(self._history[-self._history_depth] if self._history_depth else "")
        else:
            return
        event.stop()
        event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        event.text = printable(event.text.replace("\r\n", "\n").replace("\r", "\n"))

    def on_text_area_changed(self) -> None:
        self._history_depth = self._history_depth if self.text else 0

    def _cursor_at_edge(self, key: str) -> bool:
        return self.cursor_at_first_line if key == "up" else self.cursor_at_last_line

    def _send(self) -> None:
        if text := self.text.strip():
            self._history, self._history_depth = [*self._history[-199:], text], 0
            self.post_message(self.Sent(text))
        self.clear()

    def _show(self, text: str) -> None:
        self.text = text
        self.move_cursor(self.document.end)

"""Markdown in one widget. Textual's own makes a widget of every cell and item, and hides where links lead."""

from __future__ import annotations

import io
import time

from rich.console import Console
from rich.text import Text
from textual.content import Content
from textual.geometry import Size
from textual.widget import Widget

from mas_ctl.terminal.answers import drawable
from mas_ctl.tui.text import plain

_CONSOLE = Console(file=io.StringIO())
_LEAST_PAUSE_S = 0.05
# Drawing shares the event loop with the run, and may take this share of it.
_SHARE_OF_TIME = 0.1


class Prose(Widget):
    def __init__(self, source: str = "", *, is_json: bool = False) -> None:
        super().__init__()
        self.source, self._is_json = source, is_json
        self._shown, self._due = source, False
        self._drawn: tuple[str, int, Content] = ("", 0, Content())
        self._cost_s = 0.0

    def add(self, delta: str) -> None:
        self.source += delta
        if not self._due:
            self._due = True
            self.app.set_timer(max(_LEAST_PAUSE_S, self._cost_s / _SHARE_OF_TIME), self._catch_up)

    def replace(self, source: str) -> None:
        self.source = source
        self._catch_up()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self._content(width).plain.count("\n") + 1

    def render(self) -> Content:
        return self._content(self.content_size.width)

    def _catch_up(self) -> None:
        self._shown, self._due = self.source, False
        self.refresh(layout=True)

    def _content(self, width: int) -> Content:
        if self._drawn[:2] != (self._shown, width):
            began = time.monotonic()
            self._drawn = self._shown, width, _drawn(self._shown, max(1, width), self._is_json)
            self._cost_s = time.monotonic() - began
        return self._drawn[2]


def _drawn(source: str, width: int, is_json: bool) -> Content:
    """As text rather than as a Rich object, so that it can be selected and copied."""
    rows = _CONSOLE.render_lines(drawable(source, is_json=is_json), _CONSOLE.options.update_width(width), pad=False)
    lines = [Text.assemble(*((part.text, part.style or "") for part in row)) for row in rows]
    for each in lines:
        each.rstrip()
    filled = [at for at, each in enumerate(lines) if each]
    return Content.from_rich_text(Text("\n").join(lines[filled[0] : filled[-1] + 1])) if filled else plain(source)

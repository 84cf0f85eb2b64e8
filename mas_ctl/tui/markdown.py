"""Shows Markdown in a single widget. Textual's own makes a widget of every cell and item, and hides link targets."""

from __future__ import annotations

import io
import time

from rich.console import Console
from rich.text import Text
from textual.content import Content
from textual.geometry import Size
from textual.widget import Widget

from mas_ctl.terminal.answers import renderable
from mas_ctl.tui.text import plain

_CONSOLE = Console(file=io.StringIO())
_MIN_REDRAW_INTERVAL_S = 0.05
# Drawing shares the event loop with the run, and may take this share of it.
_MAX_DRAWING_SHARE = 0.1


class MarkdownText(Widget):
    """An answer, which may still be streaming. The slower it is to draw, the less often it is redrawn."""

    def __init__(self, source: str = "", *, is_json: bool = False) -> None:
        super().__init__()
        self.source, self._is_json = source, is_json
        self._shown, self._redraw_pending = source, False
        self._cache: tuple[str, int, Content] = ("", 0, Content())
        self._cost_s = 0.0

    def add(self, delta: str) -> None:
        self.source += delta
        if not self._redraw_pending:
            self._redraw_pending = True
            self.app.set_timer(max(_MIN_REDRAW_INTERVAL_S, self._cost_s / _MAX_DRAWING_SHARE), self._redraw)

    def replace(self, source: str) -> None:
        self.source = source
        self._redraw()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self._content(width).plain.count("\n") + 1

    def render(self) -> Content:
        return self._content(self.content_size.width)

    def _redraw(self) -> None:
        self._shown, self._redraw_pending = self.source, False
        self.refresh(layout=True)

    def _content(self, width: int) -> Content:
        if self._cache[:2] != (self._shown, width):
            began = time.monotonic()
            self._cache = self._shown, width, _render_markdown(self._shown, max(1, width), self._is_json)
            self._cost_s = time.monotonic() - began
        return self._cache[2]


def _render_markdown(source: str, width: int, is_json: bool) -> Content:
    """Renders Markdown to styled text. A Rich renderable could not be selected and copied."""
    rows = _CONSOLE.render_lines(renderable(source, is_json=is_json), _CONSOLE.options.update_width(width), pad=False)
    lines = [Text.assemble(*((part.text, part.style or "") for part in row)) for row in rows]
    for each in lines:
        each.rstrip()
    filled = [at for at, each in enumerate(lines) if each]
    return Content.from_rich_text(Text("\n").join(lines[filled[0] : filled[-1] + 1])) if filled else plain(source)

"""The pane that shows captured stdout and stderr. When it is closed, only the latest line shows."""

from __future__ import annotations

from rich.cells import chop_cells
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Log, Static

from mas_ctl.terminal.output import printable
from mas_ctl.tui.terminal import MAX_LINES
from mas_ctl.tui.text import line

_MAX_LINE = 4000


class OutputPane(Vertical):
    def __init__(self, *, is_open: bool) -> None:
        super().__init__(classes="open" if is_open else "")
        self.log_view, self._latest = Log(max_lines=MAX_LINES, auto_scroll=False), Static(id="latest")

    def compose(self) -> ComposeResult:
        self.log_view.border_title = "Output"
        yield self._latest
        yield self.log_view

    def on_mount(self) -> None:
        self.log_view.anchor()

    def add(self, lines: list[str]) -> None:
        if lines:
            width = max(20, self.app.size.width - 1)
            rows = (row for each in lines for row in printable(each[:_MAX_LINE]).expandtabs().split("\n"))
            self.log_view.write_lines([part or " " for row in rows for part in chop_cells(row, width) or [""]])
            self._latest.update(Content.styled("F5 ", "bold") + line(lines[-1]))
            self.add_class("used")

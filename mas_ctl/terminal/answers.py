"""Renders an answer with Rich, for the REPL and the TUI, without dropping or cutting any of its text."""

from __future__ import annotations

import re
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.syntax import Syntax
from rich.table import Table

from mas_ctl.terminal.output import printable

# Rich drops HTML, and with it whatever looks like a tag, such as `List<int>`. Of an image it drops the address.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("image")
_THEME = "ansi_dark"
# CommonMark takes these for emphasis, but in an answer they are arithmetic, a path pattern or a Python name.
# An operand is Latin or Greek: Chinese and Japanese have real emphasis with no spaces around it.
_OPERAND = r"0-9A-Za-z_\u0391-\u03c9²³"
_NOT_EMPHASIS = re.compile(rf"(?<=[{_OPERAND})\]])\*{{1,2}}(?=[{_OPERAND}(\[])|(?<=/)\*{{1,2}}(?=/)|_{{2,}}")


def _keep_as_written(state: StateInline, silent: bool) -> bool:
    if found := _NOT_EMPHASIS.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return bool(found)


_PARSER.inline.ruler.before("emphasis", "as_written", _keep_as_written)


def renderable(text: str, *, is_json: bool) -> Syntax | Markdown:
    """A Rich renderable for an answer: highlighted JSON, or Markdown."""
    text = printable(text)
    return Syntax(text, "json", theme=_THEME, word_wrap=True) if is_json else _Markdown(text)


class _WholeTable(TableElement):
    """A table that wraps long cells, which Rich would cut."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {"table_open": _WholeTable}

    def __init__(self, source: str) -> None:
        super().__init__("", hyperlinks=False, code_theme=_THEME)
        self.parsed = _PARSER.parse(source)
        for token in (inner for outer in self.parsed for inner in outer.children or ()):
            token.content = printable(token.content)  # An entity can spell a control character.
            token.type = "hardbreak" if token.type == "softbreak" else token.type

"""Renders streamed Markdown. Finished blocks are printed once, and the unfinished one is redrawn as a preview."""

from __future__ import annotations

import re
import shutil
import sys
import time
from collections.abc import Callable

from rich.console import Console

from mas_ctl.terminal.answers import renderable
from mas_ctl.terminal.output import err, stdout

_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})")
_PREVIEWS_A_SECOND = 15


class MarkdownStream:
    """Prints Markdown as it arrives. A prompt that is on the screen replaces `preview`, to draw the preview itself."""

    def __init__(self) -> None:
        self.preview: Callable[[str], None] = self._preview
        self._text, self._printed = "", 0
        self._previewed_at, self._preview_lines = 0.0, 0

    def add(self, delta: str) -> None:
        self._text += delta
        if "\n" in delta or self._text[: -len(delta)].endswith("\n"):
            self._print(self._printed + _end_of_whole_blocks(self._text[self._printed :]))
        if time.monotonic() - self._previewed_at > 1 / _PREVIEWS_A_SECOND:
            lines = _rendered(self._text[self._printed :]).splitlines(keepends=True)
            self.preview("".join(lines[-max(1, shutil.get_terminal_size().lines - 4) :]))
            self._previewed_at = time.monotonic()

    def flush(self) -> None:
        self._print(len(self._text))

    def print_note(self, line: str) -> None:
        """Prints a dim line on stderr, after clearing the preview."""
        self.preview("")
        err(line, style="dim")

    def restart(self) -> None:
        """Starts a new text, since what was streamed so far is not the answer. That stays on the screen."""
        self.flush()
        self._text, self._printed = "", 0

    def finish(self, answer: str, *, as_code: bool = False) -> None:
        """Ends the stream, and prints `answer` unless it is what was streamed."""
        streamed = self._text.strip() == answer.strip()
        self.restart()
        if not streamed:
            self._write(_rendered(answer, as_code))

    def _print(self, end: int) -> None:
        if block := self._text[self._printed : end].strip("\n"):
            self.preview("")
            self._write("\n" * bool(self._printed) + _rendered(block))
            self._printed, self._previewed_at = end, 0.0

    def _write(self, text: str) -> None:
        stdout().write(text)
        stdout().flush()

    def _preview(self, text: str) -> None:
        if (text or self._preview_lines) and sys.stderr.isatty():
            self._write(f"\x1b[{self._preview_lines}F\x1b[J" * bool(self._preview_lines) + text)
            self._preview_lines = text.count("\n")


def _end_of_whole_blocks(text: str) -> int:
    """The offset after the last finished block: a blank line outside any fence, before an unindented line."""
    end = position = 0
    fence, after_blank = "", False
    for line in text.splitlines(keepends=True):
        if after_blank and not fence and not line[0].isspace():
            end = position
        if found := _FENCE.match(line):
            fence = "" if fence and found[1].startswith(fence) else fence or found[1]
        after_blank, position = not line.strip(), position + len(line)
    return end


def _rendered(text: str, as_code: bool = False) -> str:
    if not text.strip():
        return ""
    console = Console(file=stdout(), width=shutil.get_terminal_size().columns - 1)
    with console.capture() as capture:
        console.print(renderable(text, is_json=as_code))
    return re.sub(r" +(?=\n)", "", capture.get()).lstrip("\n")

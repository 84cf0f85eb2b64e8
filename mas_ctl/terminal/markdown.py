"""Markdown that arrives in pieces. Finished blocks are printed for good, and the unfinished one is previewed."""

from __future__ import annotations

import re
import shutil
import sys
import time
from collections.abc import Callable

from rich.console import Console

from mas_ctl.terminal.answers import drawable
from mas_ctl.terminal.output import err, stdout

_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})")
_PREVIEWS_A_SECOND = 15


class MarkdownStream:
    """By default it draws on the terminal itself. A prompt that is on the screen takes over `preview`."""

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
        self.preview("")
        err(line, style="dim")

    def restart(self) -> None:
        """What came so far was not the answer. It stays on the screen, and what comes next starts afresh."""
        self.flush()
        self._text, self._printed = "", 0

    def finish(self, answer: str, *, as_code: bool = False) -> None:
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
    """A block is whole once a blank line outside any fence is followed by a line that is not indented."""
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
        console.print(drawable(text, is_json=as_code))
    return re.sub(r" +(?=\n)", "", capture.get()).lstrip("\n")

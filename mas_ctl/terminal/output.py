"""Writing to stdout and stderr. Text from users, models and tools never acts on the terminal."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TextIO

from mas_runtime.core.display import strip_control

_STYLES = {"dim": "2", "error": "31", "warning": "33", "good": "32", "bold": "1"}
Style = Literal["dim", "error", "warning", "good", "bold"]
_reserved: TextIO | None = None


def printable(text: str) -> str:
    """Escapes control characters, and also lone surrogates, which could not be encoded."""
    return strip_control(text).encode("utf-8", "backslashreplace").decode()


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Pads the cells so that the columns line up, and returns one line a row."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def stdout() -> TextIO:
    """The stream for results: the real stdout, also after `reserve_stdout`."""
    return _reserved or sys.stdout


def reserve_stdout() -> None:
    """From now on only `out` reaches stdout. What tools and their child processes print goes to stderr."""
    global _reserved
    if _reserved is None:
        sys.stdout.flush()
        _reserved = open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
        os.dup2(2, 1)
        sys.stdout = sys.stderr


@contextlib.contextmanager
def printing_through(stream: Any) -> Iterator[None]:
    """Sends all output through `stream`, so that a prompt on the screen can redraw itself below it."""
    global _reserved
    before = _reserved, sys.stdout, sys.stderr
    _reserved = sys.stdout = sys.stderr = stream
    try:
        yield
    finally:
        _reserved, sys.stdout, sys.stderr = before


def out(text: str, *, style: Style | None = None, end: str = "\n") -> None:
    """Prints a result on stdout. Control characters are escaped at a terminal, and unchanged in a pipe."""
    stream = stdout()
    _write(stream, strip_control(text) if stream.isatty() else text, style, end)


def err(text: str, *, style: Style | None = None, end: str = "\n") -> None:
    """Prints on stderr, with control characters escaped."""
    _write(sys.stderr, strip_control(text), style, end)


def warn(text: str) -> None:
    err(f"warning: {text}", style="warning")


def use_utf8() -> None:
    """Uses UTF-8 for output and arguments, whatever the locale."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.argv[1:] = [
        os.fsencode(each).decode("utf-8", "surrogateescape") if _is_text(each) else each for each in sys.argv[1:]
    ]


def _is_text(argument: str) -> bool:
    # A path has to stay in the locale's encoding, or it could not be opened.
    return not argument.isascii() and not os.path.lexists(argument)


def _write(stream: TextIO, text: str, style: Style | None, end: str) -> None:
    if style and stream.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    stream.write(text + end)
    stream.flush()

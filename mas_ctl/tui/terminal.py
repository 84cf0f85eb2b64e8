"""Reserves the terminal for the TUI. Tools and their child processes write to a pipe, and have an empty stdin."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import BinaryIO, TextIO

from mas_ctl.terminal.output import reserve_stdout, stdout, warn
from mas_runtime.core.display import strip_control

MAX_LINES = 2000
_MAX_LINE_BYTES = 65_536


class CapturedOutput:
    """The lines and warnings that would have gone to stderr, with secrets redacted. Any thread may add to it."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self.lines: deque[str] = deque(maxlen=MAX_LINES)
        self.warnings: deque[str] = deque(maxlen=MAX_LINES)
        self.on_screen = False
        self.stderr: TextIO | None = None
        """The real stderr. It gets each line too, unless that would draw over the TUI."""
        self._redact = redact

    def add(self, text: str) -> None:
        safe = strip_control(self._redact(text))
        self.lines.append(safe)
        self._echo(safe)

    def warn(self, message: str) -> None:
        self.warnings.append(f"warning: {message}")
        if self.stderr:
            self._echo(strip_control(f"warning: {message}"))
        elif not self.on_screen:
            warn(message)

    def _echo(self, line: str) -> None:
        with contextlib.suppress(OSError, ValueError):  # The terminal has hung up, or the stream is closed.
            if self.stderr and not (self.on_screen and self.stderr.isatty()):
                self.stderr.write(line + "\n")


class _TerminalSizeProxy(io.TextIOWrapper):
    """Stands in for `sys.__stdout__`, which Textual asks for the terminal's size. Writes to it are still captured."""

    terminal: int

    def fileno(self) -> int:
        return self.terminal


def has_terminal() -> bool:
    return os.isatty(0) and (os.isatty(1) or os.isatty(2))


@contextlib.contextmanager
def redirect_standard_streams(output: CapturedOutput) -> Iterator[Callable[[], None]]:
    """Captures file descriptors 0 to 2, and points `sys.__stdin__` and `sys.__stderr__` at the terminal for Textual.

    Yields a function that restores those `sys` attributes. Call it once Textual has started.
    """
    reserve_stdout()
    with contextlib.ExitStack() as undo:
        keyboard = undo.enter_context(open(os.dup(0), encoding="utf-8"))
        screen = _duplicate(2 if os.isatty(2) else stdout().fileno(), undo)
        output.stderr = _duplicate(2, undo)
        undo.callback(setattr, output, "stderr", None)
        sized = undo.enter_context(_TerminalSizeProxy(io.FileIO(1, "w", closefd=False), "utf-8", write_through=True))
        sized.terminal = screen.fileno()

        reading, writing = os.pipe()
        reader = threading.Thread(target=_read, args=(os.fdopen(reading, "rb"), output), daemon=True)
        reader.start()
        undo.callback(reader.join, 1.0)  # A tool's child process may still hold the pipe.
        with open(os.devnull, "rb") as nothing:
            for fd, stand_in in ((0, nothing.fileno()), (1, writing), (2, writing)):
                undo.callback(os.dup2, output.stderr.fileno() if fd else keyboard.fileno(), fd)
                os.dup2(stand_in, fd)
        os.close(writing)
        undo.callback(sys.stderr.flush)
        # Textual puts in a `stdout` and a `stderr` with no file behind them, which tools do not expect.
        usual = {name: getattr(sys, name) for name in ("__stdin__", "__stderr__", "stdout", "stderr")}
        undo.callback(vars(sys).update, usual, __stdout__=sys.__stdout__)
        vars(sys).update(__stdin__=keyboard, __stdout__=sized, __stderr__=screen)
        yield lambda: vars(sys).update(usual)


def _duplicate(fd: int, undo: contextlib.ExitStack) -> TextIO:
    stream = open(os.dup(fd), "w", buffering=1, encoding="utf-8", errors="backslashreplace")  # noqa: SIM115

    @undo.callback
    def close() -> None:
        with contextlib.suppress(OSError):  # The terminal has hung up.
            stream.close()

    return stream


def _read(pipe: BinaryIO, output: CapturedOutput) -> None:
    """Copies the pipe's lines. An overlong line loses its rest, since a split secret would not be redacted."""
    with pipe:
        overlong = False
        while line := pipe.readline(_MAX_LINE_BYTES):
            if not overlong:
                # A progress bar redraws itself after a carriage return. Keep only its last state.
                output.add(line.decode("utf-8", "replace").rstrip("\r\n").rpartition("\r")[2])
            overlong = not line.endswith(b"\n")

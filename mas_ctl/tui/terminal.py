"""Keeps the terminal for the screen alone. Tools and their child processes write to a pipe, and read nothing."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import BinaryIO, TextIO

from mas_ctl.terminal.output import reserve_stdout, stdout, strip_control, warn

MAX_LINES = 2000
_MAX_LINE_BYTES = 65_536


class Output:
    """What would have gone to stderr. Any thread may add to it."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self.lines: deque[str] = deque(maxlen=MAX_LINES)
        self.warnings: deque[str] = deque(maxlen=MAX_LINES)
        self.on_screen = False
        self.stderr: TextIO | None = None
        """The real one. It gets each line too, unless that would land on the screen."""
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
        with contextlib.suppress(OSError, ValueError):  # The terminal has hung up, or we have let go of it.
            if self.stderr and not (self.on_screen and self.stderr.isatty()):
                self.stderr.write(line + "\n")


class _SizeOnly(io.TextIOWrapper):
    """Textual asks `sys.__stdout__` for the size of the terminal. What is written to it goes the way of all else."""

    terminal: int

    def fileno(self) -> int:
        return self.terminal


def has_terminal() -> bool:
    return os.isatty(0) and (os.isatty(1) or os.isatty(2))


@contextlib.contextmanager
def terminal_for_the_screen(output: Output) -> Iterator[Callable[[], None]]:
    """Textual finds the terminal through `sys.__stderr__` and `sys.__stdin__`. Once it has, call what this gives."""
    reserve_stdout()
    with contextlib.ExitStack() as undo:
        keyboard = undo.enter_context(open(os.dup(0), encoding="utf-8"))
        screen = _copy_of(2 if os.isatty(2) else stdout().fileno(), undo)
        output.stderr = _copy_of(2, undo)
        undo.callback(setattr, output, "stderr", None)
        sized = undo.enter_context(_SizeOnly(io.FileIO(1, "w", closefd=False), "utf-8", write_through=True))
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


def _copy_of(fd: int, undo: contextlib.ExitStack) -> TextIO:
    stream = open(os.dup(fd), "w", buffering=1, encoding="utf-8", errors="backslashreplace")  # noqa: SIM115

    @undo.callback
    def close() -> None:
        with contextlib.suppress(OSError):  # The terminal has hung up.
            stream.close()

    return stream


def _read(pipe: BinaryIO, output: Output) -> None:
    """The rest of an overlong line is dropped, since a secret that lay across the cut would not be recognised."""
    with pipe:
        overlong = False
        while line := pipe.readline(_MAX_LINE_BYTES):
            if not overlong:
                # Of a progress bar, only its last state is news.
                output.add(line.decode("utf-8", "replace").rstrip("\r\n").rpartition("\r")[2])
            overlong = not line.endswith(b"\n")

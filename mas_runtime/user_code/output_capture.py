"""Sends what users' code prints to stderr, without secrets, and leaves alone what the rest of the program prints."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import io
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from mas_runtime.core.secrets import SECRETS_IN_USE as SECRETS_IN_USE
from mas_runtime.core.secrets import Secrets

_diverted = contextvars.ContextVar("diverted", default=False)
_changing = threading.Lock()
_DRAIN_S = 0.3


def _redacted(text: str) -> str:
    for secrets in list(SECRETS_IN_USE):
        text = secrets.redact(text)
    return text


class _Switch:
    """Stands in for sys.stdout or sys.stderr."""

    def __init__(self, own: TextIO, stderr: TextIO) -> None:
        self.own, self.stderr, self.users = own, stderr, 0

    def write(self, text: str) -> int:
        if not _diverted.get():
            return self.own.write(text)
        self.stderr.write(_redacted(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stderr if _diverted.get() else self.own, name)


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    with _changing:
        switches = {name: _switch_in(name) for name in ("stdout", "stderr")}
    mark = _diverted.set(True)
    try:
        yield
    finally:
        _diverted.reset(mark)
        with _changing:
            for name, switch in switches.items():
                switch.users -= 1
                if not switch.users and getattr(sys, name) is switch:
                    setattr(sys, name, switch.own)


def _switch_in(name: str) -> _Switch:
    stream = getattr(sys, name)
    switch = stream if isinstance(stream, _Switch) else _Switch(stream, sys.stderr)
    switch.users += 1
    setattr(sys, name, switch)
    return switch


class _RedactingStream(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(_redacted(text))
        return len(text)

    def fileno(self) -> int:
        return 2  # A child process that is given this stream goes through the pipe.


def redact_all_of_stderr(secrets: Secrets) -> None:
    """For a process whose stdout already leads to stderr: covers the threads and child processes of users' code.

    A terminal is left alone, since programs behave differently once they write to a pipe.
    """
    if sys.stderr.isatty() or sys.stderr is not sys.__stderr__:
        return
    real, (source, sink) = os.dup(2), os.pipe()
    os.dup2(sink, 1)
    os.dup2(sink, 2)
    os.close(sink)
    raw = io.FileIO(real, "w", closefd=False)
    sys.stdout = sys.stderr = _RedactingStream(io.BufferedWriter(raw), "utf-8", "backslashreplace", line_buffering=True)
    pump = threading.Thread(target=_pass_on, args=(source, real, secrets), name="mas-stderr", daemon=True)
    pump.start()

    @atexit.register
    def drain() -> None:
        os.dup2(real, 1)
        os.dup2(real, 2)
        pump.join(_DRAIN_S)  # A child that lives on keeps the pipe open.


def _pass_on(source: int, real: int, secrets: Secrets) -> None:
    held, chunk = "", b"-"
    while chunk:
        chunk = os.read(source, 65536)
        text = held + chunk.decode("utf-8", "surrogateescape")
        shown, held = secrets.split_stream(text) if chunk else (text, "")
        data = _redacted(shown).encode("utf-8", "surrogateescape")
        with contextlib.suppress(OSError):  # The reader has gone, but the writers must not block.
            while data:
                data = data[os.write(real, data) :]

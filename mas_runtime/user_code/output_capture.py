"""Redirects what users' code prints to stderr, with secrets redacted, and gives it an empty stdin.

The rest of the program's input and output is untouched.
"""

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

from mas_runtime.core.secrets import SECRETS_IN_USE, Secrets

_diverted = contextvars.ContextVar("diverted", default=False)
_install_lock = threading.Lock()
_DRAIN_S = 0.3


def _redacted(text: str) -> str:
    for secrets in list(SECRETS_IN_USE):
        text = secrets.redact(text)
    return text


class _StreamProxy:
    """Replaces a standard stream. Only code inside `prints_to_stderr` gets `substitute` in its place."""

    def __init__(self, original: TextIO, substitute: TextIO) -> None:
        self.original, self.substitute, self.users = original, substitute, 0

    def __iter__(self) -> Iterator[str]:
        return iter(self.substitute if _diverted.get() else self.original)

    def write(self, text: str) -> int:
        if not _diverted.get():
            return self.original.write(text)
        self.substitute.write(_redacted(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.substitute if _diverted.get() else self.original, name)


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    with _install_lock:
        proxies = {name: _install_proxy(name) for name in ("stdin", "stdout", "stderr")}
    token = _diverted.set(True)
    try:
        yield
    finally:
        _diverted.reset(token)
        with _install_lock:
            for name, proxy in proxies.items():
                proxy.users -= 1
                if not proxy.users and getattr(sys, name) is proxy:
                    setattr(sys, name, proxy.original)


def _install_proxy(name: str) -> _StreamProxy:
    stream = getattr(sys, name)
    if not isinstance(stream, _StreamProxy):
        # A tool that read the real stdin would take the keys that are meant for the REPL, even after its time-out.
        stream = _StreamProxy(stream, io.TextIOWrapper(io.BytesIO(), "utf-8") if name == "stdin" else sys.stderr)
        setattr(sys, name, stream)
    stream.users += 1
    return stream


class _RedactingStream(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(_redacted(text))
        return len(text)

    def fileno(self) -> int:
        return 2  # A child process that is given this stream goes through the pipe.


def redact_all_of_stderr(secrets: Secrets) -> None:
    """Redacts secrets from all that is written to descriptors 1 and 2, also by threads and child processes.

    Only for a process whose stdout already leads to stderr. A terminal is left alone, since programs behave differently
    when they write to a pipe.
    """
    if sys.stderr.isatty() or sys.stderr is not sys.__stderr__:
        return
    real_stderr, (source, sink) = os.dup(2), os.pipe()
    os.dup2(sink, 1)
    os.dup2(sink, 2)
    os.close(sink)
    raw = io.FileIO(real_stderr, "w", closefd=False)
    sys.stdout = sys.stderr = _RedactingStream(io.BufferedWriter(raw), "utf-8", "backslashreplace", line_buffering=True)
    pump = threading.Thread(target=_copy_redacted, args=(source, real_stderr, secrets), name="mas-stderr", daemon=True)
    pump.start()

    @atexit.register
    def drain() -> None:
        os.dup2(real_stderr, 1)
        os.dup2(real_stderr, 2)
        pump.join(_DRAIN_S)  # A child that lives on keeps the pipe open.


def _copy_redacted(source: int, real_stderr: int, secrets: Secrets) -> None:
    pending, chunk = "", b"-"
    while chunk:
        chunk = os.read(source, 65536)
        text = pending + chunk.decode("utf-8", "surrogateescape")
        shown, pending = secrets.split_stream(text) if chunk else (text, "")
        data = _redacted(shown).encode("utf-8", "surrogateescape")
        with contextlib.suppress(OSError):  # The reader has gone, but the writers must not block.
            while data:
                data = data[os.write(real_stderr, data) :]

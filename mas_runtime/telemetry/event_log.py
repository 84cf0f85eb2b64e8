"""Writes the event log, `events.jsonl`. Many processes may append to it at once."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from mas_runtime.core.problems import display_path


class EventLog:
    """Appends lines to the log. A failed write gives a warning and never fails the run."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._path, self._warn = path, warn
        self._fd: int | None = None
        self._failing = False

    def append(self, line: bytes, *, starts_session: bool = False) -> None:
        """Writes one line. At the start of a session, reopens the file if the log has been rotated."""
        try:
            if starts_session and self._fd is not None and not self._is_in_place(self._fd):
                self.close()
            is_new = self._fd is None
            if self._fd is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
            _write(self._fd, line, is_first=is_new)
            self._failing = False
        except OSError as error:
            self.close()
            if not self._failing:
                self._failing = True
                self._warn(f"cannot write {display_path(self._path)} ({error.strerror}), so it misses events.")

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def _is_in_place(self, fd: int) -> bool:
        """Whether the open file is still the one at the log's path."""
        with contextlib.suppress(FileNotFoundError):
            return os.path.samestat(os.fstat(fd), os.stat(self._path))
        return False


def _write(fd: int, line: bytes, *, is_first: bool) -> None:
    """Before the first line of a process goes a newline, if a crash left the file's last line incomplete."""
    # Writers share the lock. It keeps them out only while `mas-ctl forget` cuts off the end of the file.
    _lock(fd, fcntl.LOCK_SH)
    try:
        if is_first and _ends_torn(fd):
            line = b"\n" + line
        # One write under O_APPEND, so that no other process's line can land inside ours.
        if os.write(fd, line) < len(line):
            raise OSError(0, "the disk is full")
    finally:
        _lock(fd, fcntl.LOCK_UN)


def _lock(fd: int, operation: int) -> None:
    try:
        fcntl.flock(fd, operation)
    except OSError:
        return  # A file system without locks can still hold a log.


def _ends_torn(fd: int) -> bool:
    size = os.fstat(fd).st_size
    torn = size > 0 and os.pread(fd, 1, size - 1) != b"\n"
    # An empty write waits for any write in progress. A line still incomplete after it was left by a crash.
    return torn and os.write(fd, b"") == 0 and os.lseek(fd, 0, os.SEEK_END) == size

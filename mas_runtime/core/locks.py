"""File locks that stay with the process that took them.

A `flock` belongs to the open file, which a fork shares. Left alone, the process pool of a tool would hold our locks for
as long as it lives, even after we are killed.
"""

from __future__ import annotations

import fcntl
import os
import threading
from pathlib import Path

_held: set[int] = set()
# Keeps another thread from forking between the opening of a file and its entry in `_held`.
_changing = threading.RLock()


def open_locked(path: Path, flags: int, mode: int = 0o666, *, wait: bool = False) -> int:
    """Opens and locks a file. Raises OSError, which is BlockingIOError if another process has the lock."""
    with _changing:
        fd = os.open(path, flags, mode)
        _held.add(fd)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BaseException:
        _close(fd)
        raise
    return fd


def close_locked(fd: int) -> None:
    try:
        # Closing is not enough while a copy is open: in a child that has only just started, or one that C code forked.
        fcntl.flock(fd, fcntl.LOCK_UN)
    finally:
        _close(fd)


def is_locked(path: Path) -> bool:
    """Whether `open_locked` holds the file. For an instant, asking makes `open_locked` fail as if it did."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        close_locked(fd)
    return False


def _close(fd: int) -> None:
    with _changing:
        _held.discard(fd)
        os.close(fd)


def _let_go_in_child() -> None:
    """Points each locked descriptor at /dev/null. If closed, its owner could write to whatever reuses the number."""
    _changing.release()
    if _held:
        nothing = os.open(os.devnull, os.O_RDONLY)
        while _held:
            os.dup2(nothing, _held.pop(), inheritable=False)
        os.close(nothing)


os.register_at_fork(before=_changing.acquire, after_in_parent=_changing.release, after_in_child=_let_go_in_child)

"""Finds one user's turns in an event log, and removes their lines while other processes append to it."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from mas_runtime.core.locks import close_locked, open_locked

_TRACE_ID = re.compile(rb'"trace_id": ?"(\w+)"')


@dataclass
class UserTurns:
    """The turns of a user, who is stored under any of `names`. Only a turn's first event says whose it is."""

    names: Collection[str]
    sessions: set[str] = field(default_factory=set)
    traces: dict[bytes, set[str]] = field(default_factory=dict)
    """The sessions of each trace id. A caller may give the same trace id to turns of other users."""
    typed: set[str] = field(default_factory=set)
    """The user's queries and steering."""

    def observe(self, event: Mapping[str, Any]) -> None:
        if event.get("event") == "turn_start" and event.get("user") in self.names:
            self.sessions.add(event["session"])
            self.traces.setdefault(event["trace_id"].encode(), set()).add(event["session"])
            self.typed.add(event.get("query", "").strip())
        elif event.get("event") == "steer" and event["session"] in self.traces.get(event["trace_id"].encode(), ()):
            self.typed.add(event.get("text", "").strip())

    def observe_log(self, path: Path) -> None:
        with path.open("rb") as file:
            for line in file:
                if b'"turn_start"' in line or b'"steer"' in line:
                    with contextlib.suppress(KeyError, AttributeError, TypeError):
                        self.observe(_parsed(line))

    def owns(self, line: bytes) -> bool:
        traced = _TRACE_ID.search(line)
        sessions = self.traces.get(traced[1], set()) if traced else set()
        if not sessions and b'"session_start"' not in line and b'"session_end"' not in line:
            return False
        if not (event := _parsed(line)):  # A crash cut it short.
            return bool(sessions)
        # The events that open and close a session have trace ids of their own.
        is_of_session = event.get("event") in ("session_start", "session_end")
        return event.get("session") in (self.sessions if is_of_session else sessions)


def remove_lines(path: Path, unwanted: Callable[[bytes], bool]) -> int:
    """Moves the other lines up, and cuts off the end. Returns how many were removed.

    The file stays the same one, so writers keep their descriptors. They are locked out only for the last step.
    """
    folder = open_locked(Path(os.path.realpath(path)).parent, os.O_RDONLY, wait=True)  # One removal at a time.
    try:
        with path.open("rb") as source, path.open("r+b") as target:
            removed = _move_up(source, target, unwanted, 0, to_the_end=False)
            fcntl.flock(target, fcntl.LOCK_EX)
            if removed := _move_up(source, target, unwanted, removed, to_the_end=True):
                target.truncate()
            return removed
    finally:
        close_locked(folder)


def _move_up(
    source: BinaryIO, target: BinaryIO, unwanted: Callable[[bytes], bool], removed: int, *, to_the_end: bool
) -> int:
    kept = target.tell()
    for line in source:
        if not (line.endswith(b"\n") or to_the_end):  # It may still be growing.
            source.seek(-len(line), os.SEEK_CUR)
            break
        if unwanted(line):
            if not removed:
                target.seek(kept)
            removed += 1
        elif removed:
            target.write(line)
        else:
            kept += len(line)
    if not removed:
        target.seek(kept)
    return removed


def _parsed(line: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(event := json.loads(line), dict):
            return event
    return {}

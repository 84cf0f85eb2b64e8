"""Finds the sessions in a log, and reads one. A first pass keeps only where each session lies."""

from __future__ import annotations

import difflib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TextIO

from mas_ctl.plots.fields import Event, moment, number, text
from mas_ctl.plots.json_reader import Records
from mas_ctl.plots.labels import counted, short
from mas_runtime.core.errors import SetupError
from mas_runtime.core.events import EVENT_FORMAT

_LINES_NAMED = 5
_BOOKKEEPING = ("session_start", "session_end", "session_reset")


@dataclass(slots=True)
class Session:
    name: str
    first_line: int
    unnamed_before: int
    """How many sessions without a name had ended when this one began."""
    last_line: int = 0
    agent: str = ""
    turns: int = 0
    events: int = 0
    query: str = ""
    version: float = 0
    worked: bool = False
    active: float = 0
    """When it last did more than open or close."""
    active_line: int = 0


class Log:
    def __init__(self, file: TextIO, name: str, warn: Callable[[str], None]) -> None:
        self._name, self._skipped = name, dict[int, None]()
        found: dict[str, Session] = {}
        try:
            self._records = Records(file)
            self._index(found)
        except (EOFError, zlib.error, OSError) as error:
            raise SetupError(f"cannot read {name}: {error}. Check that the file is whole.") from None
        if not found:
            cause = "none of its lines is a JSON object with an `event`" if self._skipped else "it is empty"
            raise SetupError(f"{name} holds no events: {cause}. Give the logs/events.jsonl that `mas-ctl chat` writes.")
        if self._skipped:
            warn(self._about(list(self._skipped), "skipped what is torn or not an event"))
        if self._records.not_utf8:
            warn(self._about(self._records.not_utf8, "read bytes that are not UTF-8 as Windows-1252"))
        self.sessions = sorted(found.values(), key=lambda each: (each.worked, each.active, each.active_line))
        """The latest is last."""

    def session(self, name: str | None) -> Session:
        if name is None:
            return self.sessions[-1]
        if found := next((each for each in self.sessions if each.name == name), None):
            return found
        names = [each.name for each in reversed(self.sessions)]
        close = difflib.get_close_matches(name, names[:1000], 1)
        hint = f"Did you mean '{short(close[0], 80)}'?" if close else f"The latest is '{short(names[0], 80)}'."
        raise SetupError(f"{self._name} has no session '{name}'. {hint} `mas-lab plot sessions` lists them.")

    def events(self, session: Session) -> Iterator[Event]:
        if session.version > EVENT_FORMAT:
            raise SetupError(
                f"{self._name}: the session '{short(session.name, 80)}' has events of version {session.version:g}, "
                f"and this mas-lab reads version {EVENT_FORMAT}. Upgrade mas-ctl."
            )
        named = self._named(session.first_line, session.last_line, session.unnamed_before)
        return (event for _, name, _, event in named if name == session.name)

    def _named(self, first: int, last: int | None, unnamed: int) -> Iterator[tuple[int, str, int, Event]]:
        """Events that name no session make one up to each `session_end`."""
        for line, event in self._records.between(first, last):
            if isinstance(event, dict) and isinstance(event.get("event"), str):
                name = text(event.get("session"))
                yield line, name or f"unnamed-{unnamed + 1}", unnamed, event
                unnamed += not name and event["event"] == "session_end"
            else:
                self._skipped[line] = None

    def _index(self, found: dict[str, Session]) -> None:
        latest, line_before, unnamed_at_line = 0.0, 0, 0
        for line, name, unnamed, event in self._named(1, None, 0):
            if line != line_before:
                line_before, unnamed_at_line = line, unnamed
            session = found.get(name) or found.setdefault(name, Session(name, line, unnamed_at_line))
            session.last_line, session.events = line, session.events + 1
            session.agent = session.agent or text(event.get("agent"))
            session.version = max(session.version, number(event.get("v")) or 0)
            latest, works = moment(event) or latest, event["event"] not in _BOOKKEEPING
            if works or not session.worked:
                session.worked, session.active, session.active_line = works, latest, line
            if event["event"] == "turn_start":
                session.turns += 1
                session.query = session.query or text(event.get("query"))[:200]

    def _about(self, lines: list[int], what: str) -> str:
        others = ", ".join(map(str, lines[1:_LINES_NAMED])) + ", …" * (len(lines) > _LINES_NAMED)
        more = f", here and on {counted(len(lines) - 1, 'more line')} ({others})" if others else ""
        return f"{self._name}:{lines[0]}: {what}{more}."

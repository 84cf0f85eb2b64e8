"""Lists the sessions in a log and reads one of them, without holding the others in memory."""

from __future__ import annotations

import difflib
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TextIO

from mas_ctl.plots.fields import RawEvent, number, text, timestamp_ms
from mas_ctl.plots.json_reader import JsonReader
from mas_ctl.plots.labels import counted, short
from mas_runtime.core.errors import SetupError
from mas_runtime.core.events import EVENT_FORMAT

_LINES_NAMED = 5
_SESSION_EVENTS = ("session_start", "session_end", "session_reset")


@dataclass(slots=True)
class LoggedSession:
    """Where a session lies in the log, and what `mas-lab plot sessions` shows of it."""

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
    has_work: bool = False
    """Whether it has any event besides starting, ending and being reset."""
    last_active: float = 0
    """The time of its latest event, in milliseconds. Opening and closing count only if it has no other events."""
    last_active_line: int = 0


class LogIndex:
    """Scans a log once to find its sessions. Raises SetupError if the log is unreadable or has no events."""

    def __init__(self, file: TextIO, name: str, warn: Callable[[str], None]) -> None:
        self._name, self._skipped = name, dict[int, None]()
        found: dict[str, LoggedSession] = {}
        try:
            self._reader = JsonReader(file)
            self._index(found)
        except (EOFError, zlib.error, OSError) as error:
            raise SetupError(f"cannot read {name}: {error}. Check that the file is whole.") from None
        if not found:
            cause = "none of its lines is a JSON object with an `event`" if self._skipped else "it is empty"
            raise SetupError(f"{name} holds no events: {cause}. Give the logs/events.jsonl that `mas-ctl chat` writes.")
        if self._skipped:
            warn(self._warning(list(self._skipped), "skipped what is torn or not an event"))
        if self._reader.not_utf8:
            warn(self._warning(self._reader.not_utf8, "read bytes that are not UTF-8 as Windows-1252"))
        self.sessions = sorted(
            found.values(), key=lambda each: (each.has_work, each.last_active, each.last_active_line)
        )
        """Oldest first."""

    def session(self, name: str | None) -> LoggedSession:
        """The session with this name, or the latest one."""
        if name is None:
            return self.sessions[-1]
        if found := next((each for each in self.sessions if each.name == name), None):
            return found
        names = [each.name for each in reversed(self.sessions)]
        close = difflib.get_close_matches(name, names[:1000], 1)
        hint = f"Did you mean '{short(close[0], 80)}'?" if close else f"The latest is '{short(names[0], 80)}'."
        raise SetupError(f"{self._name} has no session '{name}'. {hint} `mas-lab plot sessions` lists them.")

    def events(self, session: LoggedSession) -> Iterator[RawEvent]:
        if session.version > EVENT_FORMAT:
            raise SetupError(
                f"{self._name}: the session '{short(session.name, 80)}' has events of version {session.version:g}, "
                f"and this mas-lab reads version {EVENT_FORMAT}. Upgrade mas-ctl."
            )
        named = self._with_session_names(session.first_line, session.last_line, session.unnamed_before)
        return (event for _, name, _, event in named if name == session.name)

    def _with_session_names(
        self, first: int, last: int | None, unnamed: int
    ) -> Iterator[tuple[int, str, int, RawEvent]]:
        """Yields each event with its line, its session's name, and how many unnamed sessions ended before it.

        Events without a `session` field form a session `unnamed-N` that lasts until the next `session_end`.
        """
        for line, event in self._reader.between(first, last):
            if isinstance(event, dict) and isinstance(event.get("event"), str):
                name = text(event.get("session"))
                yield line, name or f"unnamed-{unnamed + 1}", unnamed, event
                unnamed += not name and event["event"] == "session_end"
            else:
                self._skipped[line] = None

    def _index(self, found: dict[str, LoggedSession]) -> None:
        latest, line_before, unnamed_at_line = 0.0, 0, 0
        for line, name, unnamed, event in self._with_session_names(1, None, 0):
            if line != line_before:
                line_before, unnamed_at_line = line, unnamed
            session = found.get(name) or found.setdefault(name, LoggedSession(name, line, unnamed_at_line))
            session.last_line, session.events = line, session.events + 1
            session.agent = session.agent or text(event.get("agent"))
            session.version = max(session.version, number(event.get("v")) or 0)
            latest, is_work = timestamp_ms(event) or latest, event["event"] not in _SESSION_EVENTS
            if is_work or not session.has_work:
                session.has_work, session.last_active, session.last_active_line = is_work, latest, line
            if event["event"] == "turn_start":
                session.turns += 1
                session.query = session.query or text(event.get("query"))[:200]

    def _warning(self, lines: list[int], what: str) -> str:
        others = ", ".join(map(str, lines[1:_LINES_NAMED])) + ", …" * (len(lines) > _LINES_NAMED)
        more = f", here and on {counted(len(lines) - 1, 'more line')} ({others})" if others else ""
        return f"{self._name}:{lines[0]}: {what}{more}."

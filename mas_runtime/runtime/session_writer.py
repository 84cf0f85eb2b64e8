"""Takes each event of a session to the journal, to the session's state, and to everyone who listens."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from mas_runtime.core.errors import SetupError
from mas_runtime.core.event_json import as_line, as_text, timestamp, trace_view
from mas_runtime.core.events import EVENT_FORMAT, Event
from mas_runtime.kernel.session import SessionState
from mas_runtime.runtime.runtime import Runtime
from mas_runtime.sessions.store import Lease, new_session_name, session_key

_REMEMBERED_SESSIONS = 128


@dataclass(slots=True)
class CachedSession:
    """All that a journal comes to."""

    state: SessionState = field(default_factory=SessionState)
    seal: str = field(default_factory=lambda: os.urandom(8).hex())
    seq: int = 0
    plan_digest: str = ""
    """Of the last Plan that the journal holds."""
    stamp: object = None
    redo: list[Event] = field(default_factory=list)
    """The session's writes to in-process memories, for Temporal workers that have yet to see them."""


class SessionWriter:
    def __init__(self, runtime: Runtime, name: str | None, watch: Callable[[Event], None] | None) -> None:
        self._runtime, self._watch, self._named = runtime, watch, name is not None
        self.name = new_session_name() if name is None else name
        self.path = runtime.sessions_folder / f"{session_key(self.name)}.jsonl"
        if self._named and runtime.secrets.occur_in_json(as_text(self.name)):
            raise SetupError("the session's name holds a secret, and names are stored. Use another.")
        self.known = CachedSession()
        self.trace_id = os.urandom(16).hex()
        self.to_redo: list[Event] = []
        self._journal: Lease | None = None
        self._unwritten: list[bytes] = []

    @property
    def on_disk(self) -> bool:
        return self._journal is not None

    def open(self) -> None:
        """Raises SessionBusyError."""
        if self._named:
            self._open_journal()
        elif self._runtime.plan.telemetry.journal:
            try:
                self._open_journal()
            except SetupError:  # A read-only home, as in a container. A full disk is a RunError, and ends the run.
                self._runtime.warn_once(
                    f"cannot write in {self.path.parent}, so this run cannot be resumed. "
                    "Set XDG_STATE_HOME to a folder that you can write to."
                )

    def close(self) -> None:
        if self._journal:
            if self._named:
                self.known.stamp = self._journal.version
                self._runtime.remembered[self.name] = self.known
                if len(self._runtime.remembered) > _REMEMBERED_SESSIONS:
                    self._runtime.remembered.popitem(last=False)
            self._journal.close()
            self._journal = None

    def publish(self, event: Event) -> None:
        """Raises RunError, and nobody hears of the event, if it cannot be journalled."""
        runtime, known = self._runtime, self.known
        whole: Event = {"v": EVENT_FORMAT, "event": "", "timestamp": timestamp(), "agent": "", "session": self.name}
        whole |= {"trace_id": self.trace_id, "seq": known.seq + 1, **event}
        if whole.get("plan") is runtime.plan.as_json:  # Most of a short session's bytes, and the same for all.
            rest = as_text({key: value for key, value in whole.items() if key != "plan"})
            text = f'{rest[:-1]},"plan":{runtime.plan.as_text}}}'
        else:
            text = as_text(whole)
        has_secret = runtime.secrets.occur_in_json(text)
        line = as_line(runtime.secrets.redact(whole, known.seal) if has_secret else text)
        self._store(line, whole)
        known.seq += 1
        known.plan_digest = whole.get("plan_digest", known.plan_digest)
        known.state.observe(whole)
        known.redo += [whole] if "redo" in whole else []

        safe = runtime.secrets.redact(whole) if has_secret else whole
        traced = trace_view(safe, with_content=runtime.plan.telemetry.trace_content)
        if runtime.event_log:
            starts_session = event["event"] == "session_start"
            runtime.event_log.append(line if traced is whole else as_line(traced), starts_session=starts_session)
        for sink in runtime.sinks:
            sink.on_event(traced)
        if event["event"] == "warning":
            runtime.warn(safe["message"])
        if self._watch:
            self._watch(trace_view(safe, with_content=True))

    async def sync(self) -> None:
        if self._journal:
            await self._journal.flush(durable=True)

    def _store(self, line: bytes, event: Event) -> None:
        if self._journal is None and event["event"] == "turn_end" and self._needs_a_person(event):
            self._open_journal()  # Or else nobody could ever resume it.
        if self._journal is None:
            self._unwritten.append(line)
        else:
            self._journal.append(b"".join([*self._unwritten, line]))
            self._unwritten.clear()

    def _needs_a_person(self, turn_end: Event) -> bool:
        turn = self.known.state.latest
        return turn_end["status"] == "suspended" or bool(turn and turn.running_writes)

    def _open_journal(self) -> None:
        journal, runtime = self._runtime.store.open(self.name), self._runtime
        try:
            remembered = runtime.remembered.pop(self.name, None)
            if remembered and remembered.stamp == journal.version:
                self.known = remembered
            else:
                self._load(journal)
        except BaseException:
            journal.close()
            raise
        self._journal = journal

    def _load(self, journal: Lease) -> None:
        runtime, known = self._runtime, self.known
        stored = journal.read()
        if not stored:
            where = {"workspace": runtime.plan.root, "folder": os.getcwd()}
            journal.create({"session": self.name, "named": self._named, "seal": known.seal, **where})
            return
        known.seal = stored.header["seal"]
        for event in runtime.secrets.restore(stored.sealed, known.seal):
            known.state.observe(event)
            known.seq, known.plan_digest = event["seq"], event.get("plan_digest", known.plan_digest)
            self.to_redo += [event] if "redo" in event else []
        known.redo = list(self.to_redo)

"""Delivers each event of a session to the store, to the session's state, and to telemetry."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar, cast

from mas_runtime.core.errors import MasError, SessionGoneError, SetupError
from mas_runtime.core.event_json import as_line, as_text, timestamp, trace_view
from mas_runtime.core.events import EVENT_FORMAT, Event
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.threads import in_thread
from mas_runtime.engines.engine import RedoEvent
from mas_runtime.kernel.session import SessionState
from mas_runtime.sessions.retention import Retention
from mas_runtime.sessions.store import Lease, SessionStore, is_generated_name, new_session_name, session_key
from mas_runtime.spec.plan import Plan
from mas_runtime.telemetry.event_log import EventLog

_CACHED_SESSIONS = 128
_CACHED_BYTES = 32 * 2**20
_UPKEEP_EVERY_S = 5
_MAX_UPKEEP_DELAYS = 6
_T = TypeVar("_T")


class Sink(Protocol):
    """Receives the redacted events of every conversation. It must not block, raise or change them."""

    def on_event(self, event: Event) -> None: ...

    def close(self) -> None: ...


class EventSinks:
    """The telemetry that a Plan asks for: the event log, listener plugins and OpenTelemetry."""

    def __init__(self, plan: Plan, env: Mapping[str, str], warn: Callable[[str], None]) -> None:
        events_file = plan.telemetry.events_file
        self.event_log = EventLog(Path(events_file).expanduser().absolute(), warn) if events_file else None
        self.listeners: list[Sink] = []
        if plan.listeners:
            from mas_runtime.telemetry.listeners import ListenerPlugin

            self.listeners += [ListenerPlugin(plan, listener, warn) for listener in plan.listeners]
        if plan.telemetry.otlp:
            from mas_runtime.telemetry.otel import open_otel

            self.listeners.append(open_otel(plan, env, warn))

    def close(self) -> None:
        while self.listeners:
            self.listeners.pop().close()
        if self.event_log:
            self.event_log.close()


@dataclass(slots=True)
class CachedSession:
    """A session's state, and the bookkeeping needed to continue it. All of it can be rebuilt from its events."""

    state: SessionState = field(default_factory=SessionState)
    seal: str = field(default_factory=lambda: os.urandom(8).hex())
    seq: int = 0
    plan_digest: str = ""
    """The digest of the last Plan that was stored in the session."""
    engine: str = ""
    """The engine of that Plan."""
    memory_writes: list[RedoEvent] = field(default_factory=list)
    size: int = 0
    """The bytes that its events take when stored."""
    version: object = None
    """The lease's version when the session was closed. If it has changed since, this copy is stale."""

    def observe(self, event: Event) -> None:
        self.state.observe(event)
        self.seq = event["seq"]
        if event["event"] == "turn_start" and "plan" in event:
            self.plan_digest, self.engine = event["plan_digest"], event["plan"].get("engine", "")
        elif "redo" in event:
            self.memory_writes.append(event)


@dataclass
class Sessions:
    """A session store, and what this process keeps beside it."""

    store: SessionStore
    locks: weakref.WeakValueDictionary[str, asyncio.Lock] = field(default_factory=weakref.WeakValueDictionary)
    cache: OrderedDict[str, CachedSession] = field(default_factory=OrderedDict)
    """The named sessions that were closed last, so that their next turn need not read the store again."""
    warned_read_only: bool = False
    pruning: asyncio.Future[None] | None = None

    def lock(self, name: str) -> asyncio.Lock:
        """Makes callers in this process queue for a session, where another process would be refused."""
        return self.locks.setdefault(name, asyncio.Lock())

    async def open(self, name: str) -> Lease:
        """Takes a lease without blocking the event loop. If the caller is cancelled, the lease is given up again."""
        if not self.store.is_remote:
            return self.store.open(name)

        def give_up(opened: asyncio.Future[Lease]) -> None:
            if not opened.exception():
                in_thread(opened.result().close)

        opening = in_thread(lambda: self.store.open(name))
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:
            opening.add_done_callback(give_up)
            raise

    def remember(self, name: str, session: CachedSession) -> None:
        """Caches a session, and drops the oldest ones that no longer fit."""
        if session.size <= _CACHED_BYTES:
            self.cache[name] = session
        while len(self.cache) > _CACHED_SESSIONS or sum(each.size for each in self.cache.values()) > _CACHED_BYTES:
            self.cache.popitem(last=False)

    def prune_if_due(self, plan: Plan, warn: Callable[[str], None]) -> None:
        """Starts to delete expired sessions, on a thread."""
        days = plan.telemetry.keep_days
        retention = Retention(plan.agents[plan.entry].name, days) if days else Retention()

        def prune() -> None:
            try:
                self.store.prune(retention)
            except MasError as error:
                warn(f"old sessions were not deleted: {error}")

        if (self.pruning is None or self.pruning.done()) and self.store.is_due_for_pruning(retention):
            self.pruning = in_thread(prune)

    @contextlib.asynccontextmanager
    async def upkeep(self, plan: Plan, warn: Callable[[str], None]) -> AsyncIterator[None]:
        """For a server: prunes even while nobody asks, and keeps the index current so that no listing has to."""

        async def repeat() -> None:
            problem = ""
            while True:
                try:
                    await in_thread(lambda: self.store.page({}, limit=1))
                except MasError as error:
                    if problem != (problem := str(error)):
                        warn(problem)
                else:
                    problem = ""
                    self.prune_if_due(plan, warn)
                await _quiet_moment()

        if self.store.is_remote:  # A wrong URL should stop a deployment, and not its first caller.
            await in_thread(lambda: self.store.page({}, limit=1))
        task = asyncio.create_task(repeat())
        try:
            yield
        finally:
            task.cancel()


async def _quiet_moment() -> None:
    """Indexing competes with turns for the interpreter, so it waits out a burst, for a limited time."""
    for _ in range(_MAX_UPKEEP_DELAYS):
        before = time.process_time()
        await asyncio.sleep(_UPKEEP_EVERY_S)
        if time.process_time() - before < _UPKEEP_EVERY_S / 3:
            return


class RuntimeServices(Protocol):
    """What a `SessionWriter` uses of a Runtime."""

    plan: Plan
    secrets: Secrets
    sessions: Sessions
    sinks: EventSinks
    warn: Callable[[str], None]


class SessionWriter:
    """Holds one session open for writing.

    An unnamed session with `telemetry.journal` off stays in memory, unless one of its turns has to be resumed.
    """

    def __init__(self, runtime: RuntimeServices, name: str | None, watch: Callable[[Event], None] | None) -> None:
        self.runtime, self.watch, self._is_named = runtime, watch, name is not None
        self.name = new_session_name() if name is None else name
        if self._is_named:
            session_key(self.name)  # Refuses an invalid name.
            if runtime.secrets.occur_in_json(as_text(self.name)):
                raise SetupError("the session's name holds a secret, and names are stored. Use another.")
        self.must_exist = self._is_named and is_generated_name(self.name)
        """A caller who gives a generated name means to continue, and should learn that the session has expired."""
        self.session = CachedSession()
        self.trace_id = os.urandom(16).hex()
        self.writes_to_restore: list[RedoEvent] = []
        self.tokens_used = 0
        self._lease: Lease | None = None
        self._unstored: list[bytes] = []
        self._must_be_stored = False
        self._is_loaded = True
        """False if loading was interrupted, so that `session` may not match the store."""

    @property
    def is_stored(self) -> bool:
        return self._lease is not None

    async def open(self) -> None:
        """Raises SessionBusyError if another process has the session open."""
        sessions = self.runtime.sessions
        try:
            if self._is_named or self.runtime.plan.telemetry.journal:
                await self._take_lease()
        except SetupError:  # A read-only home, as in a container. A full disk is a RunError, and ends the run.
            if self._is_named or sessions.store.is_remote:
                raise
            if not sessions.warned_read_only:
                sessions.warned_read_only = True
                self.runtime.warn(
                    f"cannot write in {sessions.store.location}, so this run cannot be resumed. "
                    "Set XDG_STATE_HOME to a folder that you can write to."
                )

    async def close(self) -> None:
        if lease := self._lease:
            self._lease = None
            if self._is_named and self._is_loaded:
                self.session.version = lease.version
                self.runtime.sessions.remember(self.name, self.session)
            await self._call(lease.close)

    def keep(self) -> None:
        """Has the next `flush` store a session that would otherwise stay in memory."""
        self._must_be_stored = True

    async def reload(self) -> None:
        """Rebuilds the session from the store, with the secrets that the current `runtime` knows."""
        if self._lease:
            await self._load(self._lease)

    def publish(self, event: Event) -> None:
        """Fills in the shared fields and delivers the event. If it cannot be stored, raises RunError instead."""
        runtime, session = self.runtime, self.session
        fields: dict[str, object] = {"v": EVENT_FORMAT, "event": "", "timestamp": timestamp(), "agent": ""}
        fields |= {"session": self.name, "trace_id": self.trace_id, "seq": session.seq + 1, **event}
        if fields.get("plan") is runtime.plan.as_json:  # The Plan is most of a short session, so reuse its JSON text.
            rest = as_text({key: value for key, value in fields.items() if key != "plan"})
            text = f'{rest[:-1]},"plan":{runtime.plan.as_text}}}'
        else:
            text = as_text(fields)
        whole, has_secret = cast(Event, fields), runtime.secrets.occur_in_json(text)
        line = as_line(runtime.secrets.redact(whole, session.seal) if has_secret else text)
        self._store(line, whole)
        session.observe(whole)
        if event["event"] == "turn_start":  # Not on resume, whose stored Plan may have an outdated `keep_days`.
            runtime.sessions.prune_if_due(runtime.plan, runtime.warn)
        elif event["event"] == "llm_call_end":
            self.tokens_used += event["tokens"]["in"] + event["tokens"]["out"]

        safe = runtime.secrets.redact(whole) if has_secret else whole
        telemetry = runtime.plan.telemetry
        traced = trace_view(safe, with_content=telemetry.trace_content, with_identity=telemetry.trace_identity)
        if log := runtime.sinks.event_log:
            log.append(line if traced is whole else as_line(traced), starts_session=event["event"] == "session_start")
        for listener in runtime.sinks.listeners:
            listener.on_event(traced)
        if safe["event"] == "warning":
            runtime.warn(safe["message"])
        if self.watch:
            self.watch(trace_view(safe, with_content=True))

    async def flush(self, *, durable: bool = False) -> None:
        if self._lease is None and self._must_be_stored:
            await self._take_lease()
        if self._lease:
            await self._lease.flush(durable=durable)

    def _store(self, line: bytes, event: Event) -> None:
        if self._lease:
            self._lease.append(line)
        else:
            self._unstored.append(line)
            turn = self.session.state.latest
            if event["event"] == "turn_end" and (event["status"] == "suspended" or (turn and turn.running_writes)):
                self.keep()  # The turn needs a person's decision, so it has to be resumable.
        self.session.size += len(line)

    async def _call(self, work: Callable[[], _T]) -> _T:
        """A thread would cost a local store more than the wait."""
        return await in_thread(work) if self.runtime.sessions.store.is_remote else work()

    async def _take_lease(self) -> None:
        sessions = self.runtime.sessions
        lease = await sessions.open(self.name)
        try:
            cached = sessions.cache.pop(self.name, None)
            if cached and cached.version == lease.version:
                self.session = cached
            else:
                await self._load(lease)
            if self._unstored:
                lease.append(b"".join(self._unstored))
                self._unstored.clear()
        except BaseException:
            await self._call(lease.close)
            raise
        self._lease = lease

    async def _load(self, lease: Lease) -> None:
        self._is_loaded = False
        if session := await self._call(lambda: _rebuilt(lease, self.runtime.secrets)):
            self.session, self.writes_to_restore = session, list(session.memory_writes)
        elif self.must_exist:
            raise SessionGoneError(
                f"there is no session '{self.name}' any more: it has expired or was removed. "
                "Leave out the name to start a new conversation."
            )
        else:
            where = {"workspace": self.runtime.plan.root, "folder": os.getcwd(), "metered": True}
            lease.create({"session": self.name, "named": self._is_named, "seal": self.session.seal, **where})
        self._is_loaded = True


def _rebuilt(lease: Lease, secrets: Secrets) -> CachedSession | None:
    if (stored := lease.read()) is None:
        return None
    session = CachedSession(seal=stored.header["seal"], size=lease.size)
    for event in secrets.restore(stored.sealed, session.seal):
        session.observe(event)
    return session

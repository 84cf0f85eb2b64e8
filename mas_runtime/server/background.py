"""Sees background turns through. Each has a row from before it starts until it ends or waits for a person.

A row whose session nobody holds belongs to a server that is gone, so whichever server of the agent notices resumes the
turn. The session's lease lets only one of them do so. On Temporal the turn has gone on meanwhile, and is only rejoined.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from typing import TYPE_CHECKING, NamedTuple

from mas_runtime.core.errors import SetupError, StoreUnavailableError
from mas_runtime.core.threads import in_thread
from mas_runtime.kernel.session import TurnLog
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.server.errors import ApiError
from mas_runtime.server.outcomes import Answering
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.stored_turns import StoredTurn, origin_of, read_state, was_cut_off

if TYPE_CHECKING:
    from mas_runtime.server.service import AgentService

MAX_ATTEMPTS = 10
"""A turn that crashes its server, or can no longer be set up, must not be tried for ever."""
_SWEEP_S, _HANDOVER_S = 2, 0.5
_SELECT = "SELECT id, session, answer, attempts FROM mas_background_turns WHERE agent = ?"


class _Entry(NamedTuple):
    id: str
    """The id of the run that started or resumed the turn."""
    session: str
    answer: str
    """JSON: the decision that the turn was resumed with, in case it is cut off before that is recorded."""
    attempts: int


class BackgroundTurns:
    """The unfinished background turns of one served agent."""

    def __init__(self, service: AgentService) -> None:
        self._service, self._tables, self._agent = service, service.tables, service.agent.name
        self._runs: dict[str, LiveRun] = {}
        """The runs in this process, by the id of their row."""
        self._shared_text: dict[str, tuple[int, str]] = {}
        self._sweep_took = 0.0

    async def add(self, run: LiveRun, conversation: Conversation) -> None:
        """Call it with the conversation open, just before its turn starts or resumes."""
        answer = json.dumps(self._service.runtime.secrets.redact(run.answering and list(run.answering)))
        entry = _Entry(run.id, conversation.name, answer, 0)
        self._runs[entry.id] = run
        insert = "INSERT INTO mas_background_turns (id, session, answer, attempts, agent) VALUES (?, ?, ?, ?, ?)"
        await self._tables.execute(insert, *entry, self._agent)

    async def release(self, run: LiveRun) -> None:
        """Call it once the run has closed its session. If that fails, a later sweep does the same."""
        key = next((key for key, each in self._runs.items() if each is run), None)
        try:
            with contextlib.suppress(StoreUnavailableError):
                for row in await self._tables.execute(f"{_SELECT} AND id = ?", self._agent, key) if key else ():
                    entry = _Entry(*row)
                    await self._settle(entry, await self._turn_of(entry))
        finally:
            self._runs.pop(key or "", None)

    async def take_up(self, session: str) -> bool:
        """Resumes the session's background turn, if it was cut off. Returns whether there is one that will go on."""
        for row in await self._tables.execute(f"{_SELECT} AND session = ?", self._agent, session):
            if run := self._runs.get(row[0]) or await self._take_up(_Entry(*row)):
                with contextlib.suppress(ApiError):
                    await run.begun()
                    await run.flush()
                    return True
            await asyncio.sleep(_HANDOVER_S)  # Another replica may be resuming it just now.
        return bool(await self._tables.execute(f"{_SELECT} AND session = ?", self._agent, session))

    async def sweep(self) -> None:
        """Resumes all of the agent's background turns that were cut off."""
        began, store = time.monotonic(), self._service.runtime.store
        entries = [_Entry(*row) for row in await self._tables.execute(_SELECT, self._agent) if row[0] not in self._runs]
        orphans = await in_thread(lambda: [each for each in entries if not store.is_held(each.session)])
        self._sweep_took = time.monotonic() - began
        for entry in orphans:
            await self._take_up(entry)

    async def pause(self) -> None:
        """Waits for the next sweep. Each looks at all other replicas' turns, so a slow one is done less often."""
        await asyncio.sleep(min(max(_SWEEP_S, 10 * self._sweep_took), 30))

    async def share_text(self) -> None:
        """Stores the text that is being streamed here, for clients that follow these turns on another replica."""
        before, now = self._shared_text, {key: (run.text_seq, run.text) for key, run in self._runs.items()}
        changed = [(*text, key) for key, text in now.items() if text[1] and text != before.get(key)]
        self._shared_text = now
        if changed:
            update = "UPDATE mas_background_turns SET text_seq = ?, text = ? WHERE id = ?"
            await self._tables.execute_each(update, changed)

    async def shared_text(self, session: str, text_seq: int) -> str:
        """The text that another replica has streamed since the event `text_seq`."""
        select = "SELECT text FROM mas_background_turns WHERE session = ? AND text_seq = ?"
        return next((row[0] for row in await self._tables.execute(select, session, text_seq)), "")

    async def _take_up(self, entry: _Entry) -> LiveRun | None:
        if await in_thread(lambda: self._service.runtime.store.is_held(entry.session)):
            return None
        turn = await self._turn_of(entry)
        # After a restart of the database, a live server may need a moment to store the start of its turn.
        is_awaited = turn is None and entry.attempts < MAX_ATTEMPTS
        if not is_awaited and await self._settle(entry, turn):
            return None
        if (turn and turn.log.status == "running") or not self._service.has_room:
            return None
        count = "UPDATE mas_background_turns SET attempts = attempts + 1 WHERE id = ? AND attempts = ? RETURNING id"
        is_ours = entry.id not in self._runs and await self._tables.execute(count, entry.id, entry.attempts)
        if turn is None or not is_ours or entry.id in self._runs:
            return self._runs.get(entry.id)
        run = LiveRun(streaming=True, background=True)
        run.session, run.is_taken_up = entry.session, True
        run.answering = Answering(*answer) if (answer := json.loads(entry.answer)) else None
        with contextlib.suppress(ApiError):  # The server has filled up meanwhile.
            self._runs[entry.id] = self._service.take_up(turn, run)
        return self._runs.get(entry.id)

    async def _settle(self, entry: _Entry, turn: StoredTurn | None) -> bool:
        """Unless the turn is to go on, announces how it ended and deletes its row. Returns whether it did."""
        if turn and turn.is_latest and was_cut_off(turn.log):
            if entry.attempts < MAX_ATTEMPTS or turn.log.status == "running":
                return False
            self._service.log.warn(f"gave up the background turn in '{entry.session}' after {MAX_ATTEMPTS} attempts.")
        if turn and self._service.webhooks:
            await self._service.webhooks.announce(entry.session, turn.log)
        await self._tables.execute("DELETE FROM mas_background_turns WHERE id = ?", entry.id)
        return True

    async def _turn_of(self, entry: _Entry) -> StoredTurn | None:
        """None if the session is gone or damaged, or the turn never started."""

        def read() -> StoredTurn | None:
            stored, state = read_state(self._service.runtime.store, entry.session)
            return StoredTurn.of_run(entry.id, stored, state) if stored else None

        try:
            return await in_thread(read)
        except SetupError as error:
            self._service.log.warn(f"cannot resume the background turn in '{entry.session}': {error}")
            return None


def is_background(turn: TurnLog) -> bool:
    """Whether the turn was started or ever resumed in the background. It then stays a background turn."""
    return any(origin_of(event).get("background") for event in (turn.start, *turn.events))

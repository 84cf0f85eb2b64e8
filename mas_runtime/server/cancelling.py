"""Cancels a session's latest turn, whether it runs here, on another replica or on Temporal, or waits for a person."""

from __future__ import annotations

import asyncio
import contextlib
import time

from mas_runtime.core.errors import SessionBusyError
from mas_runtime.core.threads import in_thread
from mas_runtime.runtime.conversation import Conversation
from mas_runtime.server.background import is_background
from mas_runtime.server.service import AgentService
from mas_runtime.server.sessions import SessionView

_WAIT_S, _POLL_S = 10, 0.2


async def cancel_turn(service: AgentService, session: SessionView) -> None:
    """Returns once the turn has stopped, or after some seconds if it is finishing a write first.

    Raises SessionBusyError if the session is held by a process that is no server, and so cannot be told.
    """
    store, name, deadline, has_asked = service.runtime.store, session.name, time.monotonic() + _WAIT_S, False
    ask = "INSERT INTO mas_cancellations VALUES (?, ?) ON CONFLICT (session) DO UPDATE SET expires = excluded.expires"
    cancelled = None
    try:
        while time.monotonic() < deadline:
            since = await in_thread(lambda: store.read(name, session.turn.start["seq"]))
            if since is None or any(event["event"] == "turn_start" for event in since.sealed):
                return  # The next turn is not the one to cancel.
            if run := service.run_in(name):
                if cancelled not in (None, run):
                    return  # The turn has stopped, and someone has resumed it since.
                cancelled = run
                run.cancel()
            elif not await in_thread(lambda: store.is_held(name)):
                with contextlib.suppress(SessionBusyError):
                    await _cancel_stored(service, session)
                    return
            elif not has_asked:
                has_asked = True
                await service.tables.execute(ask, name, time.time() + _WAIT_S)
            await asyncio.sleep(_POLL_S)
    finally:
        was_ignored = has_asked and await _withdraw(service, name)
    if was_ignored:
        raise SessionBusyError("that session is in use by a command or a program. Stop it there.")


async def obey_other_replicas(service: AgentService) -> None:
    """Cancels the turns in this process that another replica was asked to cancel."""
    select = "SELECT session FROM mas_cancellations WHERE expires > ?"
    for (name,) in await service.tables.execute(select, time.time()) if service.runs else ():
        if (run := service.run_in(name)) and await _withdraw(service, name):
            run.cancel()


async def _withdraw(service: AgentService, name: str) -> bool:
    """Deletes the request to cancel, and returns whether it was still there."""
    return bool(await service.tables.execute("DELETE FROM mas_cancellations WHERE session = ? RETURNING session", name))


async def _cancel_stored(service: AgentService, session: SessionView) -> None:
    async with Conversation(service.runtime, session.stored.name, user=session.stored.user) as conversation:
        turn = conversation.state.latest
        if turn is None or turn.start["seq"] != session.turn.start["seq"]:
            return
        await conversation.cancel()
    if service.webhooks and is_background(turn):
        await service.webhooks.announce(session.stored.name, turn)

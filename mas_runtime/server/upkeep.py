"""What an HTTP server does between requests, for turns that no connection is waiting for."""

from __future__ import annotations

import asyncio
import contextlib
import time
from functools import partial

from mas_runtime.core.errors import StoreUnavailableError
from mas_runtime.server.cancelling import obey_other_replicas
from mas_runtime.server.service import AgentService
from mas_runtime.server.tables import repeat

_TICK_S, _CATCH_UP_S, _EXPIRE_EVERY_S = 0.5, 2, 600


async def start_upkeep(service: AgentService) -> list[asyncio.Task[None]]:
    """Takes up the background turns that were cut off, and returns tasks that run until they are cancelled."""
    background, log, tick = service.background, service.log, partial(asyncio.sleep, _TICK_S)
    with contextlib.suppress(StoreUnavailableError):
        await background.sweep()
    jobs = [
        repeat(background.sweep, background.pause, log),
        repeat(background.share_text, tick, log),
        repeat(partial(obey_other_replicas, service), tick, log),
        repeat(lambda: service.tables.delete_expired(time.time()), partial(asyncio.sleep, _EXPIRE_EVERY_S), log),
        repeat(service.runtime.resources.meter.catch_up, partial(asyncio.sleep, _CATCH_UP_S), log),
        *([service.webhooks.deliver()] if service.webhooks else []),
    ]
    return [asyncio.create_task(job) for job in jobs]

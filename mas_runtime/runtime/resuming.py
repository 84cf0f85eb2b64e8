"""A turn goes on under the Plan that it began with, whatever has been upgraded or deployed since."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable

from mas_runtime.runtime.runtime import Runtime
from mas_runtime.runtime.variants import is_variant, variant_of
from mas_runtime.sessions.stored import StoredSession
from mas_runtime.spec.plan import Plan


@contextlib.asynccontextmanager
async def runtime_to_resume(
    stored: StoredSession, current: Runtime | None = None, start: Callable[[Plan], Runtime] = Runtime
) -> AsyncIterator[Runtime]:
    """The Runtime in which the session's latest turn goes on. Commands, `Agent`, the server and workers all come here.

    `current` is the one that the process has open already, for today's manifests. It is used if it fits, and else
    lends what it can. Without one, `start` makes the Runtime.
    """
    if current and stored.plan_digest == current.plan.digest:
        yield current
        return
    plan = stored.plan_to_resume()
    if current and is_variant(current.plan, plan):
        yield variant_of(current, plan)
        return
    async with current.beside(plan) if current else contextlib.aclosing(start(plan)) as runtime:
        yield runtime

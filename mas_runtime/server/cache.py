"""The answer cache of `--cache-ttl`, which reuses the answer to a repeated request."""

from __future__ import annotations

import json
import os
import time

from mas_runtime.core.events import Event
from mas_runtime.core.messages import digest
from mas_runtime.kernel.session import TurnLog
from mas_runtime.server.outcomes import TurnOutcome, TurnRequest
from mas_runtime.server.stores import InProcessStore
from mas_runtime.tools.cache_stores import forget_in_redis, owner_tag

FORMAT = 1
_MAX_ENTRY_BYTES = 1_000_000
_STORED = ("answer", "output", "sources", "agent_type", "iterations", "tools_called", "model")
_ZERO_USAGE = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens", "llm_calls", "tool_calls", "cost_usd"), 0)


class AnswerCache:
    """Caches the answers of turns that had no side effects and no errors.

    Each key contains the format version, so releases that share a Redis never read each other's entries. It also
    contains a random generation for the user, and replacing that invalidates all of the user's entries.
    """

    def __init__(self, store: InProcessStore, ttl: int, agent: str) -> None:
        self._store, self._ttl, self._agent = store, ttl, agent

    async def key(self, plan_digest: str, ask: TurnRequest) -> str:
        """The cache key for a request. The Plan's digest covers the model, the pattern and the step limit."""
        generation = (await self._store.get(self._generation_key(ask.user)) or b"").hex()
        inputs = [plan_digest, ask.user, generation, ask.history or [], list(ask.attachments), ask.query]
        return f"mas:answers:{FORMAT}:{digest(inputs)}"

    async def get(self, key: str, query: str) -> TurnOutcome | None:
        try:
            entry = json.loads(await self._store.get(key) or "{}")
            if entry["v"] != FORMAT or time.time() - entry["stored"] > self._ttl:
                return None
            return TurnOutcome(query, "ok", **{name: entry[name] for name in _STORED}, usage=_ZERO_USAGE, cached=True)
        except (ValueError, KeyError, TypeError):
            return None

    async def record_turn(self, key: str | None, turn: TurnLog, outcome: TurnOutcome | None) -> None:
        """Call this after every turn. One with side effects invalidates its user's entries; a clean one is cached."""
        if any(map(_changes_something, turn.events)):
            await self._store.put(
                self._generation_key(turn.start.get("user")), os.urandom(8).hex().encode(), 2 * self._ttl
            )
        elif key and outcome and outcome.status == "ok" and outcome.answer and not any(map(_is_problem, turn.events)):
            fields = {name: getattr(outcome, name) for name in _STORED}
            fields["owner"] = owner_tag(turn.start.get("user"))
            entry = json.dumps({"v": FORMAT, "stored": time.time(), **fields}).encode()
            if len(entry) <= _MAX_ENTRY_BYTES:
                await self._store.put(key, entry, self._ttl)

    def _generation_key(self, user: str | None) -> str:
        return f"mas:answers:{FORMAT}:era:{digest([self._agent, user])}"


def forget_answers(redis_url: str, user: str) -> int:
    """Deletes a user's cached answers from Redis, and returns how many."""
    return forget_in_redis(redis_url, f"mas:answers:{FORMAT}:", user)


def _changes_something(event: Event) -> bool:
    if event["event"] == "tool_call_start":
        is_the_teams_pool = (event["tool"], event.get("effect")) == ("shared_write", "idempotent")
        return event.get("effect", "read") != "read" and not is_the_teams_pool
    return event["event"] == "memory_write"


def _is_problem(event: Event) -> bool:
    """Whether the event is a warning or a failed call, after which the answer may be worse than usual."""
    match event["event"]:
        case "tool_call_end" | "llm_call_end" | "delegation_end":
            return event["status"] != "ok"
    return event["event"] == "warning"

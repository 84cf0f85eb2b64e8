"""Answers that may be given again."""

from __future__ import annotations

import json
import os
import time

from mas_runtime.core.events import Event
from mas_runtime.core.messages import digest
from mas_runtime.kernel.session import TurnLog
from mas_runtime.server.outcomes import Ask, Outcome
from mas_runtime.server.stores import LocalStore

FORMAT = 1
_MAX_ENTRY_BYTES = 1_000_000
_STORED = ("answer", "output", "sources", "agent_type", "iterations", "tools_called", "model")
_CALL_ENDS = ("tool_call_end", "llm_call_end", "delegation_end")
_NOTHING_SPENT = dict.fromkeys(
    ("input_tokens", "output_tokens", "total_tokens", "llm_calls", "tool_calls", "cost_usd"), 0
)


class AnswerCache:
    """The format is part of each key, so releases that share a Redis never read each other's entries."""

    def __init__(self, store: LocalStore, ttl: int, agent: str) -> None:
        self._store, self._ttl, self._agent = store, ttl, agent

    async def key(self, plan_digest: str, ask: Ask) -> str:
        """The Plan stands for the model, the pattern and the step limit too."""
        era = (await self._store.get(self._era_key(ask.user)) or b"").hex()
        shaping = [plan_digest, ask.user, era, ask.history or [], list(ask.attachments), ask.query]
        return f"mas:answers:{FORMAT}:{digest(shaping)}"

    async def get(self, key: str, query: str) -> Outcome | None:
        try:
            entry = json.loads(await self._store.get(key) or "{}")
            if entry["v"] != FORMAT or time.time() - entry["stored"] > self._ttl:
                return None
            return Outcome(query, "ok", **{name: entry[name] for name in _STORED}, usage=_NOTHING_SPENT, cached=True)
        except (ValueError, KeyError, TypeError):
            return None

    async def learn(self, key: str | None, turn: TurnLog, outcome: Outcome | None) -> None:
        """From any turn, however it ended. One that changed something voids what that user was told before."""
        if any(map(_changes_something, turn.events)):
            await self._store.put(self._era_key(turn.start.get("user")), os.urandom(8).hex().encode(), 2 * self._ttl)
        elif key and outcome and outcome.status == "ok" and outcome.answer and not any(map(_went_amiss, turn.events)):
            fields = {name: getattr(outcome, name) for name in _STORED}
            entry = json.dumps({"v": FORMAT, "stored": time.time(), **fields}).encode()
            if len(entry) <= _MAX_ENTRY_BYTES:
                await self._store.put(key, entry, self._ttl)

    def _era_key(self, user: str | None) -> str:
        return f"mas:answers:{FORMAT}:era:{digest([self._agent, user])}"


def _changes_something(event: Event) -> bool:
    if event["event"] == "tool_call_start":
        is_the_teams_pool = (event["tool"], event.get("effect")) == ("shared_write", "idempotent")
        return event.get("effect", "read") != "read" and not is_the_teams_pool
    return bool(event["event"] == "memory_write")


def _went_amiss(event: Event) -> bool:
    return bool(event["event"] == "warning" or (event["event"] in _CALL_ENDS and event["status"] != "ok"))

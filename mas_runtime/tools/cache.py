"""Serves a tool's repeated calls from a cache, on disk or in Redis. If the cache fails, the tool runs without it."""

from __future__ import annotations

import asyncio
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from mas_runtime.core.messages import Json, digest
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.threads import in_thread
from mas_runtime.core.tools import Tool, ToolContext, ToolResult, ToolSpec, user_input
from mas_runtime.spec.endpoint import expand
from mas_runtime.spec.tool_sources import ToolOptions
from mas_runtime.tools.cache_stores import VERSION, CacheStore, DiskCacheStore, RedisCacheStore, owner_tag

MAX_RESULT_BYTES = 1_000_000
_STORE_TIMEOUT_S = 2.0
_PAUSE_AFTER_FAILURE_S = 30.0
_T = TypeVar("_T")


def cached(
    tool: Tool,
    options: ToolOptions,
    identity: str,
    env: Mapping[str, str],
    secrets: Secrets,
    warn: Callable[[str], None],
) -> CachedTool:
    """Wraps a tool in the cache that its options ask for.

    `identity` is a digest of the tool's code and params. Raises SetupError if Redis is asked for but not installed.
    """
    name, store = tool.spec["name"], None
    if tool.spec["effect"] == "write":
        warn(f"the results of '{name}' are not cached, since its effect is write. If it only reads, set effect: read.")
    elif options.cache_url is None:
        # The working folder is part of the key: the same code run elsewhere may read different files.
        return CachedTool(tool, DiskCacheStore(), options, digest([identity, os.getcwd()]), secrets, warn)
    else:
        try:
            store = RedisCacheStore(expand(options.cache_url, env))
        except ValueError:
            variable = f" ({options.cache_url.partition('|')[0]})" if re.match(r"env:\w", options.cache_url) else ""
            warn(
                f"the results of '{name}' are not cached, since cache.redis_url{variable} is not set to a Redis URL. "
                "Write one like redis://localhost:6379/0."
            )
    return CachedTool(tool, store, options, identity, secrets, warn)


class CachedTool:
    """A tool whose successful results are reused. Results that hold a secret, or are very large, are not stored."""

    def __init__(
        self,
        tool: Tool,
        store: CacheStore | None,
        options: ToolOptions,
        identity: str,
        secrets: Secrets,
        warn: Callable[[str], None],
    ) -> None:
        self._tool, self._store, self._identity, self._secrets, self._warn = tool, store, identity, secrets, warn
        self._ttl = options.cache_ttl or 0.0
        self._paused_until = 0.0

    @property
    def spec(self) -> ToolSpec:
        return self._tool.spec

    async def call(self, arguments: Json, context: ToolContext) -> ToolResult:
        if user_input(context):  # The result depends on the user's answers.
            return await self._tool.call(arguments, context)
        key = digest([self._identity, self.spec["name"], context.agent, context.user, arguments])
        if hit := await self._try_store(lambda store: self._result_if_fresh(store.get(key))):
            return hit
        result = await self._tool.call(arguments, context)
        if result["status"] == "ok" and "asks" not in result and self._secrets.redact(result) == result:
            owner = owner_tag(context.user)
            entry = json.dumps({"v": VERSION, "at": time.time(), "owner": owner, "result": result}).encode()
            if len(entry) <= MAX_RESULT_BYTES:
                await self._try_store(lambda store: store.put(key, entry, self._ttl))
        return result

    async def aclose(self) -> None:
        if self._store:
            await in_thread(self._store.close)

    def _result_if_fresh(self, stored: bytes | None) -> ToolResult | None:
        """Checks an entry against the current TTL, so that lowering it takes effect at once. Damage is a miss."""
        try:
            entry = json.loads(stored or b"")
            result: ToolResult = entry["result"]
            usable = entry["v"] == VERSION and result["status"] == "ok" and isinstance(result["content"], str)
            return {**result, "cached": True} if usable and abs(time.time() - entry["at"]) < self._ttl else None
        except (ValueError, TypeError, KeyError):
            return None

    async def _try_store(self, work: Callable[[CacheStore], _T]) -> _T | None:
        """Runs a store operation. After a failure it warns once, returns None, and skips the store for a while."""
        store = self._store
        if store is None or time.monotonic() < self._paused_until:
            return None
        try:
            # The wait counts against the tool's own time-out.
            outcome = await asyncio.wait_for(
                in_thread(lambda: work(store)), min(_STORE_TIMEOUT_S, self.spec["timeout"] / 4)
            )
        except Exception as error:
            if not self._paused_until:
                cause = self._secrets.redact(str(error)).rstrip(".") or "it did not answer in time"
                self._warn(
                    f"the cache at {store.location} cannot be used: {cause}. '{self.spec['name']}' runs without it."
                )
            self._paused_until = time.monotonic() + _PAUSE_AFTER_FAILURE_S
            return None
        self._paused_until = 0.0
        return outcome

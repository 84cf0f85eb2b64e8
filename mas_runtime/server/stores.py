"""Where cached answers and request counts are kept: in this process, or in a Redis that replicas share."""

from __future__ import annotations

import asyncio
import os
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from typing import Any

from mas_runtime import SetupError
from mas_runtime.core.errors import import_extra
from mas_runtime.net.redis_url import redis_location, redis_pool
from mas_runtime.server.settings import Rate

_MAX_ENTRIES, _MAX_BYTES, _MAX_CLIENTS = 10_000, 64_000_000, 100_000
_WAIT_S, _PAUSE_S = 2.0, 5.0
_DOWN = object()
# A sliding window on Redis's clock, since the replicas' clocks differ. Returns the milliseconds to wait.
_ADMIT = """
local clock = redis.call('TIME')
local now, window = clock[1] * 1000 + math.floor(clock[2] / 1000), tonumber(ARGV[2])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - window)
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[1]) then
  return redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] + window - now
end
redis.call('ZADD', KEYS[1], now, ARGV[3])
redis.call('PEXPIRE', KEYS[1], window)
return 0
"""


class InProcessStore:
    """Cached answers and request counts in memory. When it is full, the least recently used are evicted."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        self._bytes = 0
        self._arrivals: OrderedDict[str, deque[float]] = OrderedDict()

    async def get(self, key: str) -> bytes | None:
        expires, value = self._entries.get(key, (0.0, b""))
        if expires <= time.monotonic():
            self._drop(key)
            return None
        self._entries.move_to_end(key)
        return value

    async def put(self, key: str, value: bytes, ttl: int) -> None:
        self._drop(key)
        self._entries[key] = time.monotonic() + ttl, value
        self._bytes += len(value)
        while len(self._entries) > _MAX_ENTRIES or self._bytes > _MAX_BYTES:
            self._drop(next(iter(self._entries)))

    async def admit(self, client: str, rate: Rate) -> float:
        """Counts a request and returns 0 if it is within the rate limit. Otherwise returns the seconds to wait."""
        now = time.monotonic()
        start = now - rate.seconds
        while self._arrivals and (
            len(self._arrivals) > _MAX_CLIENTS or next(iter(self._arrivals.values()))[-1] <= start
        ):
            self._arrivals.popitem(last=False)
        arrivals = self._arrivals.setdefault(client, deque(maxlen=rate.requests))
        if len(arrivals) == rate.requests and arrivals[0] > start:
            return arrivals[0] - start
        arrivals.append(now)
        self._arrivals.move_to_end(client)
        return 0

    async def aclose(self) -> None:
        self._entries.clear()

    def _drop(self, key: str) -> None:
        self._bytes -= len(self._entries.pop(key, (0.0, b""))[1])


class RedisBackedStore(InProcessStore):
    """Cached answers and request counts in Redis. While Redis is down, it falls back to this process's memory."""

    def __init__(self, url: str, warn: Callable[[str], None]) -> None:
        super().__init__()
        redis = import_extra("redis.asyncio", "redis", "Sharing the cache or the rate limit")
        try:
            pool = redis_pool(redis.BlockingConnectionPool, url, max_connections=32)
        except ValueError:
            raise SetupError(
                "--redis-url or MAS_REDIS_URL is no URL such as redis://localhost:6379/0, or has an unknown option."
            ) from None
        self._client = redis.Redis.from_pool(pool)
        self._place = redis_location(url)
        self._warn, self._failures = warn, (redis.RedisError, OSError)
        self.is_up, self._next_try = True, 0.0

    async def ping(self) -> None:
        await self._attempt(self._client.ping)

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self._attempt(lambda: self._client.get(key))
        return await super().get(key) if value is _DOWN else value

    async def put(self, key: str, value: bytes, ttl: int) -> None:
        if await self._attempt(lambda: self._client.set(key, value, ex=ttl)) is _DOWN:
            await super().put(key, value, ttl)

    async def admit(self, client: str, rate: Rate) -> float:
        arguments = (client, rate.requests, rate.seconds * 1000, os.urandom(8))
        wait_ms = await self._attempt(lambda: self._client.eval(_ADMIT, 1, *arguments))
        return await super().admit(client, rate) if wait_ms is _DOWN else int(wait_ms) / 1000

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _attempt(self, command: Callable[[], Awaitable[Any]]) -> Any:
        """Runs a Redis command, or returns _DOWN. After a failure, Redis is left alone for a few seconds."""
        if not self.is_up:
            if time.monotonic() < self._next_try:
                return _DOWN
            self._next_try = time.monotonic() + _WAIT_S + _PAUSE_S  # Only one request probes Redis.
        try:
            async with asyncio.timeout(_WAIT_S):
                reply = await command()
        except self._failures as error:
            if self.is_up:
                cause = str(error).rstrip(".") or "it did not answer"
                self._warn(f"Redis at {self._place} failed: {cause}. Meanwhile this process caches and counts alone.")
            self.is_up, self._next_try = False, time.monotonic() + _PAUSE_S
            return _DOWN
        if not self.is_up:
            self.is_up = True
            await super().aclose()
            self._warn(f"Redis at {self._place} is back.")
        return reply

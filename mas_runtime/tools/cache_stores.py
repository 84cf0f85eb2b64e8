"""Storage for the tool cache, in SQLite or Redis. Every method blocks, and may be called from any thread."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sqlite3
import time
from collections.abc import Iterator
from typing import Protocol

from mas_runtime.core.errors import RunError, SetupError, import_extra
from mas_runtime.core.messages import digest
from mas_runtime.core.xdg import user_folder
from mas_runtime.net.redis_url import redis_location, redis_pool

VERSION = 1
MAX_ENTRIES = 10_000
MAX_DISK_BYTES = 64_000_000
_LONGEST_TTL_S = 10 * 365 * 86_400
_TIMEOUT_S = 2.0
_SIZES = ("page_count", "freelist_count", "page_size")
_TABLES = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, expires REAL NOT NULL, entry BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS results_by_expiry ON results (expires);
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


class CacheStore(Protocol):
    """Bytes stored by key, each with a time to live."""

    location: str
    """The store's path or URL, for messages. It holds no password."""

    def get(self, key: str) -> bytes | None: ...
    def put(self, key: str, entry: bytes, ttl: float) -> None: ...
    def close(self) -> None: ...


def owner_tag(user: str | None) -> str:
    """The `owner` field of a cache entry, by which `mas-ctl forget` finds it."""
    return digest(user)[:16]


def _may_belong_to(entry: bytes | None, user: str) -> bool:
    """Earlier releases named no owner, so their entries go with the first user who is forgotten."""
    try:
        return bool(json.loads(entry or b"")["owner"] == owner_tag(user))
    except (ValueError, TypeError, KeyError):
        return True


def forget_in_redis(url: str, prefix: str, user: str) -> int:
    """Deletes the user's cache entries, whose keys are `prefix` and a SHA-256. Returns how many. Raises MasError."""
    redis = import_extra("redis", "redis", "Removing cache entries from Redis")
    try:
        pool = redis_pool(redis.ConnectionPool, url, socket_timeout=10, socket_connect_timeout=10)
    except ValueError:
        raise SetupError("the cache's address is not set to a Redis URL such as redis://localhost:6379/0.") from None
    try:
        with contextlib.closing(redis.Redis.from_pool(pool)) as client:
            keys = client.scan_iter(prefix + "[0-9a-f]" * 64, count=1000)
            return sum(client.delete(key) for key in keys if _may_belong_to(client.get(key), user))
    except redis.RedisError as error:
        raise RunError(f"Redis at {redis_location(url)} failed: {str(error).rstrip('.')}. Check the server.") from None


class DiskCacheStore:
    """The cache in a SQLite file in the user's cache folder. When it is full, the oldest entries are removed."""

    def __init__(self) -> None:
        self._path = user_folder("cache") / "tool-results.sqlite"
        self.location = str(self._path)

    def get(self, key: str) -> bytes | None:
        with self._connect() as db:
            row = db.execute("SELECT entry FROM results WHERE key = ? AND expires > ?", (key, time.time())).fetchone()
        return row[0] if row else None

    def put(self, key: str, entry: bytes, ttl: float) -> None:
        with self._connect() as db, db:
            db.execute("DELETE FROM results WHERE expires <= ?", (time.time(),))
            db.execute("REPLACE INTO results VALUES (?, ?, ?)", (key, time.time() + ttl, entry))
            while _is_too_full(db):
                db.execute("DELETE FROM results WHERE rowid = (SELECT min(rowid) FROM results)")

    def forget(self, user: str) -> int:
        """Deletes the user's entries, and rewrites the file: its free pages hold those that expired earlier."""
        if not self._path.exists():
            return 0
        try:
            with self._connect() as db:
                db.create_function("is_theirs", 1, lambda entry: _may_belong_to(entry, user))
                with db:
                    count = db.execute("DELETE FROM results WHERE is_theirs(entry)").rowcount
                db.execute("VACUUM")
                return count
        except (sqlite3.Error, SetupError) as error:
            raise RunError(f"the cache at {self.location} cannot be used: {error}.") from error

    def close(self) -> None:
        """There is nothing to close: each operation opens its own connection."""

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Closing a file that SQLite has open in another thread would drop its locks, so only a new one is opened.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        with contextlib.closing(sqlite3.connect(self._path, timeout=_TIMEOUT_S)) as db:
            try:
                version = db.execute("PRAGMA user_version").fetchone()[0]
                if version > VERSION:
                    raise SetupError(f"a newer mas-ctl wrote it (format {version}). Upgrade, or delete the file")
                db.execute("PRAGMA synchronous = OFF")
                if version < VERSION:
                    db.executescript(_TABLES)
                yield db
            except sqlite3.DatabaseError as error:
                if isinstance(error, sqlite3.OperationalError):
                    raise
                raise SetupError(f"it is damaged ({error}). Delete the file") from error


def _is_too_full(db: sqlite3.Connection) -> bool:
    pages, free, page_size = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in _SIZES)
    entries, size = db.execute("SELECT count(*) FROM results").fetchone()[0], (pages - free) * page_size
    return bool(entries > MAX_ENTRIES or (entries and size > MAX_DISK_BYTES))


class RedisCacheStore:
    """The cache in Redis. Each key holds the format's version, so releases never read each other's formats."""

    _PREFIX = f"mas:tool-cache:{VERSION}:"
    _INDEX = _PREFIX + "index"

    def __init__(self, url: str) -> None:
        """Raises ValueError if `url` is not a Redis URL."""
        redis = import_extra("redis", "redis", "A tool's cache.redis_url")
        pool = redis_pool(redis.ConnectionPool, url, socket_timeout=_TIMEOUT_S, socket_connect_timeout=_TIMEOUT_S)
        self._client = redis.Redis.from_pool(pool)
        self.location = redis_location(url)

    def get(self, key: str) -> bytes | None:
        entry: bytes | None = self._client.get(self._PREFIX + key)
        return entry

    def put(self, key: str, entry: bytes, ttl: float) -> None:
        ttl, now = min(ttl, _LONGEST_TTL_S), time.time()
        batch = self._client.pipeline(transaction=False)
        batch.set(self._PREFIX + key, entry, px=math.ceil(ttl * 1000))
        batch.zadd(self._INDEX, {self._PREFIX + key: now + ttl})
        batch.zremrangebyscore(self._INDEX, "-inf", now)
        batch.zcard(self._INDEX)
        if (surplus := batch.execute()[-1] - MAX_ENTRIES) > 0 and (
            popped := self._client.zpopmin(self._INDEX, surplus)
        ):
            self._client.delete(*(name for name, _ in popped))

    @classmethod
    def forget(cls, url: str, user: str) -> int:
        return forget_in_redis(url, cls._PREFIX, user)

    def close(self) -> None:
        self._client.close()

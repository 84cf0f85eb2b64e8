"""The memory store on Redis 8. Each owner has a hash of records, a set of ids for each keyword, and a vector set."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.memory.embedding.keywords import terms_of
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.records import MemoryRecord, fingerprint, owner_of, short_hash
from mas_runtime.memory.store import FORMAT, Hit, SearchScope, best_first, check_format, from_json, to_json
from mas_runtime.net.redis_url import redis_location, redis_pool

_EXACT_SEARCH_UP_TO = 5000
_MAX_POSTINGS = 2000
_LOCK_S = 30


class RedisMemoryStore:
    """One collection of memories in Redis. `mas_runtime.memory.store` describes the methods."""

    def __init__(self, url: str, collection: str) -> None:
        # The braces keep a collection in one slot: a clustered server refuses a transaction that spans several.
        self._prefix = f"mas:memory:{{{quote(collection, safe='')}}}:"
        try:
            # Retry once, in case the server has dropped a pooled connection.
            limits = {"socket_timeout": 30, "socket_connect_timeout": 10, "retry": Retry(NoBackoff(), 1)}
            self._redis: Any = redis.Redis.from_pool(redis_pool(redis.ConnectionPool, url, **limits))
        except ValueError:
            remedy = "Write it as redis://HOST:6379/0, with no option after a `?` that redis-py lacks."
            raise SetupError(f"memory.url is not a Redis address. {remedy}") from None
        self.name = f"'{collection}' in Redis at {urlsplit(redis_location(url)).netloc or 'a socket'}"
        try:
            with self.transaction(write=False):
                self._check_server()
        except BaseException:
            self.close()
            raise

    def _check_server(self) -> None:
        try:
            self._command("VCARD", self._key("vectors"))
        except redis.ResponseError as error:
            if "unknown command" not in str(error):
                raise
            raise SetupError(f"{self.name} cannot be used: the server has no vector sets. Use Redis 8.") from None
        self._redis.hsetnx(self._key("settings"), "format", FORMAT)
        check_format(int(self.setting("format")), self.name)

    def _key(self, *parts: str) -> str:
        return self._prefix + ":".join(parts)

    def _owner_key(self, kind: str, owner: str, *parts: str) -> str:
        return self._key(kind, short_hash(owner), *parts)

    def _command(self, *arguments: object) -> Any:
        """Runs a command without redis-py's reply parsers, which differ between its versions."""
        return self._redis.execute_command(str(arguments[0]).encode(), *arguments[1:])

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        lock = self._redis.lock(self._key("lock"), timeout=_LOCK_S, blocking_timeout=2 * _LOCK_S, sleep=0.01)
        try:
            with contextlib.suppress(redis.exceptions.LockNotOwnedError), lock if write else contextlib.nullcontext():
                yield
        except redis.RedisError as error:
            raise RunError(
                f"{self.name} failed ({str(error).rstrip('.')}). Check the server and memory.url."
            ) from error

    def setting(self, name: str) -> str:
        return bytes(self._redis.hget(self._key("settings"), name) or b"").decode()

    def set_setting(self, name: str, value: str) -> None:
        self._redis.hset(self._key("settings"), name, value)

    def _owners(self) -> list[str]:
        return [owner.decode() for owner in self._redis.smembers(self._key("owners"))]

    def count(self) -> int:
        return sum(self._redis.hlen(self._owner_key("records", owner)) for owner in self._owners())

    def is_empty(self, owners: Sequence[str]) -> bool:
        return not self._redis.exists(*(self._owner_key("records", owner) for owner in owners))

    def get(self, owner: str, doc_id: str) -> MemoryRecord | None:
        return from_json(found) if (found := self._redis.hget(self._owner_key("records", owner), doc_id)) else None

    def with_fingerprint(self, owner: str, fingerprint: str) -> MemoryRecord | None:
        duplicates = self._redis.smembers(self._owner_key("text", owner, fingerprint))
        return self.get(owner, min(duplicates).decode()) if duplicates else None

    def records(self, owner: str | None) -> Iterator[MemoryRecord]:
        for each in self._owners() if owner is None else [owner]:
            # HSCAN may return an entry twice, so the dict removes repeats.
            yield from map(
                from_json, dict(self._redis.hscan_iter(self._owner_key("records", each), count=1000)).values()
            )

    def _index_keys(self, record: MemoryRecord) -> list[str]:
        """The keys of the sets that list this record: one for its exact text, and one for each keyword."""
        owner = owner_of(record)
        words = [self._owner_key("term", owner, term) for term in terms_of(record.content)]
        return [self._owner_key("text", owner, fingerprint(record.content)), *words]

    def add(self, record: MemoryRecord, vector: Vector | None) -> None:
        owner, pipeline = owner_of(record), self._redis.pipeline()
        pipeline.sadd(self._key("owners"), owner)
        pipeline.hset(self._owner_key("records", owner), record.doc_id, to_json(record))
        for key in self._index_keys(record):
            pipeline.sadd(key, record.doc_id)
        pipeline.sadd(self._key("unembedded"), _unembedded_entry(record))
        pipeline.execute()
        if vector:
            self.set_vector(record, vector)

    def delete(self, records: Sequence[MemoryRecord]) -> None:
        space = self.setting("space")
        for record in filter(None, (self.get(owner_of(each), each.doc_id) for each in records)):
            owner, pipeline = owner_of(record), self._redis.pipeline()
            pipeline.hdel(self._owner_key("records", owner), record.doc_id)
            for key in self._index_keys(record):
                pipeline.srem(key, record.doc_id)
            pipeline.srem(self._key("unembedded"), _unembedded_entry(record))
            pipeline.execute_command("VREM", self._owner_key("vectors", owner, space), record.doc_id)
            pipeline.execute()
            if self.is_empty([owner]):
                self._redis.srem(self._key("owners"), owner)

    def nearest(self, vector: Vector, scope: SearchScope, limit: int) -> list[Hit]:
        hits = []
        for owner in scope.owners:
            key = self._owner_key("vectors", owner, vector.space)
            if not (size := self._command("VCARD", key)):
                continue
            # Redis ranks by cosine only, so for another metric every vector is scored here.
            count = min(limit, size) if vector.distance == "cosine" else size
            search_options: list[object] = (
                ["TRUTH"] if size <= max(count, _EXACT_SEARCH_UP_TO) else ["EF", min(max(400, count), 10**6)]
            )
            if scope.categories:
                wanted = " or ".join(f'.category == "{short_hash(each)}"' for each in scope.categories)
                search_options = ["TRUTH", "FILTER", wanted]
            reply = self._command("VSIM", key, "FP32", vector.data, "WITHSCORES", "COUNT", count, *search_options)
            texts = self._redis.hmget(self._owner_key("records", owner), reply[::2]) if reply else []
            # Redis scores from 0 (opposite) to 1 (identical). Convert that to a cosine.
            scores = [2 * float(score) - 1 for score in reply[1::2]]
            if vector.distance != "cosine":
                scores = [self._similarity(owner, doc_id, vector) for doc_id in reply[::2]]
            hits += [Hit(from_json(text), score) for text, score in zip(texts, scores, strict=True) if text]
        return sorted(hits, key=lambda hit: -hit.score)[:limit]

    def matching(self, terms: Sequence[str], vector: Vector | None, scope: SearchScope, limit: int) -> list[Hit]:
        pipeline = self._redis.pipeline(transaction=False)
        for term, owner in itertools.product(terms, scope.owners):
            pipeline.srandmember(self._owner_key("term", owner, term), _MAX_POSTINGS)
        replies = iter(pipeline.execute())
        holders = [[(owner, doc_id.decode()) for owner in scope.owners for doc_id in next(replies)] for _ in terms]
        found = filter(None, (self.get(*key) for key in best_first(holders)))
        wanted = (record for record in found if not scope.categories or record.category in scope.categories)
        return [
            Hit(record, self._similarity(owner_of(record), record.doc_id, vector) if vector else 0)
            for record in itertools.islice(wanted, limit)
        ]

    def _similarity(self, owner: str, doc_id: str | bytes, vector: Vector) -> float:
        stored = self._command("VEMB", self._owner_key("vectors", owner, vector.space), doc_id)
        return vector.similarity([float(number) for number in stored]) if stored else 0.0

    def unembedded(self, limit: int) -> list[MemoryRecord]:
        entries = [entry.decode().partition(":") for entry in self._redis.srandmember(self._key("unembedded"), limit)]
        texts = (self._redis.hget(self._key("records", owner), doc_id) for owner, _, doc_id in entries)
        return [from_json(text) for text in texts if text]

    def set_vector(self, record: MemoryRecord, vector: Vector) -> None:
        if any(vector.data):
            key = self._owner_key("vectors", owner_of(record), vector.space)
            attributes = f'{{"category": "{short_hash(record.category)}"}}'
            self._command("VADD", key, "FP32", vector.data, record.doc_id, "NOQUANT", "SETATTR", attributes)
        self._redis.srem(self._key("unembedded"), _unembedded_entry(record))

    def reset_vectors(self, example: Vector) -> None:
        space = self.setting("space")
        for owner in self._owners():
            if entries := [_unembedded_entry(record) for record in self.records(owner)]:
                self._redis.sadd(self._key("unembedded"), *entries)
            self._redis.unlink(self._owner_key("vectors", owner, space))

    def purge(self) -> None:
        """Only the server can rewrite its files."""

    def close(self) -> None:
        self._redis.close()


def _unembedded_entry(record: MemoryRecord) -> str:
    """How a record is listed in the set of those that still need a vector."""
    return f"{short_hash(owner_of(record))}:{record.doc_id}"

"""Memories in Redis 8: a hash of records, a set for each keyword, and a vector set, all for each owner."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.memory.embedding.keywords import terms_of
from mas_runtime.memory.embedding.vectors import Vector, cosine
from mas_runtime.memory.records import MemoryRecord, fingerprint, owner_of, short_hash
from mas_runtime.memory.store import FORMAT, Hit, Scope, best_first, check_format, from_json, to_json

_EXACT_UP_TO = 5000
_MAX_POSTINGS = 2000
_LOCK_S = 30


class RedisStore:
    def __init__(self, url: str, collection: str) -> None:
        # The braces keep a collection in one slot: a clustered server refuses a transaction that spans several.
        self._prefix = f"mas:memory:{{{quote(collection, safe='')}}}:"
        # A URL that other programs share may ask for replies in another form, and would win over our own settings.
        url = re.sub(r"(?<=[?&])(decode_responses|protocol)=[^&]*", "", url)
        try:
            self.name = f"'{collection}' in Redis at {urlsplit(url).netloc.rpartition('@')[2] or 'a socket'}"
            # One more try, for a pooled connection that the server has dropped.
            patience = {"socket_timeout": 30, "socket_connect_timeout": 10, "retry": Retry(NoBackoff(), 1)}
            self._redis: Any = redis.Redis.from_url(url, protocol=2, **patience)
            pool = self._redis.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # Or else an unknown option fails only the first command.
        except (ValueError, TypeError, redis.RedisError):
            remedy = "Write it as redis://HOST:6379/0, with no option after a `?` that redis-py lacks."
            raise SetupError(f"memory.url is not a Redis address. {remedy}") from None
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

    def _owned(self, kind: str, owner: str, *parts: str) -> str:
        return self._key(kind, short_hash(owner), *parts)

    def _command(self, *words: object) -> Any:
        """Without the client's reply parsers, which differ between its versions."""
        return self._redis.execute_command(str(words[0]).encode(), *words[1:])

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
        return sum(self._redis.hlen(self._owned("records", owner)) for owner in self._owners())

    def is_empty(self, owners: Sequence[str]) -> bool:
        return not self._redis.exists(*(self._owned("records", owner) for owner in owners))

    def get(self, owner: str, doc_id: str) -> MemoryRecord | None:
        return from_json(found) if (found := self._redis.hget(self._owned("records", owner), doc_id)) else None

    def with_fingerprint(self, owner: str, fingerprint: str) -> MemoryRecord | None:
        twins = self._redis.smembers(self._owned("text", owner, fingerprint))
        return self.get(owner, min(twins).decode()) if twins else None

    def records(self, owner: str | None) -> Iterator[MemoryRecord]:
        for each in self._owners() if owner is None else [owner]:
            # A scan may give an entry twice.
            yield from map(from_json, dict(self._redis.hscan_iter(self._owned("records", each), count=1000)).values())

    def _sets_of(self, record: MemoryRecord) -> list[str]:
        owner = owner_of(record)
        words = [self._owned("term", owner, term) for term in terms_of(record.content)]
        return [self._owned("text", owner, fingerprint(record.content)), *words]

    def add(self, record: MemoryRecord, vector: Vector | None) -> None:
        owner, together = owner_of(record), self._redis.pipeline()
        together.sadd(self._key("owners"), owner)
        together.hset(self._owned("records", owner), record.doc_id, to_json(record))
        for key in self._sets_of(record):
            together.sadd(key, record.doc_id)
        together.sadd(self._key("unembedded"), _entry(record))
        together.execute()
        if vector:
            self.set_vector(record, vector)

    def delete(self, records: Sequence[MemoryRecord]) -> None:
        space = self.setting("space")
        for record in filter(None, (self.get(owner_of(each), each.doc_id) for each in records)):
            owner, together = owner_of(record), self._redis.pipeline()
            together.hdel(self._owned("records", owner), record.doc_id)
            for key in self._sets_of(record):
                together.srem(key, record.doc_id)
            together.srem(self._key("unembedded"), _entry(record))
            together.execute_command("VREM", self._owned("vectors", owner, space), record.doc_id)
            together.execute()
            if self.is_empty([owner]):
                self._redis.srem(self._key("owners"), owner)

    def nearest(self, vector: Vector, scope: Scope, limit: int) -> list[Hit]:
        hits = []
        for owner in scope.owners:
            key = self._owned("vectors", owner, vector.space)
            if not (size := self._command("VCARD", key)):
                continue
            count = min(limit, size)
            how: list[object] = ["TRUTH"] if size <= _EXACT_UP_TO else ["EF", min(max(400, count), 10**6)]
            if scope.category is not None:
                how = ["TRUTH", "FILTER", f'.category == "{short_hash(scope.category)}"']
            reply = self._command("VSIM", key, "FP32", vector.data, "WITHSCORES", "COUNT", count, *how)
            texts = self._redis.hmget(self._owned("records", owner), reply[::2]) if reply else []
            # Redis scores from 0, for opposites, to 1.
            scores = [2 * float(score) - 1 for score in reply[1::2]]
            hits += [Hit(from_json(text), score) for text, score in zip(texts, scores, strict=True) if text]
        return sorted(hits, key=lambda hit: -hit.cosine)[:limit]

    def matching(self, terms: Sequence[str], vector: Vector | None, scope: Scope, limit: int) -> list[Hit]:
        together = self._redis.pipeline(transaction=False)
        for term, owner in itertools.product(terms, scope.owners):
            together.srandmember(self._owned("term", owner, term), _MAX_POSTINGS)
        replies = iter(together.execute())
        holders = [[(owner, doc_id.decode()) for owner in scope.owners for doc_id in next(replies)] for _ in terms]
        found = filter(None, (self.get(*key) for key in best_first(holders)))
        wanted = (record for record in found if scope.category in (None, record.category))
        return [
            Hit(record, self._cosine(record, vector) if vector else 0) for record in itertools.islice(wanted, limit)
        ]

    def _cosine(self, record: MemoryRecord, vector: Vector) -> float:
        stored = self._command("VEMB", self._owned("vectors", owner_of(record), vector.space), record.doc_id)
        return cosine([float(number) for number in stored], vector.numbers) if stored else 0.0

    def unembedded(self, limit: int) -> list[MemoryRecord]:
        entries = [entry.decode().partition(":") for entry in self._redis.srandmember(self._key("unembedded"), limit)]
        texts = (self._redis.hget(self._key("records", owner), doc_id) for owner, _, doc_id in entries)
        return [from_json(text) for text in texts if text]

    def set_vector(self, record: MemoryRecord, vector: Vector) -> None:
        if any(vector.data):
            key = self._owned("vectors", owner_of(record), vector.space)
            attributes = f'{{"category": "{short_hash(record.category)}"}}'
            self._command("VADD", key, "FP32", vector.data, record.doc_id, "NOQUANT", "SETATTR", attributes)
        self._redis.srem(self._key("unembedded"), _entry(record))

    def reset_vectors(self, example: Vector) -> None:
        space = self.setting("space")
        for owner in self._owners():
            if entries := [_entry(record) for record in self.records(owner)]:
                self._redis.sadd(self._key("unembedded"), *entries)
            self._redis.unlink(self._owned("vectors", owner, space))

    def close(self) -> None:
        self._redis.close()


def _entry(record: MemoryRecord) -> str:
    return f"{short_hash(owner_of(record))}:{record.doc_id}"

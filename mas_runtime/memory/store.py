"""The protocol that the SQLite, Redis and Qdrant memory stores implement."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeVar

from mas_runtime.core.errors import SetupError
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.records import MemoryRecord

FORMAT = 1
_Key = TypeVar("_Key", bound=Hashable)
_FIELDS = ("content", "doc_id", "user", "shared", "source", "category", "metadata", "created")


class SearchScope(NamedTuple):
    """The memories that a search covers: those of these owners and, if any are given, in one of these categories."""

    owners: tuple[str, ...]
    categories: tuple[str, ...] = ()


class Hit(NamedTuple):
    record: MemoryRecord
    score: float
    """Its similarity to the query's vector, by that vector's `distance`."""


class MemoryStore(Protocol):
    """Storage for memories, keyed by owner and `doc_id`. Methods block, and are called by one thread at a time."""

    name: str
    """Describes the store in messages. It never includes a password."""

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        """Wraps every call except `purge` and `close`, and turns the store's own exceptions into MasErrors."""

    def setting(self, name: str) -> str: ...
    def set_setting(self, name: str, value: str) -> None: ...
    def count(self) -> int: ...
    def is_empty(self, owners: Sequence[str]) -> bool: ...
    def get(self, owner: str, doc_id: str) -> MemoryRecord | None: ...
    def with_fingerprint(self, owner: str, fingerprint: str) -> MemoryRecord | None: ...

    def records(self, owner: str | None) -> Iterator[MemoryRecord]:
        """Yields one owner's memories, or everyone's for None, in any order."""

    def add(self, record: MemoryRecord, vector: Vector | None) -> None:
        """Stores a memory whose key is not in use."""

    def delete(self, records: Sequence[MemoryRecord]) -> None: ...
    def nearest(self, vector: Vector, scope: SearchScope, limit: int) -> list[Hit]: ...

    def matching(self, terms: Sequence[str], vector: Vector | None, scope: SearchScope, limit: int) -> list[Hit]:
        """Returns the best keyword matches, each with its similarity to `vector`, or 0 if either has no vector."""

    def unembedded(self, limit: int) -> list[MemoryRecord]: ...

    def set_vector(self, record: MemoryRecord, vector: Vector) -> None:
        """Sets the vector of a stored memory, which may have one already."""

    def reset_vectors(self, example: Vector) -> None:
        """Deletes every vector, and prepares for vectors of the same space and size as `example`."""

    def purge(self) -> None:
        """Rewrites the store's local files, so that nothing deleted is left in them. Call it outside a transaction."""

    def close(self) -> None: ...


def to_json(record: MemoryRecord) -> str:
    return json.dumps({name: value for name in _FIELDS if (value := getattr(record, name))}, ensure_ascii=False)


def from_json(text: str | bytes) -> MemoryRecord:
    return MemoryRecord(**json.loads(text))


def check_format(found: int, name: str) -> None:
    if found > FORMAT:
        raise SetupError(f"{name} has memory format {found}, and this mas-ctl reads up to {FORMAT}. Upgrade mas-ctl.")


def best_first(postings: Iterable[Collection[_Key]]) -> list[_Key]:
    """Ranks keys by how many query terms they match, weighting rare terms higher. `postings` has each term's keys."""
    scores: Counter[_Key] = Counter()
    for keys in postings:
        scores.update(dict.fromkeys(keys, 1 / math.log(2 + len(keys))))
    return sorted(scores, key=lambda key: (-scores[key], str(key)))

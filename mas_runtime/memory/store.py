"""What every kind of store provides. All of it blocks, and is called by one thread at a time."""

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


class Scope(NamedTuple):
    owners: tuple[str, ...]
    category: str | None = None


class Hit(NamedTuple):
    record: MemoryRecord
    cosine: float


class Store(Protocol):
    """A memory's key is its owner and its `doc_id`."""

    name: str
    """For messages. Holds no password."""

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        """Every other call but `close` is made inside one. It turns the store's failures into MasErrors."""

    def setting(self, name: str) -> str: ...
    def set_setting(self, name: str, value: str) -> None: ...
    def count(self) -> int: ...
    def is_empty(self, owners: Sequence[str]) -> bool: ...
    def get(self, owner: str, doc_id: str) -> MemoryRecord | None: ...
    def with_fingerprint(self, owner: str, fingerprint: str) -> MemoryRecord | None: ...

    def records(self, owner: str | None) -> Iterator[MemoryRecord]:
        """Of one owner, or of all, in any order."""

    def add(self, record: MemoryRecord, vector: Vector | None) -> None:
        """The key is free."""

    def delete(self, records: Sequence[MemoryRecord]) -> None: ...
    def nearest(self, vector: Vector, scope: Scope, limit: int) -> list[Hit]: ...

    def matching(self, terms: Sequence[str], vector: Vector | None, scope: Scope, limit: int) -> list[Hit]:
        """The best by keyword, each with its cosine to `vector`, or 0."""

    def unembedded(self, limit: int) -> list[MemoryRecord]: ...

    def set_vector(self, record: MemoryRecord, vector: Vector) -> None:
        """For a stored memory, which may have one already."""

    def reset_vectors(self, example: Vector) -> None:
        """Drop every vector, and be ready for ones like this."""

    def close(self) -> None: ...


def to_json(record: MemoryRecord) -> str:
    return json.dumps({name: value for name in _FIELDS if (value := getattr(record, name))}, ensure_ascii=False)


def from_json(text: str | bytes) -> MemoryRecord:
    return MemoryRecord(**json.loads(text))


def check_format(found: int, name: str) -> None:
    if found > FORMAT:
        raise SetupError(f"{name} has memory format {found}, and this mas-ctl reads up to {FORMAT}. Upgrade mas-ctl.")


def best_first(holders: Iterable[Collection[_Key]]) -> list[_Key]:
    """Given the keys that hold each term, those with the most and the rarest terms first."""
    scores: Counter[_Key] = Counter()
    for keys in holders:
        scores.update(dict.fromkeys(keys, 1 / math.log(2 + len(keys))))
    return sorted(scores, key=lambda key: (-scores[key], str(key)))

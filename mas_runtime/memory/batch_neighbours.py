"""Finds the near-duplicates of a whole batch of memories at once, for `dedup: similarity` in SQLite.

SQLite has no index that finds the nearest vector without a scan, and a scan for each memory makes an import crawl.
One matrix product compares the batch with everything stored, exactly, for a small part of that cost.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.records import SHARED, MemoryRecord, SavedMemory, owner_of
from mas_runtime.memory.saving import MAX_NEIGHBOURS

if TYPE_CHECKING:
    from mas_runtime.memory.sqlite_store import SqliteStore

_ROWS_AT_ONCE = 4096


class BatchNeighbours:
    """For each memory of a batch, the memories that its owner can see and that are within the threshold."""

    def __init__(
        self, store: SqliteStore, records: Sequence[MemoryRecord], vectors: Sequence[Vector], threshold: float
    ) -> None:
        # The slack is for rounding, so that a threshold of 1 still matches an identical vector.
        self._store, self._threshold = store, threshold - 1e-6
        self._owners = [owner_of(record) for record in records]
        self._matrix = _unit_rows(vector.data for vector in vectors)
        self._scores: dict[int, dict[tuple[str, str], float]] = defaultdict(dict)
        self._within = self._matrix @ self._matrix.T
        for owner in {*self._owners, SHARED}:
            self._compare_with_stored(owner)

    def _compare_with_stored(self, owner: str) -> None:
        seeing = [at for at, each in enumerate(self._owners) if owner in (each, SHARED)]
        stored = self._store.vectors_of(owner)
        while rows := list(itertools.islice(stored, _ROWS_AT_ONCE)):
            scores = self._matrix[seeing] @ _unit_rows(data for _, data in rows).T
            for line in numpy.flatnonzero(scores.max(axis=1) >= self._threshold):
                close = numpy.flatnonzero(scores[line] >= self._threshold)
                for column in close[numpy.argsort(-scores[line, close], kind="stable")[:MAX_NEIGHBOURS]]:
                    self._scores[seeing[line]][owner, rows[column][0]] = scores[line, column]

    def closest(self, at: int) -> list[MemoryRecord]:
        """The neighbours of the memory at this position in the batch, closest first."""
        scores = self._scores[at]
        keys = sorted(scores, key=lambda key: -scores[key])[:MAX_NEIGHBOURS]
        return [record for key in keys if (record := self._store.get(*key))]

    def note(self, at: int, saved: SavedMemory) -> None:
        """Takes note of what became of a memory, since the rest of the batch may duplicate it."""
        key = self._owners[at], saved.doc_id
        for scores in self._scores.values() if saved.status == "replaced" else ():
            scores.pop(key, None)
        for other in numpy.flatnonzero(self._within[at] >= self._threshold).tolist():
            if saved.status != "duplicate" and other > at and self._owners[at] in (self._owners[other], SHARED):
                self._scores[other][key] = self._within[at, other]


def _unit_rows(vectors: Iterable[bytes]) -> Any:
    rows = list(vectors)
    matrix = numpy.frombuffer(b"".join(rows), numpy.float32).reshape(len(rows), -1)
    return matrix / numpy.sqrt(numpy.einsum("ij,ij->i", matrix, matrix))[:, None].clip(1e-30)

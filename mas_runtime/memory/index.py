"""Pairs a store with its embedder, and keeps every stored memory embedded by that same embedder."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.core.threads import PerLoopLock, SerialRunner
from mas_runtime.memory.embedding.embedder import TextEmbedder
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.records import MemoryRecord, owner_of
from mas_runtime.memory.store import MemoryStore

BATCH = 256
MAX_AUTOMATIC_REEMBED = 1000
"""Re-embedding more memories than this takes minutes, or money, so it needs `mas-ctl memory reembed`."""
Progress = Callable[[int], None]
_T = TypeVar("_T")


class MemoryIndex:
    def __init__(self, store: MemoryStore, embedder: TextEmbedder, warn: Callable[[str], None]) -> None:
        self.store, self.embedder, self._warn = store, embedder, warn
        self._serial, self._embedding_lock = SerialRunner(), PerLoopLock()
        self._space_checked = self._closed = False

    async def run(self, work: Callable[[MemoryStore], _T], *, write: bool = False, vector: Vector | None = None) -> _T:
        """Runs `work` in a transaction, on a thread, one call at a time.

        If `work` stores or compares vectors, pass one as `vector`: it is checked against the store's embedding space.
        """

        def in_transaction() -> _T:
            if self._closed:
                raise SetupError("this memory is closed. Use it before its agent is closed.")
            with self.store.transaction(write=write):
                if vector and (space := self.store.setting("space")) != vector.space:
                    raise RunError(
                        f"{self.store.name} now holds vectors of {space}, and this run's embedder is {vector.space}. "
                        "Give every agent that shares the store the same embedder, and start again."
                    )
                return work(self.store)

        return await self._serial.run(in_transaction)

    async def vectors(self, texts: Sequence[str]) -> list[Vector] | None:
        """Embeds texts, and brings the store's vectors up to date. None means that only keyword search is possible."""
        vectors = await self.embedder.embed(texts)
        if vectors:
            async with self._embedding_lock():
                if not self._space_checked:
                    await self._use_space_of(vectors[0])
                await self._embed_missing(self._warn_if_slow())
        return vectors

    async def reembed(self, progress: Progress) -> None:
        example = await self.embedder.embed(["example"])
        if not example:
            raise SetupError("there is no embedder to embed with. Set memory.embedder, or mend what was reported.")
        await self.run(lambda store: _switch_space(store, example[0]), write=True)
        self._space_checked = True
        if not await self._embed_missing(progress):
            raise RunError("the embedder stopped answering. Nothing is lost: the next search embeds the rest.")

    def _warn_if_slow(self) -> Progress:
        batches = itertools.count(1)

        def progress(count: int) -> None:
            if next(batches) == 2 and count == BATCH:
                self._warn(f"{self.store.name} holds many memories with no vector yet. Embedding them takes a while.")

        return progress

    async def _use_space_of(self, example: Vector) -> None:
        """Switches the store to the embedding space of `example`, dropping the vectors of an earlier embedder."""

        def switch_if_small(store: MemoryStore) -> int:
            old = store.setting("space")
            if old == example.space:
                return 0
            stale = store.count() if old else 0
            if stale > MAX_AUTOMATIC_REEMBED:
                raise SetupError(
                    f"{store.name} holds {stale} memories embedded by {old}, and the embedder is now {example.space}. "
                    "Run `mas-ctl memory reembed` with this manifest and its overlays, or go back to the old embedder."
                )
            _switch_space(store, example)
            return stale

        is_new = await self.run(lambda store: store.setting("space") != example.space)
        if is_new and (stale := await self.run(switch_if_small, write=True)):
            self._warn(f"the embedder has changed, so all that {self.store.name} holds ({stale}) is embedded again.")
        self._space_checked = True

    async def _embed_missing(self, progress: Progress) -> bool:
        """Embeds the memories with no vector: seeds, and those saved with no embedder. False if the embedder fails."""
        while records := await self.run(lambda store: store.unembedded(BATCH)):
            vectors = await self.embedder.embed([record.content for record in records])
            if not vectors:
                return False
            await self._set_vectors(records, vectors)
            progress(len(records))
        return True

    async def _set_vectors(self, records: list[MemoryRecord], vectors: list[Vector]) -> None:
        def set_vectors(store: MemoryStore) -> None:
            for record, vector in zip(records, vectors, strict=True):
                # It may have been forgotten or replaced meanwhile.
                if store.get(owner_of(record), record.doc_id) == record:
                    store.set_vector(record, vector)

        await self.run(set_vectors, write=True, vector=vectors[0])

    async def aclose(self) -> None:
        def close() -> None:
            if not self._closed:
                self._closed = True
                self.store.close()

        await self._serial.run(close)


def _switch_space(store: MemoryStore, example: Vector) -> None:
    store.reset_vectors(example)
    store.set_setting("space", example.space)

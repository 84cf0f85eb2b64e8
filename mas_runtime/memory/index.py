"""A store together with its embedder: keeps their vectors of one kind, and every memory embedded."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from mas_runtime.core.errors import RunError, SetupError
from mas_runtime.memory.embedding.embedder import TextEmbedder
from mas_runtime.memory.embedding.serial import PerLoopLock, Serial
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.records import MemoryRecord, owner_of
from mas_runtime.memory.store import Store

BATCH = 256
UNASKED_UP_TO = 1000
"""Embedding more memories again takes minutes, or money, so a person has to ask for it."""
Progress = Callable[[int], None]
_T = TypeVar("_T")


class Index:
    def __init__(self, store: Store, embedder: TextEmbedder, warn: Callable[[str], None]) -> None:
        self.store, self.embedder, self._warn = store, embedder, warn
        self._serial, self._catching_up = Serial(), PerLoopLock()
        self._adopted = self._closed = False

    async def run(self, work: Callable[[Store], _T], *, write: bool = False, using: Vector | None = None) -> _T:
        """`using` is one of the vectors that the work stores or compares."""

        def in_transaction() -> _T:
            if self._closed:
                raise SetupError("this memory is closed. Use it before its agent is closed.")
            with self.store.transaction(write=write):
                if using and (space := self.store.setting("space")) != using.space:
                    raise RunError(
                        f"{self.store.name} now holds vectors of {space}, and this run's embedder is {using.space}. "
                        "Give every agent that shares the store the same embedder, and start again."
                    )
                return work(self.store)

        return await self._serial.run(in_transaction)

    async def vectors(self, texts: Sequence[str]) -> list[Vector] | None:
        """Vectors that may be compared with the store's. None means that only keywords can be used."""
        vectors = await self.embedder.embed(texts)
        if vectors:
            async with self._catching_up():
                if not self._adopted:
                    await self._adopt(vectors[0])
                await self._catch_up(self._say_if_long())
        return vectors

    async def reembed(self, progress: Progress) -> None:
        example = await self.embedder.embed(["example"])
        if not example:
            raise SetupError("there is no embedder to embed with. Set memory.embedder, or mend what was reported.")
        await self.run(lambda store: _switch(store, example[0]), write=True)
        self._adopted = True
        if not await self._catch_up(progress):
            raise RunError("the embedder stopped answering. Nothing is lost: the next search embeds the rest.")

    def _say_if_long(self) -> Progress:
        batches = itertools.count(1)

        def progress(count: int) -> None:
            if next(batches) == 2 and count == BATCH:
                self._warn(f"{self.store.name} holds many memories with no vector yet. Embedding them takes a while.")

        return progress

    async def _adopt(self, example: Vector) -> None:
        def adopt(store: Store) -> int:
            old = store.setting("space")
            if old == example.space:
                return 0
            stale = store.count() if old else 0
            if stale > UNASKED_UP_TO:
                raise SetupError(
                    f"{store.name} holds {stale} memories embedded by {old}, and the embedder is now {example.space}. "
                    "Run `mas-ctl memory reembed` with this manifest and its overlays, or go back to the old embedder."
                )
            _switch(store, example)
            return stale

        is_new = await self.run(lambda store: store.setting("space") != example.space)
        if is_new and (stale := await self.run(adopt, write=True)):
            self._warn(f"the embedder has changed, so all that {self.store.name} holds ({stale}) is embedded again.")
        self._adopted = True

    async def _catch_up(self, progress: Progress) -> bool:
        """Seeds have no vector at first, nor has what was stored while there was no embedder."""
        while records := await self.run(lambda store: store.unembedded(BATCH)):
            vectors = await self.embedder.embed([record.content for record in records])
            if not vectors:
                return False
            await self._set_vectors(records, vectors)
            progress(len(records))
        return True

    async def _set_vectors(self, records: list[MemoryRecord], vectors: list[Vector]) -> None:
        def set_vectors(store: Store) -> None:
            for record, vector in zip(records, vectors, strict=True):
                # It may have been forgotten or replaced meanwhile.
                if store.get(owner_of(record), record.doc_id) == record:
                    store.set_vector(record, vector)

        await self.run(set_vectors, write=True, using=vectors[0])

    async def aclose(self) -> None:
        def close() -> None:
            if not self._closed:
                self._closed = True
                self.store.close()

        await self._serial.run(close)


def _switch(store: Store, example: Vector) -> None:
    store.reset_vectors(example)
    store.set_setting("space", example.space)

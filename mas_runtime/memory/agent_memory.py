"""One agent's long-term memory: saving, searching and deleting, on any store."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import Secrets, shorten
from mas_runtime.memory.index import BATCH, MemoryIndex, Progress
from mas_runtime.memory.ranking import ranked
from mas_runtime.memory.records import MemoryRecord, SavedMemory, mark_of, owner_named, owner_of, visible_to
from mas_runtime.memory.saving import check_category, encodable, id_for, is_stored, put_all, validated_record
from mas_runtime.memory.store import MemoryStore, SearchScope
from mas_runtime.spec.resources import MemorySpec


class _Cutoff(NamedTuple):
    """The lowest score a result may have: an absolute one, and a share of the best result's."""

    score: float
    share_of_best: float


_RECALL_CUTOFF, _SEARCH_CUTOFF = _Cutoff(0.25, 0.5), _Cutoff(0.12, 0)
_MAX_RECALLED_CHARACTERS = 4000


class AgentMemory:
    """The memory behind `Agent.memory`, the memory tools and `mas-ctl memory`."""

    def __init__(self, settings: MemorySpec, index: MemoryIndex, secrets: Secrets) -> None:
        self.settings, self._index, self._secrets = settings, index, secrets

    async def save(
        self,
        content: str,
        *,
        user: str | None = None,
        source: str = "",
        category: str = "",
        metadata: Json | None = None,
    ) -> SavedMemory:
        """Remember `content` for `user`, unless `memory.dedup` finds it there already."""
        record = MemoryRecord(content, user=user, source=source or "", category=category or "", metadata=metadata or {})
        return (await self.save_all([self.validate(record)]))[0]

    async def search(
        self,
        query: str,
        *,
        user: str | None = None,
        top_k: int | None = None,
        category: str | Sequence[str] | None = None,
    ) -> list[MemoryRecord]:
        """Returns the most relevant of the memories that `user` may see, best first, in any category given."""
        return await self._find(query, user, self.settings.top_k if top_k is None else top_k, category, _SEARCH_CUTOFF)

    async def recall(self, query: str, user: str | None, *, with_sources: bool = False) -> list[str]:
        """Returns the memories to add to a turn's prompt. The cutoff is stricter than a search's, as nobody asked."""
        return (await self.recall_with_mark(query, user, with_sources=with_sources))[0]

    async def recall_with_mark(
        self, query: str, user: str | None, *, with_sources: bool
    ) -> tuple[list[str], list[str]]:
        """As `recall`, and also the mark of the untrusted text among them."""
        records = await self._find(query, user, self.settings.top_k, None, _RECALL_CUTOFF)
        sources = {_shortened(record): "" for record in records}
        if with_sources:
            sources |= {_shortened(record): record.source for record in reversed(records) if record.source}
        texts = [f"{text} (source: {shorten(source, 300)})" if source else text for text, source in sources.items()]
        return texts, mark_of(records)

    async def get(self, doc_id: str, *, user: str | None = None) -> MemoryRecord | None:
        def get(store: MemoryStore) -> MemoryRecord | None:
            return next(filter(None, (store.get(owner, encodable(doc_id)) for owner in visible_to(user))), None)

        return await self._index.run(get)

    async def aclose(self) -> None:
        await self._index.aclose()

    def validate(self, record: MemoryRecord) -> MemoryRecord:
        return validated_record(record, self.settings, self._secrets)

    def redacted(self, record: MemoryRecord) -> MemoryRecord:
        """Redacts a stored record again, since a value in it may have become a secret after it was saved."""
        redact = self._secrets.redact
        return dataclasses.replace(
            record, content=redact(record.content), source=redact(record.source), metadata=redact(record.metadata)
        )

    async def save_all(self, records: Sequence[MemoryRecord], progress: Progress = lambda _: None) -> list[SavedMemory]:
        """Embeds and stores, in batches, records that have been through `validate`."""
        # Looking for similar memories reads every stored vector once for each batch, so fewer batches are faster.
        saved, size = [], 4 * BATCH if self.settings.dedup == "similarity" else BATCH
        for start in range(0, len(records), size):
            batch = records[start : start + size]
            vectors = await self._index.vectors([record.content for record in batch])
            work = functools.partial(put_all, records=batch, vectors=vectors, settings=self.settings)
            saved += await self._index.run(work, write=True, vector=vectors[0] if vectors else None)
            progress(len(batch))
        return saved

    async def load_seeds(self) -> None:
        """Stores the manifest's seeds. The first search embeds them, so a run that never searches loads no model."""
        seeds = {(owner_of(seed), seed.doc_id): seed for seed in self.seeds()}.values()
        if new := await self._index.run(lambda store: [seed for seed in seeds if not is_stored(store, seed)]):
            await self._index.run(lambda store: put_all(store, new, None, self.settings), write=True)

    def seeds(self) -> list[MemoryRecord]:
        records = [
            self.validate(
                MemoryRecord(seed.content, seed.id, seed.user, not seed.user, seed.source, seed.category, seed.metadata)
            )
            for seed in self.settings.seeds
        ]
        return [dataclasses.replace(record, doc_id=record.doc_id or id_for(record)) for record in records]

    async def records(self, user: str | None, category: str | None = None) -> list[MemoryRecord]:
        """Lists one user's own memories, oldest first. With `user=None` it lists everyone's, so it is for operators."""
        check_category(category, self.settings)

        def read(store: MemoryStore) -> list[MemoryRecord]:
            found = store.records(None if user is None else owner_named(user))
            wanted = (record for record in found if category in (None, record.category))
            return sorted(wanted, key=lambda record: (record.created, record.doc_id))

        return await self._index.run(read)

    async def count(self) -> int:
        return await self._index.run(lambda store: store.count())

    async def forget(self, records: Collection[MemoryRecord]) -> None:
        await self._index.run(lambda store: store.delete(list(records)), write=True)

    async def reembed(self, progress: Progress) -> None:
        await self._index.reembed(progress)

    async def _find(
        self, query: str, user: str | None, top_k: int, category: str | Sequence[str] | None, cutoff: _Cutoff
    ) -> list[MemoryRecord]:
        if not isinstance(query, str) or not isinstance(user, str | None):
            raise SetupError("a search's query and user must be text.")
        if not isinstance(top_k, int) or top_k < 1:
            raise SetupError(f"top_k must be a whole number from 1 up, not {top_k!r}.")
        categories = [category] if isinstance(category, str) else category or ()
        if not isinstance(categories, Collection) or not all(isinstance(each, str) for each in categories):
            raise SetupError(f"a search's category must be text or a list of texts, not {category!r}.")
        for each in categories:
            check_category(each, self.settings)
        query = self._secrets.redact(query)
        scope = SearchScope(visible_to(user), tuple(encodable(each) for each in categories if each))
        if not query.strip() or await self._index.run(lambda store: store.is_empty(scope.owners)):
            return []
        vector = next(iter(await self._index.vectors([query]) or ()), None)
        found = await self._index.run(
            lambda store: ranked(store, query, vector, scope, min(top_k, 2**30)), vector=vector
        )
        threshold = self.settings.min_score
        if threshold is None:
            baseline = await self._index.embedder.baseline() if vector else 0
            best = (found[0].score or 0) - baseline if found else 0
            threshold = baseline + max(cutoff.score * (1 - baseline) if vector else 0, cutoff.share_of_best * best)
        return [record for record in found if (record.score or 0) >= threshold]


def _shortened(record: MemoryRecord) -> str:
    if len(record.content) <= _MAX_RECALLED_CHARACTERS:
        return record.content
    return f"{record.content[:_MAX_RECALLED_CHARACTERS]} [cut here; the whole has doc_id {record.doc_id}]"

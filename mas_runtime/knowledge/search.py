"""An agent's documents: brings their index up to date, and searches it by keyword and by meaning together."""

from __future__ import annotations

import contextlib
import functools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from mas_runtime.core.display import one_line
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.xdg import library_cache
from mas_runtime.knowledge.files import Folder
from mas_runtime.knowledge.index import KnowledgeIndex
from mas_runtime.knowledge.indexing import Indexer, Update
from mas_runtime.memory.embedding.embedder import TextEmbedder
from mas_runtime.memory.embedding.keywords import query_terms
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.spec.plan import Plan

# Reciprocal rank fusion, with its usual constants: the top 100 of each ranking, and k = 60.
_CANDIDATES, _RANK_OFFSET = 100, 60
_MAX_WARNINGS = 10
# Most folders of pages hold these, and nobody expects them to be searched. Only `knowledge index` names them.
_PAGE_ASSETS = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".ico", ".css", ".js", ".woff", ".woff2", ".ttf")


class Passage(NamedTuple):
    """A search result."""

    source: str
    """The file's path from the manifest's folder."""
    text: str
    score: float
    heading: str
    page: int | None

    @property
    def title(self) -> str:
        """Where it is, as in `manuals/kettle.md: Kettle > Warranty` or `terms.pdf, page 3`."""
        return one_line(self.source + (f", page {self.page}" if self.page else self.heading and f": {self.heading}"))


class Knowledge:
    def __init__(
        self, plan: Plan, key: str, env: Mapping[str, str], secrets: Secrets, warn: Callable[[str], None]
    ) -> None:
        """Opens nothing, so that a replay can have the tool without the documents."""
        self.bases, self._plan, self._secrets, self._warn = plan.agents[key].knowledge, plan, secrets, warn
        folders = {Folder(each.path, each.glob, base.exclude): base for base in self.bases for each in base.paths}
        self._base_of = {folder.owner: base for folder, base in folders.items()}
        self._embedder = TextEmbedder(plan, key, env, warn, feature="knowledge")
        self.indexer = Indexer(plan, key, list(folders), self._embedder, secrets, warn)

    async def aclose(self) -> None:
        await self.indexer.aclose()

    async def update_at_start(self) -> None:
        """Brings the index up to date, and warns of the first few files that could not be read."""
        update = await self.indexer.update()
        unread = {path: cause for path, cause in update.unread.items() if not path.lower().endswith(_PAGE_ASSETS)}
        warnings = self.warnings(update._replace(unread=unread))
        for warning in warnings[:_MAX_WARNINGS]:
            self._warn(warning)
        if warnings[_MAX_WARNINGS:]:
            self._warn(f"{len(warnings) - _MAX_WARNINGS} more files are not indexed. See `mas-ctl knowledge index`.")

    def warnings(self, update: Update) -> list[str]:
        lines = [one_line(f"{self._source(path)} {cause}.") for path, cause in sorted(update.unread.items())]
        empty = ["there is no document to search. Check the paths under `knowledge`."]
        return lines if update.indexed or update.unchanged else empty + lines

    async def search(self, query: str, top_k: int | None = None) -> list[Passage]:
        """Returns the best passages, best first: `top_k` of them, or by default as many as the manifest allows."""
        query = self._secrets.redact(query)
        vector = next(iter(await self._embedder.embed([query]) or ()), None)
        if vector:
            # While another run is indexing, perhaps for minutes, a search makes do with the vectors that exist.
            with contextlib.suppress(BlockingIOError):
                await self.indexer.embed_missing(vector, wait=False)
        return await self.indexer.run(functools.partial(self._best, query=query, vector=vector, top_k=top_k))

    def _best(self, index: KnowledgeIndex, query: str, vector: Vector | None, top_k: int | None) -> list[Passage]:
        wanted = top_k or max(base.top_k for base in self.bases)
        found: dict[tuple[object, ...], Passage] = {}
        taken: Counter[str] = Counter()
        for row, score in _fused(index, query, vector, max(_CANDIDATES, wanted)):
            stored = index.passage(row)
            # Paths may overlap, and then the same passage is there under two owners.
            base, identity = self._base_of[stored.owner], stored[1:]
            if identity not in found and taken[base.name] < (top_k or base.top_k):
                taken[base.name] += 1
                # Redacted again, since a value may have become a secret after it was indexed.
                text, heading = self._secrets.redact((stored.text, stored.heading))
                found[identity] = Passage(self._source(stored.path), text, round(score, 5), heading, stored.page)
            if len(found) == wanted:
                break
        return list(found.values())

    def _source(self, path: str) -> str:
        """A document's path from the manifest, or `LIBRARY:path`, so that no citation names this machine's cache."""
        file = self._plan.path(path)
        for name, commit in self._plan.libraries.items():
            if file.is_relative_to(library := library_cache() / commit):
                return f"{name}:{file.relative_to(library)}"
        return os.path.relpath(file, self._plan.path(self._plan.manifest).parent)


def _fused(index: KnowledgeIndex, query: str, vector: Vector | None, limit: int) -> list[tuple[int, float]]:
    """Returns passage ids with their scores, best first. One that leads both rankings scores 1."""
    rankings = []
    if terms := query_terms(query):
        rankings.append(index.by_keyword(terms, limit))
    # Another process may have changed the index's embedder since the query was embedded.
    if vector and any(vector.data) and index.setting("space") == vector.space:
        rankings.append(index.by_meaning(vector.data, limit))
    scores: dict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, row in enumerate(ranking, 1):
            scores[row] += (_RANK_OFFSET + 1) / (_RANK_OFFSET + rank) / 2
    return sorted(scores.items(), key=lambda each: -each[1])

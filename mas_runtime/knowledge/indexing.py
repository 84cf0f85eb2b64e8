"""Keeps the index in step with the files. Work is committed in small batches, so a killed run loses only the last."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from mas_runtime.core.errors import SetupError
from mas_runtime.core.locks import close_locked, open_locked
from mas_runtime.core.progress_bar import ProgressBar
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.threads import SerialRunner, in_thread
from mas_runtime.core.xdg import user_folder
from mas_runtime.knowledge.files import Document, Folder, list_files, read_document
from mas_runtime.knowledge.index import KnowledgeIndex
from mas_runtime.memory.embedding.embedder import TextEmbedder
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.records import short_hash
from mas_runtime.spec.plan import Plan

_CHUNKS_PER_BATCH = 96
_SECONDS_PER_BATCH = 0.5
_T = TypeVar("_T")


class Update(NamedTuple):
    """The outcome of bringing the index up to date. The numbers count files."""

    indexed: int
    unchanged: int
    removed: int
    unread: dict[str, str]
    """Why each file could not be read, by its path from the workspace root."""


class _Changes(NamedTuple):
    to_read: list[Document]
    gone: list[str]
    unchanged: int
    unread: dict[str, str]


def index_path(plan: Plan, key: str) -> Path:
    """A workspace has one index for each embedder, so that agents with different ones do not undo each other's work."""
    embedder, endpoint = plan.agents[key].embedder, plan.agents[key].endpoint
    model = embedder.model
    if embedder.type == "provider":
        model = endpoint.wire_name(model or endpoint.default_embedder or "")
    elif embedder.code:
        model = f"{embedder.code.file or embedder.code.module}:{embedder.code.attribute}"
    name = short_hash(os.path.realpath(plan.root), embedder.type, model)
    return user_folder("cache") / "knowledge" / f"{name}.sqlite"


class Indexer:
    """Opens the index on first use, and runs all work on it."""

    def __init__(
        self,
        plan: Plan,
        key: str,
        folders: Sequence[Folder],
        embedder: TextEmbedder,
        secrets: Secrets,
        warn: Callable[[str], None],
    ) -> None:
        self.path = index_path(plan, key)
        self.quiet_seconds = 2.0
        """Work that takes less than this shows no progress."""
        self._plan, self._folders, self._embedder, self._secrets, self._warn = plan, folders, embedder, secrets, warn
        self._has_embedder = plan.agents[key].embedder.type != "none"
        self._serial = SerialRunner()
        self._index: KnowledgeIndex | None = None

    async def run(self, work: Callable[[KnowledgeIndex], _T], *, write: bool = False) -> _T:
        """Runs `work` in a transaction, on a thread."""

        def in_transaction() -> _T:
            self._index = self._index or KnowledgeIndex(self.path, (folder.owner for folder in self._folders))
            with self._index.transaction(write=write):
                return work(self._index)

        return await self._serial.run(in_transaction)

    async def aclose(self) -> None:
        def close() -> None:
            if self._index:
                self._index.close()
            self._index = None

        await self._serial.run(close)

    async def update(self) -> Update:
        """Reads the files that changed, and embeds what is new. If nothing did, it takes no lock and loads no model."""
        changes, indexed = await self.run(self._find_changes), 0
        if changes.to_read or changes.gone:
            async with self._lock():
                changes = await self.run(self._find_changes)  # Another run may have done the work meanwhile.
                indexed = await self._read_all(changes)
                # Removing comes last, so that a renamed file takes over its old vectors.
                await self.run(functools.partial(self._remove, gone=changes.gone), write=True)
        if self._has_embedder and await self.run(lambda index: index.count_unembedded() > 0):
            await self.embed_missing()
        same_content = sum(each.path not in changes.unread for each in changes.to_read) - indexed
        return Update(indexed, changes.unchanged + same_content, len(changes.gone), changes.unread)

    def _find_changes(self, index: KnowledgeIndex) -> _Changes:
        known, to_read, unchanged = index.documents(), [], 0
        unread: dict[str, str] = {}
        for folder in self._folders:
            owner, listing = folder.owner, list_files(folder, self._plan.path(folder.path), self._plan.root)
            unread |= listing.skipped
            for path, stamp in listing.stamps.items():
                document = known.pop((owner, path), None) or Document(owner, path, "")
                if document.stamp != stamp:
                    to_read.append(document._replace(stamp=stamp))
                elif document.problem:
                    unread[path] = document.problem
                else:
                    unchanged += 1
        return _Changes(sorted(to_read), [path for _, path in known], unchanged, unread)

    async def _read_all(self, changes: _Changes) -> int:
        """Reads and stores the changed files, and returns how many were indexed. Others join `changes.unread`."""
        pending, indexed = deque(changes.to_read), 0
        await self.run(lambda index: index.add_folders(self._folders), write=True)
        with self._progress("Reading", len(pending), "files") as advance:
            while pending:
                batch = await in_thread(lambda: self._read_batch(pending))
                await self.run(functools.partial(_put_all, documents=batch), write=True)
                changes.unread.update({each.path: each.problem for each in batch if each.problem})
                indexed += sum(bool(each.passages) for each in batch)
                advance(len(batch))
        return indexed

    def _read_batch(self, pending: deque[Document]) -> list[Document]:
        batch: list[Document] = []
        deadline = time.monotonic() + _SECONDS_PER_BATCH
        while pending and (not batch or time.monotonic() < deadline):
            batch.append(read_document(pending.popleft(), self._plan.root, self._secrets))
        return batch

    def _remove(self, index: KnowledgeIndex, gone: list[str]) -> None:
        for path in gone:
            index.remove_document(path)
        for owner, path in index.folders().items():
            if not self._plan.path(path).exists():
                index.remove_folder(owner)

    async def embed_missing(self, example: Vector | None = None, *, wait: bool = True) -> bool:
        """Gives every chunk a vector in the embedder's space, of which `example` is one. False if the embedder fails.

        Without `wait`, it raises BlockingIOError if there is work to do and another run is indexing.
        """
        if not (example := example or next(iter(await self._embedder.embed(["example"]) or ()), None)):
            return False
        space = example.space
        if await self.run(lambda index: index.setting("space") == space and not index.count_unembedded()):
            return True
        async with self._lock(wait=wait):
            if await self.run(functools.partial(_switch_space, example=example), write=True):
                self._warn("the embedder has changed, so the documents are embedded again.")
            with self._progress("Embedding", await self.run(KnowledgeIndex.count_unembedded), "chunks") as advance:
                while texts := await self.run(lambda index: index.unembedded(_CHUNKS_PER_BATCH)):
                    vectors = await self._embedder.embed(list(texts.values()))
                    if not vectors:
                        return False
                    if vectors[0].space != space:
                        raise SetupError(f"the embedder gave vectors of {space}, then of {vectors[0].space}. Mend it.")
                    by_digest = dict(zip(texts, vectors, strict=True))
                    advance(await self.run(functools.partial(_set_vectors, vectors=by_digest), write=True))
        return True

    @contextlib.asynccontextmanager
    async def _lock(self, *, wait: bool = True) -> AsyncIterator[None]:
        """Lets one run index at a time, so that nothing is embedded, and paid for, twice."""
        fd, attempts = None, 0
        while fd is None:
            try:
                fd = open_locked(self.path.with_suffix(".lock"), os.O_CREAT | os.O_RDWR, 0o600)
            except BlockingIOError:
                if not wait:
                    raise
                if (attempts := attempts + 1) == 20:
                    self._warn("another run is indexing this workspace's documents, so this one waits for it.")
                await asyncio.sleep(0.1)
            except OSError as error:
                raise SetupError(f"cannot update {self.path} ({error.strerror}). Check its folder.") from error
        try:
            yield
        finally:
            close_locked(fd)

    @contextlib.contextmanager
    def _progress(self, verb: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        done, started, bar = 0, time.monotonic(), ProgressBar()

        def advance(count: int) -> None:
            nonlocal done
            before, done, elapsed = done, done + count, time.monotonic() - started
            left = f", about {elapsed / done * (total - done):.0f} s left" if 0 < done < total else ""
            if elapsed >= self.quiet_seconds:
                bar.update(before, done, total, f"{verb} documents: {done:,} of {total:,} {unit}{left}")

        try:
            yield advance
        finally:
            bar.clear()


def _put_all(index: KnowledgeIndex, documents: list[Document]) -> None:
    for document in documents:
        index.put(document)


def _set_vectors(index: KnowledgeIndex, vectors: dict[str, Vector]) -> int:
    return sum(index.set_vector(digest, vector.data) for digest, vector in vectors.items())


def _switch_space(index: KnowledgeIndex, example: Vector) -> bool:
    """Prepares the index for vectors like `example`. True if that dropped those of another embedder."""
    if (old := index.setting("space")) == example.space:
        return False
    index.reset_vectors(example)
    index.set_setting("space", example.space)
    return bool(old)

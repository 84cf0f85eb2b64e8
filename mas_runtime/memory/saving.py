"""Validates a memory, gives it an id, and detects duplicates."""

from __future__ import annotations

import dataclasses
import importlib.util
import itertools
import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from mas_runtime.core.errors import SetupError
from mas_runtime.core.problems import suggest
from mas_runtime.core.secrets import Secrets
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.records import (
    SHARED,
    MemoryRecord,
    SavedMemory,
    fingerprint,
    owner_of,
    short_hash,
)
from mas_runtime.memory.sqlite_store import SqliteStore
from mas_runtime.memory.store import MemoryStore, SearchScope
from mas_runtime.spec.resources import MemorySpec

MAX_NEIGHBOURS = 5
"""How many of the closest memories are considered as duplicates."""
_MIN_BATCH = 32
_NUMBER_OR_NEGATION = re.compile(r"\d+|\b(?:no|not|never|cannot|without)\b|n['’]t\b", re.IGNORECASE)


def check_category(category: str | None, settings: MemorySpec) -> None:
    if category and settings.categories and category not in settings.categories:
        raise SetupError(f"'{category}' is not in memory.categories. {suggest(category, settings.categories)}")


def validated_record(record: MemoryRecord, settings: MemorySpec, secrets: Secrets) -> MemoryRecord:
    """Returns the record validated, trimmed and with its secrets redacted. Raises SetupError."""
    texts = {name: getattr(record, name) for name in ("content", "doc_id", "source", "category")}
    for name, value in (texts | {"user": record.user or ""}).items():
        if not isinstance(value, str):
            raise SetupError(f"a memory's {name} must be text, not {type(value).__name__}.")
    if not record.content.strip():
        raise SetupError("a memory needs content. Give the text to remember.")
    check_category(record.category, settings)
    if not isinstance(record.metadata, dict):
        raise SetupError("a memory's metadata must be a map of names to values.")
    try:
        metadata = json.loads(encodable(json.dumps(record.metadata, ensure_ascii=False, allow_nan=False)))
    except (TypeError, ValueError, RecursionError) as error:
        raise SetupError(f"a memory's metadata must hold JSON values only ({error}).") from None
    fields = {name: encodable(secrets.redact(value)).strip() for name, value in texts.items()}
    user = None if record.shared or not record.user else record.user.encode(errors="backslashreplace").decode()
    return MemoryRecord(
        **fields, user=user, shared=record.shared, metadata=secrets.redact(metadata), created=record.created, score=None
    )


def encodable(text: str) -> str:
    """Replaces lone surrogates, which a model's JSON can hold and no store accepts."""
    return text.encode(errors="replace").decode()


def id_for(record: MemoryRecord) -> str:
    """Derives a doc_id from the owner and the content, so that a rebuilt store gives the same ids."""
    return short_hash(owner_of(record), fingerprint(record.content))


def is_stored(store: MemoryStore, record: MemoryRecord) -> bool:
    old = store.get(owner_of(record), record.doc_id)
    return old is not None and dataclasses.replace(old, created=record.created) == record


def put_all(
    store: MemoryStore, records: Sequence[MemoryRecord], vectors: Sequence[Vector] | None, settings: MemorySpec
) -> list[SavedMemory]:
    """Stores records in order. One with a `doc_id` replaces that memory; others are checked for duplicates."""
    batch, saved = None, []
    to_check = sum(not record.doc_id for record in records) if settings.dedup == "similarity" else 0
    # Redis and Qdrant have indexes of their own. numpy comes with the `memory` extra.
    if vectors and to_check >= _MIN_BATCH and isinstance(store, SqliteStore) and importlib.util.find_spec("numpy"):
        from mas_runtime.memory.batch_neighbours import BatchNeighbours

        batch = BatchNeighbours(store, records, vectors, settings.dedup_threshold)
    for at, record in enumerate(records):
        neighbours = batch.closest(at) if batch else None
        saved.append(_put(store, record, vectors[at] if vectors else None, settings, neighbours))
        if batch:
            batch.note(at, saved[-1])
    return saved


def _put(
    store: MemoryStore,
    record: MemoryRecord,
    vector: Vector | None,
    settings: MemorySpec,
    neighbours: list[MemoryRecord] | None,
) -> SavedMemory:
    owner, old = owner_of(record), None
    if record.doc_id:
        if is_stored(store, record):
            return SavedMemory("duplicate", record.doc_id, record.content)
        if old := store.get(owner, record.doc_id):
            store.delete([old])
    elif duplicate := _find_duplicate(store, record, vector, settings, neighbours):
        return SavedMemory("duplicate", duplicate.doc_id, duplicate.content)
    else:
        stem = id_for(record)
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        record = dataclasses.replace(record, doc_id=next(name for name in names if not store.get(owner, name)))
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    store.add(dataclasses.replace(record, created=record.created or now), vector)
    return SavedMemory("replaced" if old else "stored", record.doc_id, record.content)


def _find_duplicate(
    store: MemoryStore,
    record: MemoryRecord,
    vector: Vector | None,
    settings: MemorySpec,
    neighbours: list[MemoryRecord] | None,
) -> MemoryRecord | None:
    """`neighbours` are the memories within the threshold, if they are known already."""
    if settings.dedup == "none":
        return None
    owners = tuple(dict.fromkeys((owner_of(record), SHARED)))
    for owner in owners:
        if duplicate := store.with_fingerprint(owner, fingerprint(record.content)):
            return duplicate
    if settings.dedup != "similarity" or not vector or not any(vector.data):
        return None
    if neighbours is None:
        # Always by cosine: under another metric, a long vector would pass for a duplicate of almost anything.
        hits = store.nearest(vector._replace(distance="cosine"), SearchScope(owners), MAX_NEIGHBOURS)
        neighbours = [hit.record for hit in hits if hit.score >= settings.dedup_threshold]
    details = _numbers_and_negations(record.content)
    return next((each for each in neighbours if _numbers_and_negations(each.content) == details), None)


def _numbers_and_negations(text: str) -> list[str]:
    """Returns the text's numbers and negations.

    Embeddings barely reflect them, yet they are what a correction changes.
    """
    return sorted(word if word.isdigit() else "not" for word in _NUMBER_OR_NEGATION.findall(text))

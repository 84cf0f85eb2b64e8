"""The record types of long-term memory, and the owner keys that keep users apart."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from mas_runtime.core.marks import METADATA_KEY, merged
from mas_runtime.core.messages import Json

SHARED = "*"


@dataclass(frozen=True, slots=True)
class MemoryRecord:
    """One memory. Within an owner's memories, `doc_id` is unique."""

    content: str
    doc_id: str = ""
    user: str | None = None
    """None for the memories of runs without a user, which no named user sees."""
    shared: bool = False
    """Whether every user can recall this memory."""
    source: str = ""
    category: str = ""
    metadata: Json = field(default_factory=dict)
    created: str = ""
    """When it was stored, as ISO 8601 in UTC."""
    score: float | None = None
    """Its relevance, in search results only. Higher is better."""


@dataclass(frozen=True, slots=True)
class SavedMemory:
    """The outcome of saving a memory. For a duplicate, `doc_id` and `content` are those of the existing one."""

    status: Literal["stored", "replaced", "duplicate"]
    doc_id: str
    content: str


def mark_of(records: Iterable[MemoryRecord]) -> list[str]:
    """The mark of these memories' text. An operator may have set `untrusted: true`, which names no source."""
    sources: list[str] = []
    for record in records:
        if stored := record.metadata.get(METADATA_KEY):
            sources += [*(map(str, stored) if isinstance(stored, list) else ()), f"the memory {record.doc_id}"]
    return merged(sources)


def owner_named(user: str | None) -> str:
    """Returns a user's owner key. The prefix keeps a user named `*` from writing shared memories."""
    return "user:" + (user or "").encode(errors="backslashreplace").decode()


def owner_of(record: MemoryRecord) -> str:
    return SHARED if record.shared else owner_named(record.user)


def visible_to(user: str | None) -> tuple[str, ...]:
    return owner_named(user), SHARED


def fingerprint(content: str) -> str:
    """A hash for finding duplicates: texts that differ only in spacing or Unicode form get the same one."""
    return short_hash(unicodedata.normalize("NFC", " ".join(content.split())))


def short_hash(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

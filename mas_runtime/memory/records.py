"""What a memory is."""

from __future__ import annotations

import hashlib
import unicodedata
from dataclasses import dataclass, field
from typing import Literal

from mas_runtime.core.messages import Json

SHARED = "*"


@dataclass(frozen=True, slots=True)
class MemoryRecord:
    content: str
    doc_id: str = ""
    user: str | None = None
    """None for the memories of runs without a user, which no named user sees."""
    shared: bool = False
    """Every user sees it."""
    source: str = ""
    category: str = ""
    metadata: Json = field(default_factory=dict)
    created: str = ""
    """ISO 8601, in UTC."""
    score: float | None = None
    """In the result of a search: higher is closer."""


@dataclass(frozen=True, slots=True)
class SavedMemory:
    status: Literal["stored", "replaced", "duplicate"]
    doc_id: str
    content: str
    """For a duplicate, like `doc_id`, that of the memory that was already there."""


def owner_named(user: str | None) -> str:
    """The prefix keeps a user named `*` from writing to everyone."""
    return "user:" + (user or "").encode(errors="backslashreplace").decode()


def owner_of(record: MemoryRecord) -> str:
    return SHARED if record.shared else owner_named(record.user)


def visible_to(user: str | None) -> tuple[str, ...]:
    return owner_named(user), SHARED


def fingerprint(content: str) -> str:
    """The same for texts that differ only in spacing or in Unicode form."""
    return short_hash(unicodedata.normalize("NFC", " ".join(content.split())))


def short_hash(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

"""Hybrid ranking by meaning and keyword, shared by all stores."""

from __future__ import annotations

import dataclasses

from mas_runtime.memory.embedding.keywords import keyword_shares, query_terms, terms_of
from mas_runtime.memory.embedding.vectors import Vector
from mas_runtime.memory.records import MemoryRecord, owner_of
from mas_runtime.memory.store import MemoryStore, SearchScope

_KEYWORD_WEIGHT = 0.3
_MIN_CANDIDATES = 20


def ranked(store: MemoryStore, query: str, vector: Vector | None, scope: SearchScope, top_k: int) -> list[MemoryRecord]:
    """Returns the `top_k` best memories.

    The score is the similarity plus a keyword bonus, or with no vector, keywords alone.
    """
    terms, limit = query_terms(query), max(2 * top_k, _MIN_CANDIDATES)
    found = store.nearest(vector, scope, limit) if vector and any(vector.data) else []
    found += store.matching(terms, vector, scope, limit) if terms else []
    hits = list({(owner_of(hit.record), hit.record.doc_id): hit for hit in found}.values())
    shares = keyword_shares(terms, [set(terms_of(hit.record.content)) for hit in hits])
    weight = _KEYWORD_WEIGHT if vector else 1
    scored = [(round(hit.score + weight * share, 4), hit.record) for hit, share in zip(hits, shares, strict=True)]
    scored.sort(key=lambda each: (-each[0], each[1].doc_id))
    return [dataclasses.replace(record, score=score) for score, record in scored[:top_k]]

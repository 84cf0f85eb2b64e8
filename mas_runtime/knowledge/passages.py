"""Splits a document's sections into passages, which a search returns, and those into chunks, which are embedded."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator

from mas_runtime.documents.sections import Section

MAX_PASSAGE = 2000
"""In characters. About 500 tokens: enough to answer from, and five of them fit a small model's context."""
MAX_CHUNK = 1000
"""In characters. The default embedder reads only 256 tokens, so a longer passage gets several vectors."""
_BREAKS_BEST_FIRST = [re.compile(each) for each in (r"\n[ \t]*\n", r"[.!?]\s|[。！？]", r"\n", r"\s")]


def passages_of(sections: Iterable[Section]) -> Iterator[Section]:
    for section in sections:
        for start, end in spans(section.text, MAX_PASSAGE):
            if text := section.text[start:end].strip():
                yield section._replace(text=text)


def spans(text: str, limit: int) -> Iterator[tuple[int, int]]:
    """Divides all of a text into spans of about equal length, none over `limit`, at the best break near each cut."""
    start = 0
    while (left := len(text) - start) > limit:
        size = left // math.ceil(left / limit)
        end = _best_break(text, start + size // 2, start + size, start + limit)
        yield start, end
        start = end
    yield start, len(text)


def _best_break(text: str, earliest: int, ideal: int, latest: int) -> int:
    for pattern in _BREAKS_BEST_FIRST:
        if ends := [found.end() for found in pattern.finditer(text, earliest, latest)]:
            return min(ends, key=lambda end: abs(end - ideal))
    return ideal

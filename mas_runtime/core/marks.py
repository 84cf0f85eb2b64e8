"""A mark says that some text may hold a stranger's words, and where those came in. Trusted text has an empty mark.

A mark lists its sources in words for a person, such as `the result of inbox (turn1/2.1/1)`. It holds only names and
ids, never content, so it can be logged and stored anywhere.
"""

from __future__ import annotations

from collections.abc import Sequence

Mark = Sequence[str]
METADATA_KEY = "untrusted"
"""A long-term memory keeps its mark under this key of its metadata, which every store and export already holds."""
MARK_ARGUMENT = "$untrusted"
"""The gate gives `memory_store` the mark of its call under this name. No model is told of it."""
_MAX_SOURCES = 4


def merged(*marks: Mark) -> list[str]:
    """The mark of text that was made from all of these. Of many sources, it keeps the first and the latest."""
    sources = list(dict.fromkeys(source for mark in marks for source in mark))
    del sources[1 : 1 - _MAX_SOURCES]
    return sources


def as_metadata(mark: Mark | None) -> dict[str, list[str]]:
    return {METADATA_KEY: list(mark)} if mark else {}

"""Shortens long text to a number of words, without ever splitting a secret."""

from __future__ import annotations

import itertools
import re

from mas_runtime.core.secrets import shorten

CHARACTERS_PER_WORD = 10
"""A limit in words also limits characters, since text such as base64 has no spaces."""
_WORD = re.compile(r"\S+")


def first_words(text: str, max_words: int) -> str:
    return shorten(text, _length_of(text[: max_words * CHARACTERS_PER_WORD], max_words))


def last_words(text: str, max_words: int) -> str:
    backwards = text[: -max_words * CHARACTERS_PER_WORD - 1 : -1]
    return text[safe_position(text, len(text) - _length_of(backwards, max_words)) :]


def without_middle(text: str, length: int) -> str:
    """The text, or about `length` characters from its two ends with a note between them."""
    if len(text) <= length:
        return text
    start, end = safe_position(text, length // 2), safe_position(text, len(text) - length // 2)
    return f"{text[:start]}\n[{end - start:,} characters here were not kept, and cannot be read.]\n{text[end:]}"


def safe_position(text: str, at: int) -> int:
    """`at`, or an earlier position if a cut there would split a secret."""
    return len(shorten(text, at))


def _length_of(text: str, max_words: int) -> int:
    one_too_many = next(itertools.islice(_WORD.finditer(text), max_words, None), None)
    return len(text[: one_too_many.start()].rstrip() if one_too_many else text)

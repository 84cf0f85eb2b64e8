"""The words that a text is found by, and how they add to a match by meaning."""

from __future__ import annotations

import functools
import math
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

import apsw

_MAX_QUERY_TERMS = 64
# Han, kana and Thai are written without spaces, and Korean joins its particles to the word.
_UNSPACED = "\u0e00-\u0e7f\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af"
# `\w` leaves out the vowel signs of Indic scripts.
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)")
_ACCENT = re.compile("[\u0300-\u036f]")
_CONTRACTION = re.compile(r"(?<=\w)(?:n['’]t|['’](?:s|d|m|ll|re|ve))\b")
_COMMON = frozenset(
    """a about also am an and any are as at be been being but by can could did do does for from had has have he her
    here him his how i if in into is it its just me my no not of on or our please she should so some than that the
    their them then there these they this those to too us very was we were what when where which who whom whose why
    with would will you your""".split()  # noqa: SIM905
)
_stemming = threading.Lock()


def terms_of(text: str) -> list[str]:
    """Distinct stems, in order, with no case, accents or common English words. Each is letters and digits only."""
    plain = text.lower() if text.isascii() else _folded(text)
    terms: list[str] = []
    for run, word in _WORD.findall(_CONTRACTION.sub("", plain)):
        if run:
            terms += [*run, *(run[at : at + 2] for at in range(len(run) - 1))]
        elif word not in _COMMON:
            terms.append(_stem(word[:64]))
    return list(dict.fromkeys(terms))


def query_terms(text: str) -> list[str]:
    """Of a long message, the start and the end: that is where the question is."""
    terms = terms_of(text)
    half = _MAX_QUERY_TERMS // 2
    return terms if len(terms) <= _MAX_QUERY_TERMS else terms[:half] + terms[-half:]


def keyword_shares(query: Sequence[str], candidates: Sequence[Collection[str]]) -> list[float]:
    """How much of the query each candidate holds, from 0 to 1. A term that few of them hold counts for more."""
    held = [[term for term in query if term in candidate] for candidate in candidates]
    holders = Counter(term for terms in held for term in terms)
    weights = {term: math.log(1 + len(candidates) / (holders[term] or 1)) for term in query}
    whole = sum(weights.values())
    return [sum(weights[term] for term in terms) / whole if terms else 0.0 for terms in held]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))


@functools.lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    if not (word.isascii() and word.isalpha()):
        return word
    with _stemming:
        (stem,) = _porter()[1](
            word.encode(), apsw.FTS5_TOKENIZE_DOCUMENT, None, include_offsets=False, include_colocated=False
        )
    return str(stem)


@functools.cache
def _porter() -> tuple[apsw.Connection, apsw.FTS5Tokenizer]:
    database = apsw.Connection(":memory:")
    return database, database.fts5_tokenizer("porter", ["ascii"])

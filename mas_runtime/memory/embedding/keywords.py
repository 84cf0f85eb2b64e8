"""Splits text into search terms, and scores keyword matches."""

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
_STOP_WORDS = frozenset(
    """a about also am an and any are as at be been being but by can could did do does for from had has have he her
    here him his how i if in into is it its just me my no not of on or our please she should so some than that the
    their them then there these they this those to too us very was we were what when where which who whom whose why
    with would will you your""".split()  # noqa: SIM905
)
_stemmer_lock = threading.Lock()


def terms_of(text: str) -> list[str]:
    """Returns a text's distinct stems in order, without case, accents or English stop words. Each is alphanumeric."""
    return list(dict.fromkeys(terms_with_repeats(text)))


def terms_with_repeats(text: str) -> list[str]:
    """Like `terms_of`, with a term for every occurrence, which BM25 counts."""
    plain = text.lower() if text.isascii() else _strip_case_and_accents(text)
    terms: list[str] = []
    for run, word in _WORD.findall(_CONTRACTION.sub("", plain)):
        if run:
            terms += [*run, *(run[at : at + 2] for at in range(len(run) - 1))]
        elif word not in _STOP_WORDS:
            terms.append(_stem(word[:64]))
    return terms


def query_terms(text: str) -> list[str]:
    """Returns a query's terms. A long message keeps its start and end, where the question usually is."""
    terms = terms_of(text)
    half = _MAX_QUERY_TERMS // 2
    return terms if len(terms) <= _MAX_QUERY_TERMS else terms[:half] + terms[-half:]


def keyword_shares(query: Sequence[str], candidates: Sequence[Collection[str]]) -> list[float]:
    """For each candidate, the share of the query's terms that it contains, from 0 to 1. Rare terms weigh more."""
    matched = [[term for term in query if term in candidate] for candidate in candidates]
    frequency = Counter(term for terms in matched for term in terms)
    weights = {term: math.log(1 + len(candidates) / (frequency[term] or 1)) for term in query}
    total = sum(weights.values())
    return [sum(weights[term] for term in terms) / total if terms else 0.0 for terms in matched]


def _strip_case_and_accents(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))


@functools.lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    if not (word.isascii() and word.isalpha()):
        return word
    with _stemmer_lock:
        (stem,) = _porter()[1](
            word.encode(), apsw.FTS5_TOKENIZE_DOCUMENT, None, include_offsets=False, include_colocated=False
        )
    return str(stem)


@functools.cache
def _porter() -> tuple[apsw.Connection, apsw.FTS5Tokenizer]:
    database = apsw.Connection(":memory:")
    return database, database.fts5_tokenizer("porter", ["ascii"])

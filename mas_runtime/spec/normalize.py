"""Treats different spellings of one value alike, so that a model cannot pass a rule by writing it another way."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Iterator

_NUMBER = re.compile(r"[+-]?(\d{1,300}\.?\d*|\.\d+)(e[+-]?\d{1,2})?")
_BOOLEANS = {"true": True, "false": False}


def canonical(value: object) -> object:
    """The form in which values are compared: `" CEO@x "` is `"ceo@x"`, `"./a//b"` is `"a/b"`, `"5.0"` is 5."""
    if isinstance(value, list):
        return [canonical(each) for each in value]
    if isinstance(value, str):
        text = canonical_text(value)
        if not _NUMBER.fullmatch(text):
            return _BOOLEANS.get(text, text)
        value = int(text) if text.lstrip("+-").isdecimal() else float(text)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def canonical_text(text: str) -> str:
    """As `canonical`, but the text stays text: as versions, "1.10" and "1.1" differ."""
    text = normal_path(visible(text).strip()).casefold()
    return text.rstrip("/") or text


def visible(text: str) -> str:
    """Without invisible characters, and with look-alikes such as full-width letters replaced by the plain ones."""
    if text.isascii():
        return text
    return "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")


def normal_path(text: str) -> str:
    """Resolves `.`, `..` and doubled slashes. A URL stays as it is."""
    if "/" not in text or "://" in text:
        return text
    path = re.sub("^//", "/", posixpath.normpath(text))
    return path + "/" if text.endswith("/") and path != "/" else path


def leaves(value: object) -> Iterator[object]:
    """Every value in a JSON structure that is neither a list nor an object."""
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, dict | list):
            pending += each.values() if isinstance(each, dict) else each
        else:
            yield each

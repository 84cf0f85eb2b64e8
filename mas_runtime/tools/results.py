"""Turns what a Python tool returns into the text and sources that the model reads."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections import deque
from collections.abc import Mapping, MappingView
from typing import Any, cast

from mas_runtime.core.tools import PAUSED, Cited, NeedsAnswer, Source, ToolResult

_BYTES = bytes | bytearray | memoryview
# The `str` of a table or an array leaves out its middle. These are the methods of pandas, Polars, Arrow and NumPy.
_TABLE_METHODS = ("to_csv", "to_dicts", "to_list", "to_pylist", "tolist")


def as_result(value: object) -> ToolResult:
    if isinstance(value, NeedsAnswer):
        return {"status": "ok", "content": PAUSED, "asks": [value.ask]}
    if isinstance(value, Cited):
        return {"status": "ok", "content": as_text(value.value), "sources": list(map(_as_source, value.sources))}
    return {"status": "ok", "content": as_text(value)}


def as_text(value: object) -> str:
    """Text stays as it is, a pandas table becomes CSV, and most other values become JSON."""
    if isinstance(value, enum.Enum | _BYTES) or hasattr(value, "to_csv"):
        value = as_json(value)
    if isinstance(value, str):
        return value
    try:
        return "(no output)" if value is None else json.dumps(_text_keys(value), ensure_ascii=False, default=as_json)
    except (TypeError, ValueError, RecursionError):  # Such as a value that holds itself.
        return str(value)


def _text_keys(value: object) -> object:
    """Converts keys such as dates and enums, which `json.dumps` refuses without asking its `default`."""
    if isinstance(value, dict):
        return {_as_key(key): _text_keys(each) for key, each in value.items()}
    return [_text_keys(each) for each in value] if isinstance(value, list | tuple) else value


def _as_key(key: object) -> object:
    return key if isinstance(key, str | int | float | None) else str(as_json(key))


def as_json(value: Any) -> object:
    """The `default` for `json.dumps`."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, _BYTES):
        return bytes_as_text(bytes(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if method := next((name for name in _TABLE_METHODS if hasattr(value, name)), None):
        return getattr(value, method)()
    if isinstance(value, deque | MappingView):
        return list(cast(Any, value))
    if hasattr(value, "keys"):  # Such as a row of sqlite3.
        return dict(value)
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)


def bytes_as_text(data: bytes, charset: str = "") -> str:
    from mas_runtime.documents.extraction import DocumentError, decode_text, is_pdf

    note = f"({len(data):,} bytes of binary data, which cannot be shown as text)"
    try:
        return note if is_pdf(data) else decode_text(data, charset).text
    except DocumentError:
        return note


def _as_source(source: Mapping[str, Any] | str) -> Source:
    """A source may lack its title or its URL, or be given as one text."""
    if isinstance(source, str):
        source = {"url" if "://" in source else "title": source}
    return cast(Source, {**source, **{key: str(source.get(key) or "") for key in ("title", "url")}})

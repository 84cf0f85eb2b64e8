"""Reads and writes the files of `mas-ctl memory import` and `export`: JSONL, JSON, CSV and plain lines."""

from __future__ import annotations

import csv
import dataclasses
import io
import json
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

from mas_runtime.core.errors import ManifestError, SetupError
from mas_runtime.core.problems import Place, Problem
from mas_runtime.core.text import decode
from mas_runtime.documents.extraction import strip_code_fence
from mas_runtime.memory.records import MemoryRecord
from mas_runtime.memory.store import to_json

EXPORT_FORMAT = 1
_MAX_PROBLEMS = 20
_CONTENT_FIELDS = ("content", "text", "page_content")
_TEXT_FIELDS = ("doc_id", "user", "source", "category", "created")
_SPACE = re.compile(r"\s*")
_BETWEEN = re.compile(r"[\s,]*")
_DOCUMENTS = {
    "a PDF": rb"%PDF-",
    "an RTF document": rb"\{\\rtf",
    "an HTML page": rb"<!doctype html|<html[\s>]",
    "an Office document or a ZIP archive": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
}
_Entries = Iterator[tuple[int, Any]]


def export_line(record: MemoryRecord) -> str:
    score = {} if record.score is None else {"score": record.score}
    line = json.dumps({"v": EXPORT_FORMAT, **json.loads(to_json(record)), **score}, ensure_ascii=False)
    # Some readers take these characters for line breaks, and terminals act on them, so they are escaped.
    return re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda found: f"\\u{ord(found[0]):04x}", line)


def decode_import(data: bytes, name: str) -> str:
    """The text of a file to import. Raises ManifestError for a document, whose lines are markup and not memories."""
    for kind, start in _DOCUMENTS.items():
        if re.match(start, data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n\0"), re.I):
            remedy = "Save its text with one memory on each line, or as CSV with a content column."
            raise _unreadable(Place(name), f"this is {kind}, which cannot be imported", remedy)
    return decode(data, name)


def read_memories(
    text: str, name: str, defaults: MemoryRecord, check: Callable[[MemoryRecord], MemoryRecord]
) -> list[MemoryRecord]:
    """Returns every memory in the text, or raises ManifestError with the line of each invalid one.

    `defaults` fills in the fields that an entry leaves out, and `check` validates each record.
    """
    records, problems = [], []
    try:
        for line, entry in _entries(text, name):
            try:
                records.append(check(_record(entry, defaults)))
            except SetupError as error:
                problems.append(Problem(Place(name, line, 1), str(error)))
            if len(problems) == _MAX_PROBLEMS:
                break
    except ManifestError as error:
        problems += error.problems
    if problems:
        raise ManifestError(problems)
    return records


def _unreadable(place: Place, cause: str, remedy: str) -> ManifestError:
    return ManifestError([Problem(place, cause, remedy)])


def _entries(text: str, name: str) -> _Entries:
    """Detects the file's format, and yields each entry with its line number."""
    suffix = PurePath(name).suffix.lower()
    text = strip_code_fence(text)
    if suffix in (".yaml", ".yml"):
        remedy = "Put the list under memory_seed in an overlay, or save it as JSON, CSV or plain text."
        raise _unreadable(Place(name), "YAML cannot be imported", remedy)
    if suffix in (".csv", ".tsv") or _starts_with_headings(text):
        return _csv_entries(text, name)
    looks_like_json = suffix not in (".txt", ".md") and re.match(r'\s*(\{|\[\s*[{"\]])', text)
    if suffix in (".json", ".jsonl", ".ndjson") or looks_like_json or re.match(r'\s*\{\s*"', text):
        return _json_entries(text, name)
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _starts_with_headings(text: str) -> bool:
    """Whether piped or `.txt` input is really CSV. Read as plain lines, it would lose each memory's user."""
    lines = text[:10_000].lstrip().split("\n")
    cells = re.split(r"[,;\t|]", lines[1] if lines[0].startswith("sep=") and lines[1:] else lines[0])
    fields = {_as_field(cell.strip()) for cell in cells}
    are_names = all(re.fullmatch(r"[\w.]{0,40}", field) for field in fields)
    return are_names and bool(fields & set(_CONTENT_FIELDS) and fields & {*_TEXT_FIELDS, "shared", "id"})


def _json_entries(text: str, name: str) -> _Entries:
    """Yields the elements of one JSON list, or consecutive JSON values, however they are spread over lines."""
    decoder, line, counted = json.JSONDecoder(strict=False), 1, 0
    at = _skip(_SPACE, text, 0)
    in_list = text.startswith("[", at)
    at += in_list
    try:
        while (at := _skip(_BETWEEN, text, at)) < len(text) and not (in_list and text[at] == "]"):
            line, counted = line + text.count("\n", counted, at), at
            value, at = decoder.raw_decode(text, at)
            yield line, value
        if in_list and text[at:].strip() != "]":
            raise json.JSONDecodeError("Expecting the list to end the file", text, at)
    except json.JSONDecodeError as error:
        place = Place(name, error.lineno, error.colno)
        raise _unreadable(place, f"this is not valid JSON ({error.msg})", "Correct it.") from None
    except (RecursionError, ValueError):
        raise _unreadable(Place(name, line, 1), "this value is too deep or too long", "Cut it.") from None


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def _csv_entries(text: str, name: str) -> _Entries:
    lines = io.StringIO(text).readlines()
    start, delimiter, header = _find_header(lines, name)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            if any(cell.strip() for at, cell in enumerate(row) if at >= len(header) or not header[at]):
                remedy = f"Name its column, or put text that holds {delimiter!r} in quotes."
                raise _unreadable(Place(name, line, 1), "this row has a cell under no heading", remedy)
            if cells := {key: cell.strip() for key, cell in zip(header, row, strict=False) if cell.strip()}:
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _unreadable(Place(name, line, 1), f"this is not valid CSV ({error})", "Correct it.") from None


def _find_header(lines: list[str], name: str) -> tuple[int, str, list[str]]:
    """Returns the line number, delimiter and fields of the first row that names a content column."""
    for number, line in enumerate(lines[:20], 1):
        for delimiter in sorted(",;\t|", key=lambda each: -line.count(each)):
            cells = [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=delimiter), [])]
            header = [
                key if (key := _as_field(cell)) in (*_CONTENT_FIELDS, *_TEXT_FIELDS, "shared") else cell
                for cell in cells
            ]
            if set(header) & set(_CONTENT_FIELDS):
                if duplicates := [key for key in header if key and header.count(key) > 1]:
                    raise _unreadable(Place(name, number, 1), f"two columns are '{duplicates[0]}'", "Rename one.")
                return number, delimiter, header
    raise _unreadable(Place(name, 1, 1), "no column is headed 'content'", "Add a header row with one.")


def _as_field(heading: str) -> str:
    key = re.sub(r"[\s_-]+", "_", heading.strip('"').lower())
    return "user" if key in ("user_id", "userid") else key


def _record(entry: Any, defaults: MemoryRecord) -> MemoryRecord:
    if isinstance(entry, str):
        return dataclasses.replace(defaults, content=entry)
    if not isinstance(entry, dict):
        raise SetupError("a memory is text, or an object with 'content'.")
    # A key such as `User ID` stands for `user`, unless the entry has both.
    known = {*_CONTENT_FIELDS, *_TEXT_FIELDS} - entry.keys()
    rest = {name if (name := _as_field(key)) in known else key: each for key, each in entry.items() if each is not None}
    if (version := rest.pop("v", EXPORT_FORMAT)) not in (EXPORT_FORMAT, str(EXPORT_FORMAT)):
        raise SetupError(f"this is export format {version}, and this mas-ctl reads {EXPORT_FORMAT}. Upgrade mas-ctl.")
    content = _number_as_text(rest.pop(next((key for key in _CONTENT_FIELDS if key in rest), ""), ""))
    texts = {key: _number_as_text(rest.pop(key, "")) or getattr(defaults, key) for key in _TEXT_FIELDS}
    shared = _parse_shared(rest.pop("shared", False)) or defaults.shared
    if (shared and texts["user"]) or (defaults.user and texts["user"] != defaults.user):
        raise SetupError("this memory's owner is named twice, differently. Remove the option, or the entry's field.")
    metadata = rest.pop("metadata", {})
    if not isinstance(metadata, dict):
        metadata = {"metadata": metadata}
    texts["created"] = _parse_created(texts["created"]) if texts["created"] else ""
    return MemoryRecord(content, **texts, shared=shared, metadata=defaults.metadata | rest | metadata)


def _number_as_text(value: Any) -> Any:
    """Turns a number into text. Other types are left for validation to reject, with the field's name."""
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _parse_shared(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "1", "false", "no", "0"):
        raise SetupError(f"'shared' is {value!r}. Write true or false.")
    return word in ("true", "yes", "1")


def _parse_created(text: Any) -> str:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat(timespec="microseconds")
    except (TypeError, ValueError, OverflowError):
        raise SetupError(f"'created' is {text!r}. Write it as 2026-03-31 or 2026-03-31T14:05:00Z.") from None

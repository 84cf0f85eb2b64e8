"""Reads CSV and JSONL datasets into rows of named values, and maps column names to an item's fields."""

from __future__ import annotations

import contextlib
import csv
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from mas_runtime.compiler.findings import Findings
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem, suggest
from mas_runtime.core.text import MAX_FILE_BYTES

ASSERTION_COLUMN = "__expected"
"""promptfoo's column. A cell is an answer, or an assertion such as `contains: moon`."""
_COLUMN_NAMES = {
    "id": ("id",),
    "query": ("query", "question", "prompt", "input"),
    "ground_truth": (
        *("ground_truth", "expected", "expected_answer", "expected_output", "expected_result", "correct_answer"),
        *("reference_answer", "ideal", "target", "answer", ASSERTION_COLUMN),
    ),
    "tools": ("expected_tools", "tools"),
    **{label: (label,) for label in ("category", "group", "type", "tags")},
}
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_MAX_HEADER_LINES = 20
_NAMING_REMEDY = "Call it `question`, or name it in the experiment: `dataset.columns: {query: NAME}`."


class Row(NamedTuple):
    place: Place
    values: Json


def field_names(names: Iterable[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Maps each field of an item to the column in `names` that holds it. `chosen` overrides the usual names."""
    present = {_normalize_heading(name): name for name in names}
    taken = set(map(_normalize_heading, chosen.values()))
    found = {}
    for field, usual in _COLUMN_NAMES.items():
        wanted = (
            [_normalize_heading(chosen[field])]
            if field in chosen
            else [n for n in map(_normalize_heading, usual) if n not in taken]
        )
        if hits := [present[name] for name in wanted if name in present]:
            found[field] = hits[0]
    return found


def _normalize_heading(name: str) -> str:
    if name == ASSERTION_COLUMN:  # Without its underscores, it would pass for `expected`.
        return name
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def json_rows(text: str, file: str, findings: Findings) -> list[Row]:
    """Reads consecutive JSON objects, or a list of them. Numbers are kept as text, so that `1.50` stays `1.50`."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    gap, rows, at, line = re.compile(r"[\s\ufeff\x1a,]*"), [], 0, 1
    if in_a_list := re.fullmatch(r"\s*\[(.*)\]\s*", text, re.S):
        text = text[: in_a_list.end(1)].replace("[", " ", 1)
    while (start := gap.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            findings.error(Place(file, line, 1), f"this is not JSON ({cause})", "Write one whole object on each line.")
            value, at = {}, text.find("\n", start) % (len(text) + 1)
        if not isinstance(value, dict):
            findings.error(Place(file, line, 1), "this is not a JSON object", 'Write {"question": ..., "answer": ...}.')
        elif value:
            rows.append(Row(Place(file, line, 1), value))
        line += text.count("\n", start, at)
    return rows


def table_rows(text: str, file: str, chosen: Mapping[str, str], findings: Findings) -> tuple[list[Row], str]:
    """Reads a CSV file. Returns the rows below its header, and its delimiter."""
    csv.field_size_limit(MAX_FILE_BYTES)  # A question may hold a long document.
    lines = [f"{line}\n" for line in text.rstrip("\x1a\n").split("\n")]
    delimiter, header_at, header = _find_header(lines, file, chosen)
    used = list(map(_normalize_heading, field_names(header, chosen).values()))
    counts = Counter(map(_normalize_heading, header))
    for name in {name for name in header if (heading := _normalize_heading(name)) in used and counts[heading] > 1}:
        findings.error(Place(file, header_at + 1, 1), f"two columns are called '{name}'", "Rename one of them.")
    rows = []
    for place, cells in _records(lines, header_at, delimiter, file):
        if any(cells[len(header) :]):
            cause = f"this row has {len(cells)} cells, and the header has {len(header)}"
            findings.error(place, cause, f'Put "quotes" around text that holds {delimiter!r}.')
        elif any(cells) and cells != header:  # The header comes first, and may be repeated.
            rows.append(Row(place, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))))
    return rows, delimiter


def _find_header(lines: list[str], file: str, chosen: Mapping[str, str]) -> tuple[str, int, list[str]]:
    """Returns the delimiter, line index and cells of the first row that names a question column.

    A row that names no other known column may be a title, so it is used only if no better one follows.
    """
    fallbacks = []
    for header_at in range(min(len(lines), _MAX_TITLE_ROWS)):
        window = lines[header_at : header_at + _MAX_HEADER_LINES]
        readings = {delimiter: _read_record(window, 0, delimiter)[0] for delimiter in _DELIMITERS}
        delimiter = max(readings, key=lambda each: len(field_names(readings[each], chosen)))
        known = field_names(readings[delimiter], chosen)
        if "query" in known and len(known) > 1:
            return delimiter, header_at, readings[delimiter]
        if "query" in known:  # With one column, a comma can only be part of a question.
            fallbacks.append((delimiter if len(readings[delimiter]) > 1 else "\x1f", header_at, readings[delimiter]))
    if fallbacks:
        return fallbacks[0]
    widest = max((_read_record([line], 0, each)[0] for line in lines[:3] for each in _DELIMITERS), key=len)
    if "query" in chosen:
        cause, remedy = f"no column is called '{chosen['query']}'", suggest(chosen["query"], filter(None, widest))
    else:
        cause, remedy = "no column holds the questions", _NAMING_REMEDY
    raise ManifestError([Problem(Place(file, 1, 1), cause, remedy)])


def _records(lines: list[str], start: int, delimiter: str, file: str) -> Iterator[tuple[Place, list[str]]]:
    while start < len(lines):
        place = Place(file, start + 1, 1)
        cells, line_count = _read_record(lines, start, delimiter)
        if not line_count:
            cause = "a quote opens here and does not close at the end of its cell"
            raise ManifestError([Problem(place, cause, 'Inside quotes, write "".')])
        yield place, cells
        start += line_count


def _read_record(lines: list[str], start: int, delimiter: str) -> tuple[list[str], int]:
    """Returns the cells of the record at line `start`, and how many lines it spans: 0 if it is not valid CSV."""
    as_written = (lines[at] for at in range(start, len(lines)))
    for source in (as_written, [_quote_typed_cells(lines[start], delimiter)]):
        # Unless it is strict, `csv` drops quotes, and joins all the rows between two stray ones.
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
        with contextlib.suppress(csv.Error):
            return [cell.strip() for cell in next(reader)], reader.line_num
    return [], 0


def _quote_typed_cells(line: str, delimiter: str) -> str:
    """Makes valid CSV of hand-typed cells that go on after a closing quote, such as `"Hi" in French?`."""
    return re.sub(
        rf'(?<![^{delimiter}]) *+("(?:[^"]++|"")*+")([^{delimiter}\n]*)',
        lambda cell: '"{}"'.format(cell[0].replace('"', '""')) if cell[2].strip() else cell[1],
        line,
    )


def missing_question_problem(row: Row, chosen: Mapping[str, str]) -> Problem:
    if "query" in chosen:
        return Problem(row.place, f"there is no '{chosen['query']}' here", suggest(chosen["query"], row.values))
    return Problem(row.place, f"none of these holds a question: {', '.join(row.values)[:200]}", _NAMING_REMEDY)

"""Datasets that are rows of named values: CSV as spreadsheets save it, and JSON lines."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from mas_runtime.compiler.findings import Findings
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem, suggest

_NAMES = {
    "id": ("id",),
    "query": ("query", "question", "prompt", "input"),
    "ground_truth": (
        *("ground_truth", "expected", "expected_answer", "expected_output", "expected_result", "correct_answer"),
        *("reference_answer", "ideal", "target", "answer"),
    ),
    "tools": ("expected_tools", "tools"),
    **{label: (label,) for label in ("category", "group", "type", "tags")},
}
_DELIMITERS = ",;\t|"
_MOST_ROWS_ABOVE_A_HEADER = 50
_MOST_LINES_OF_A_HEADER = 20
_QUOTED = re.compile(r' *"((?:[^"]++|"")*+)(" *)?')
_HOW_TO_NAME = "Call it `question`, or name it in the experiment: `dataset.columns: {query: NAME}`."


class Row(NamedTuple):
    place: Place
    values: Json


def field_names(names: Iterable[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """For each field of an item, which of `names` holds it."""
    present = {_plain(name): name for name in names}
    taken = set(map(_plain, chosen.values()))
    found = {}
    for field, usual in _NAMES.items():
        wanted = [_plain(chosen[field])] if field in chosen else [n for n in map(_plain, usual) if n not in taken]
        if hits := [present[name] for name in wanted if name in present]:
            found[field] = hits[0]
    return found


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def json_rows(text: str, file: str, findings: Findings) -> list[Row]:
    """Objects one after another, or a list of them. Numbers stay as typed."""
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
    """The rows under the header, and the delimiter."""
    lines = text.rstrip("\x1a\n").split("\n")
    delimiter, above, header = _find_header(lines, file, chosen)
    used = list(map(_plain, field_names(header, chosen).values()))
    for name in {name for name in header if _plain(name) in used and list(map(_plain, header)).count(_plain(name)) > 1}:
        findings.error(Place(file, above + 1, 1), f"two columns are called '{name}'", "Rename one of them.")
    rows = []
    for place, cells in _records(lines, above, delimiter, file):
        if any(cells[len(header) :]):
            cause = f"this row has {len(cells)} cells, and the header has {len(header)}"
            findings.error(place, cause, f'Put "quotes" around text that holds {delimiter!r}.')
        elif any(cells) and cells != header:  # The header comes first, and may be repeated.
            rows.append(Row(place, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))))
    return rows, delimiter


def _find_header(lines: list[str], file: str, chosen: Mapping[str, str]) -> tuple[str, int, list[str]]:
    """The first row that names a question's column. One that names nothing else may only be a title."""
    alone = []
    for above in range(min(len(lines), _MOST_ROWS_ABOVE_A_HEADER)):
        text = "\n".join(lines[above : above + _MOST_LINES_OF_A_HEADER])
        readings = {delimiter: _cells(text, delimiter) for delimiter in _DELIMITERS}
        delimiter = max(readings, key=lambda each: len(field_names(readings[each], chosen)))
        known = field_names(readings[delimiter], chosen)
        if "query" in known and len(known) > 1:
            return delimiter, above, readings[delimiter]
        if "query" in known:  # With one column, a comma can only be part of a question.
            alone.append((delimiter if len(readings[delimiter]) > 1 else "\x1f", above, readings[delimiter]))
    if alone:
        return alone[0]
    widest = max((_cells(line, each) for line in lines[:3] for each in _DELIMITERS), key=len)
    if "query" in chosen:
        cause, remedy = f"no column is called '{chosen['query']}'", suggest(chosen["query"], filter(None, widest))
    else:
        cause, remedy = "no column holds the questions", _HOW_TO_NAME
    raise ManifestError([Problem(Place(file, 1, 1), cause, remedy)])


def _cells(text: str, delimiter: str) -> list[str]:
    return _record(text, 0, delimiter)[0]


def _records(lines: list[str], above: int, delimiter: str, file: str) -> Iterator[tuple[Place, list[str]]]:
    text, at, line = "\n".join(lines[above:]), 0, above + 1
    while at < len(text):
        (cells, end), place = _record(text, at, delimiter), Place(file, line, 1)
        if not cells:
            raise ManifestError([Problem(place, "a quote opens here and never closes", 'Inside quotes, write "".')])
        yield place, cells
        at, line = end, line + text.count("\n", at, end)


def _record(text: str, at: int, delimiter: str) -> tuple[list[str], int]:
    """A row's cells, and where the next row starts. There are none if a quote is left open.

    The csv module would drop the quotes of `"Hi" in French?`, and run rows together between two stray quotes.
    """
    cells, unquoted = [], re.compile(f"[^{re.escape(delimiter)}\n]*")
    while True:
        found = _QUOTED.match(text, at)
        if found and found[2] and text[found.end() : found.end() + 1] in (delimiter, "\n", ""):
            cells.append(found[1].replace('""', '"').strip())
        elif found and (not found[2] or "\n" in found[1]):
            return [], at
        else:
            found = unquoted.match(text, at)
            assert found
            cells.append(found[0].strip())
        at = found.end() + 1
        if text[found.end() : at] != delimiter:
            return cells, at


def no_question(row: Row, chosen: Mapping[str, str]) -> Problem:
    if "query" in chosen:
        return Problem(row.place, f"there is no '{chosen['query']}' here", suggest(chosen["query"], row.values))
    return Problem(row.place, f"none of these holds a question: {', '.join(row.values)[:200]}", _HOW_TO_NAME)

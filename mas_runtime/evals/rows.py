"""Datasets that are rows of named values: CSV as spreadsheets save it, and JSON lines."""

from __future__ import annotations

import contextlib
import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from mas_runtime.compiler.findings import Findings
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem, suggest
from mas_runtime.core.text import MAX_FILE_BYTES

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
    csv.field_size_limit(MAX_FILE_BYTES)  # A question may hold a long document.
    lines = [f"{line}\n" for line in text.rstrip("\x1a\n").split("\n")]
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
        window = lines[above : above + _MOST_LINES_OF_A_HEADER]
        readings = {delimiter: _read_record(window, 0, delimiter)[0] for delimiter in _DELIMITERS}
        delimiter = max(readings, key=lambda each: len(field_names(readings[each], chosen)))
        known = field_names(readings[delimiter], chosen)
        if "query" in known and len(known) > 1:
            return delimiter, above, readings[delimiter]
        if "query" in known:  # With one column, a comma can only be part of a question.
            alone.append((delimiter if len(readings[delimiter]) > 1 else "\x1f", above, readings[delimiter]))
    if alone:
        return alone[0]
    widest = max((_read_record([line], 0, each)[0] for line in lines[:3] for each in _DELIMITERS), key=len)
    if "query" in chosen:
        cause, remedy = f"no column is called '{chosen['query']}'", suggest(chosen["query"], filter(None, widest))
    else:
        cause, remedy = "no column holds the questions", _HOW_TO_NAME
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


def no_question(row: Row, chosen: Mapping[str, str]) -> Problem:
    if "query" in chosen:
        return Problem(row.place, f"there is no '{chosen['query']}' here", suggest(chosen["query"], row.values))
    return Problem(row.place, f"none of these holds a question: {', '.join(row.values)[:200]}", _HOW_TO_NAME)

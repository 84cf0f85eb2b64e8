"""Reads a dataset (CSV, JSONL, JSON or a `kind: Dataset` manifest) into items."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mas_runtime.compiler.files import Files, absolute, is_file
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.validation import check
from mas_runtime.core.errors import ManifestError
from mas_runtime.core.messages import Json
from mas_runtime.core.problems import Place, Problem, display_path, suggest
from mas_runtime.core.text import decode, read_text
from mas_runtime.documents.extraction import detect_and_decode, strip_code_fence
from mas_runtime.evals.items import LABELS, DatasetItem, item_from
from mas_runtime.evals.rows import ASSERTION_COLUMN, Row, field_names, json_rows, missing_question_problem, table_rows

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_FREE_JSON = ("metadata", "memory_seeds", "args", "output")
_TEXT_ASSERTION = re.compile(r"\A(equals|i?contains):\s*")
_OTHER_ASSERTION = re.compile(r"[a-z][a-z\d-]*(\([\d.]+\))?:|(not-)?(is|contains)-[a-z-]+$")
_WORKED_SOLUTION = re.compile(r".*\n#### *(\S.*)", re.S)
_ESCAPED_AS_TEXT = re.compile(r"""="([^"]*)"|'([-+=@\d][^']*)""")
_AMBIGUOUS_NUMBER = re.compile(r"[-−]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA_NUMBER = re.compile(r"[-−]?(\d+,\d+|[1-9]\d{0,2}([.\s]\d{3})+(,\d+)?)")
_SWISS_NUMBER = re.compile(r"[-−]?[1-9]\d{0,2}(['’]\d{3})+(\.\d+)?")
_RETYPE_REMEDY = "If a spreadsheet changed it, format the column as text and type it again."
_SUSPICIOUS_CELLS = (
    (r"#(N/A|[A-Z/0]+[!?])|Err:\d+|#{3,}", "is a spreadsheet's error", "Correct the cell."),
    (r'=(?!"[^"]*"$).+', "is a formula, and is compared as text", "Write its result."),
    (r"-?\d(?:[.,]\d+)?E[+-]\d+", "has an exponent, and is compared as text", _RETYPE_REMEDY),
    (
        r"\d\d?([./])\d\d?\1\d{4}|\d{4}/\d\d?/\d\d?|\d\d?-[A-Z][a-z]{2}(-\d+)?",
        "is right only as spelt here",
        _RETYPE_REMEDY,
    ),
)
# With semicolons, the file most likely comes from a spreadsheet whose decimal mark is a comma.
_SUSPICIOUS_WITH_SEMICOLONS = (
    _AMBIGUOUS_NUMBER.pattern,
    "is read the English way, where a comma marks thousands and a point decimals",
    "If that is wrong, write it with no separator, or with a decimal point.",
)


def read_dataset(path: Path, columns: Node, findings: Findings) -> list[DatasetItem]:
    """Returns the file's items, and adds its problems to `findings`.

    `columns` is the experiment's `dataset.columns`.
    """
    file_findings = Findings()
    try:
        items = _read(path, columns, file_findings)
    except ManifestError as error:
        items = []
        file_findings.extend(error.problems)
    first: dict[str, DatasetItem] = {}
    for item in items:
        if first.setdefault(item.id, item) is not item:
            file_findings.error(
                item.place, f"the id '{item.id}' is taken by {first[item.id].place.short}", "Change one of them."
            )
    if not items and not file_findings.failed:
        file_findings.error(Place(str(path), 1, 1), "this dataset has no items", "Add a question.")
    findings.extend(file_findings.problems)
    return items


def _read(path: Path, columns: Node, findings: Findings) -> list[DatasetItem]:
    suffix, files = path.suffix.lower(), Files()
    if suffix in _SPREADSHEETS:
        findings.error(Place(str(path)), "a workbook cannot be read", "Save the sheet as CSV UTF-8.")
        return []
    is_json_dataset = suffix == ".json" and re.search(r'"kind"\s*:\s*"Dataset"', read_text(path))
    if suffix not in (".yaml", ".yml") and not is_json_dataset:
        return _read_rows(path, columns, findings)
    spec = (files.checked(path, "dataset", findings) or Node(None, Place(str(path))))["spec"]
    items = [item for entry in spec["items"] if (item := item_from(entry, findings))]
    if not spec["path"]:
        if columns:
            findings.warn(columns, "dataset.columns has no effect", "It is for CSV and JSONL files.")
        return items
    if not is_file(named := absolute(spec["path"].text.replace("\\", "/"), path.parent)):
        findings.error(spec["path"], f"there is no file {display_path(named)}", "Check the path.")
        return items
    return items + _read_rows(named, columns, findings)


def _read_rows(path: Path, columns: Node, findings: Findings) -> list[DatasetItem]:
    text = strip_code_fence(_read_dataset_text(path, findings))
    column_names = columns.pick("id", "query", "ground_truth")
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{"):
        rows, delimiter = json_rows(text, str(path), findings), ""
    else:
        rows, delimiter = table_rows(text, str(path), column_names, findings)
    names = list(dict.fromkeys(name for row in rows for name in row.values))
    found = field_names(names, column_names)
    for field in (each for each in column_names if rows and each not in found):
        cause = f"{display_path(path)} has no '{column_names[field]}'"
        findings.error(columns[field], cause, suggest(column_names[field], filter(None, names)))
        return []
    if found.get("ground_truth") == ASSERTION_COLUMN:
        _read_assertions(rows, findings)
    if delimiter and "ground_truth" in found:
        findings.extend(
            _ground_truth_warnings([(row.place, row.values[found["ground_truth"]]) for row in rows], delimiter)
        )
    items = []
    for number, row in enumerate(rows, 1):
        entry = _as_entry(row, column_names, delimiter)
        if entry is None:
            findings.extend([missing_question_problem(row, column_names)])
            if "query" not in found:
                break
        elif item := item_from(_validated_entry(entry, number, row.place, findings), findings):
            items.append(item)
    return items


def _read_assertions(rows: list[Row], findings: Findings) -> None:
    """Replaces each of promptfoo's assertions with the text that it looks for, or with nothing if it is not text."""
    unscored = []
    for row in rows:
        if isinstance(cell := row.values.get(ASSERTION_COLUMN), str):
            text, is_text = _TEXT_ASSERTION.subn("", cell)
            if not is_text and _OTHER_ASSERTION.match(cell):
                unscored.append((row.place, cell))
                text = ""
            row.values[ASSERTION_COLUMN] = text
    if unscored:
        (place, cell), more = unscored[0], f", like {len(unscored) - 1} more" if unscored[1:] else ""
        cause = f"the assertion '{cell[:80]}' is not checked{more}"
        findings.warn(place, cause, "Write the right answer, or `contains: TEXT`.")


def _read_dataset_text(path: Path, findings: Findings) -> str:
    """Reads the file, guessing a legacy code page with a warning: spreadsheets save plain CSV in their system's."""
    try:
        return read_text(path)
    except ManifestError as error:
        problem = error.problems[0]
        if not problem.cause.startswith("this is not UTF-8") or not (detected := detect_and_decode(path.read_bytes())):
            raise
        text, encoding = detected
        findings.warn(problem.place, f"this is not UTF-8, and is read as {encoding}", "Save it as UTF-8 to be sure.")
        return decode(text.encode(), str(path))


def _validated_entry(entry: Json, number: int, place: Place, findings: Findings) -> Node:
    return check(
        Node.of(_booleans_as_text(entry) | {"id": entry.get("id") or str(number)}, place), "dataset#Item", findings
    )


def _booleans_as_text(value: Any) -> Any:
    """Turns JSON's `true` and `false` into text, since they are answers like any other."""
    if isinstance(value, dict):
        return {key: each if key in _FREE_JSON else _booleans_as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_booleans_as_text(each) for each in value]
    return str(value).lower() if isinstance(value, bool) else value


def _as_entry(row: Row, column_names: Mapping[str, str], delimiter: str) -> Json | None:
    """Converts a row to the shape of a Dataset's item, which a JSON line may have already. None with no question."""
    if isinstance(row.values.get("inputs"), dict) or isinstance(row.values.get("expectations"), dict):
        return row.values
    fields = {field: row.values[name] for field, name in field_names(row.values, column_names).items()}
    if "query" not in fields:
        return None
    for listed in ("tools", "tags"):
        if isinstance(fields.get(listed), str):
            fields[listed] = [each for each in re.split(r"\s*[,;|]\s*", fields[listed].strip()) if each]
    if isinstance(truth := fields.get("ground_truth"), str):
        fields["ground_truth"] = _accepted_forms(truth.strip(), delimiter)
    return {
        **{label: fields[label] for label in ("id", *LABELS) if label in fields},
        "inputs": {"user": fields["query"] or ""},
        "expectations": {field: fields[field] for field in ("ground_truth", "tools") if field in fields},
    }


def _accepted_forms(truth: str, delimiter: str) -> list[str]:
    """Returns the forms of a ground truth that count as right, such as `3.5` and `3,5` for the CSV cell `3,5`.

    `delimiter` is the CSV file's. It is empty for JSON, which no spreadsheet has reformatted.
    """
    if worked := _WORKED_SOLUTION.fullmatch(truth):
        return [worked[1]]
    if not delimiter:
        return [truth]
    if escaped := _ESCAPED_AS_TEXT.fullmatch(truth):
        truth = escaped[1] or escaped[2] or ""
    if _DECIMAL_COMMA_NUMBER.fullmatch(truth) and not _AMBIGUOUS_NUMBER.fullmatch(truth):
        return [re.sub(r"[.\s]", "", truth).replace(",", "."), truth]
    return [re.sub("['’]", "", truth), truth] if _SWISS_NUMBER.fullmatch(truth) else [truth]


def _ground_truth_warnings(cells: Sequence[tuple[Place, str]], delimiter: str) -> Iterator[Problem]:
    """Yields one warning for each kind of suspicious ground truth, placed at its first cell."""
    for pattern, cause, remedy in (*_SUSPICIOUS_CELLS, *([_SUSPICIOUS_WITH_SEMICOLONS] if delimiter == ";" else [])):
        if found := [(place, text) for place, text in cells if re.fullmatch(pattern, text)]:
            (place, text), more = found[0], f", like {len(found) - 1} more" if found[1:] else ""
            yield Problem(place, f"the ground truth '{text[:80]}' {cause}{more}", remedy, "warning")

"""Cleans up a dataset's ground truths, and warns about cells that a spreadsheet may have changed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from mas_runtime.core.problems import Place, Problem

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


def accepted_forms(truth: str, delimiter: str) -> list[str]:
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


def ground_truth_warnings(cells: Sequence[tuple[Place, str]], delimiter: str) -> Iterator[Problem]:
    """Yields one warning for each kind of suspicious ground truth, placed at its first cell."""
    for pattern, cause, remedy in (*_SUSPICIOUS_CELLS, *([_SUSPICIOUS_WITH_SEMICOLONS] if delimiter == ";" else [])):
        if found := [(place, text) for place, text in cells if re.fullmatch(pattern, text)]:
            (place, text), more = found[0], f", like {len(found) - 1} more" if found[1:] else ""
            yield Problem(place, f"the ground truth '{text[:80]}' {cause}{more}", remedy, "warning")

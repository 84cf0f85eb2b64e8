"""A ground truth as a cell holds it, which may be not quite as somebody typed it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from mas_runtime.core.problems import Place, Problem

_WORKED_SOLUTION = re.compile(r".*\n#### *(\S.*)", re.S)
_KEPT_AS_TEXT = re.compile(r"""="([^"]*)"|'([-+=@\d][^']*)""")
_EITHER_WAY = re.compile(r"[-−]?[1-9]\d{0,2}[.,]\d{3}")
_CONTINENTAL = re.compile(r"[-−]?(\d+,\d+|[1-9]\d{0,2}([.\s]\d{3})+(,\d+)?)")
_SWISS = re.compile(r"[-−]?[1-9]\d{0,2}(['’]\d{3})+(\.\d+)?")
_AS_TEXT = "If a spreadsheet changed it, format the column as text and type it again."
_DOUBTS = (
    (r"#(N/A|[A-Z/0]+[!?])|Err:\d+|#{3,}", "is a spreadsheet's error", "Correct the cell."),
    (r'=(?!"[^"]*"$).+', "is a formula, and is compared as text", "Write its result."),
    (r"-?\d(?:[.,]\d+)?E[+-]\d+", "has an exponent, and is compared as text", _AS_TEXT),
    (r"\d\d?([./])\d\d?\1\d{4}|\d{4}/\d\d?/\d\d?|\d\d?-[A-Z][a-z]{2}(-\d+)?", "is right only as spelt here", _AS_TEXT),
)
# With semicolons, the file most likely comes from a spreadsheet whose decimal mark is a comma.
_WITH_SEMICOLONS = (
    _EITHER_WAY.pattern,
    "is read the English way, where a comma marks thousands and a point decimals",
    "If that is wrong, write it with no separator, or with a decimal point.",
)


def spellings(truth: str, delimiter: str) -> list[str]:
    """`delimiter` is empty for JSON, which no spreadsheet has touched."""
    if worked := _WORKED_SOLUTION.fullmatch(truth):
        return [worked[1]]
    if not delimiter:
        return [truth]
    if kept := _KEPT_AS_TEXT.fullmatch(truth):
        truth = kept[1] or kept[2] or ""
    if _CONTINENTAL.fullmatch(truth) and not _EITHER_WAY.fullmatch(truth):
        return [re.sub(r"[.\s]", "", truth).replace(",", "."), truth]
    return [re.sub("['’]", "", truth), truth] if _SWISS.fullmatch(truth) else [truth]


def doubts_about(cells: Sequence[tuple[Place, str]], delimiter: str) -> Iterator[Problem]:
    """A warning for each kind, at its first cell."""
    for pattern, cause, remedy in (*_DOUBTS, *([_WITH_SEMICOLONS] if delimiter == ";" else [])):
        if found := [(place, text) for place, text in cells if re.fullmatch(pattern, text)]:
            (place, text), more = found[0], f", like {len(found) - 1} more" if found[1:] else ""
            yield Problem(place, f"the ground truth '{text[:80]}' {cause}{more}", remedy, "warning")

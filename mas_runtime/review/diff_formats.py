"""Formats the result of `diff` as text, as Markdown for a pull-request comment, or as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from mas_runtime.core.display import escape_invisible
from mas_runtime.review.changes import Change, common_prefix_length
from mas_runtime.review.check_formats import REPORT_VERSION
from mas_runtime.review.diff import Difference

_MAX_LINES = 40
_MAX_NOT_COMPARED = 20
_IN_PART = " in what can be compared"
_LONGEST_LINE = 400
_BEFORE_THE_CHANGE = 80
# Some scripts and emoji need these.
_ALLOWED_UNPRINTABLE = "\t\u00a0\u200c\u200d"
# GitHub refuses a comment of more than 65,536 characters.
_LONGEST_COMMENT = 60_000


def as_text(differences: Sequence[Difference], revision: str) -> str:
    lines = []
    for difference in differences:
        part = _IN_PART * bool(difference.not_compared)
        lines.append(f"{_one_line(difference.name)}: {_count(difference.changes)} since {_one_line(revision)}{part}.")
        several = len({change.agent for change in difference.changes if change.agent}) > 1
        for change in difference.changes:
            who = f"{change.agent}: " if change.agent and (several or "/" in change.agent) else ""
            mark, why = ("WIDENS", f": {change.widens}") if change.widens else ("      ", "")
            where = f" ({change.source})" if change.source else ""
            lines.append(f"{mark}  {_one_line(f'{who}{change.subject} {change.verb}{where}{why}')}")
            lines += [f"          {line}" for line in _excerpt(change)]
        lines += [f"        not compared: {_one_line(each)}" for each in _first(difference.not_compared)]
    return "\n".join(lines)


def as_markdown(differences: Sequence[Difference], revision: str) -> str:
    """A pull-request comment. Text from the change is put in code spans and blocks, so it cannot link or mention."""
    every = [change for difference in differences for change in difference.changes]
    unseen = _first(list(dict.fromkeys(each for difference in differences for each in difference.not_compared)))
    parts = [f"## Agent changes since {_code_span(revision)}: {_count(every)}{_IN_PART * bool(unseen)}"]
    footer = ["### Not compared", *(f"- {_code_span(each)}" for each in unseen)] if unseen else []
    room = _LONGEST_COMMENT - sum(map(_size, footer))
    # Every widening is listed before any room goes to the rest, or to details.
    listed: dict[int, str] = {}
    headings = {id(change): each.name for each in differences for change in each.changes}
    headed = set()
    for change in sorted(every, key=lambda each: not each.widens):
        line, name = _headline(change), headings[id(change)]
        room -= _size(line) + (0 if name in headed else _size(f"### {_code_span(name)}"))
        if room < 0:
            break
        headed.add(name)
        listed[id(change)] = line
    for difference in differences:
        if shown := [change for change in difference.changes if id(change) in listed]:
            parts.append(f"### {_code_span(difference.name)}")
        for change in shown:
            block = _code_block(_excerpt(change))
            fits = _size(block) < room
            room -= _size(block) * fits
            parts.append(listed[id(change)] + block * fits)
    if unlisted := sum(id(change) not in listed for change in every):
        parts.append(f"{unlisted} more do not fit in a comment; `mas-ctl diff` shows them all.")
    return "\n\n".join(parts + footer)


def as_json(differences: Sequence[Difference], revision: str) -> str:
    stacks = [
        {
            "name": each.name,
            "changes": [change._asdict() for change in each.changes],
            "not_compared": list(each.not_compared),
        }
        for each in differences
    ]
    return json.dumps(
        {"v": REPORT_VERSION, "base": revision, "widens": widens(differences), "stacks": stacks}, indent=2
    )


def widens(differences: Sequence[Difference]) -> bool:
    return any(change.widens for difference in differences for change in difference.changes)


def _first(names: Sequence[str]) -> list[str]:
    more = len(names) - _MAX_NOT_COMPARED
    return [*names[:_MAX_NOT_COMPARED], *[f"{more} more, which --format json lists"] * (more > 0)]


def _count(changes: Sequence[Change]) -> str:
    if not changes:
        return "no change"
    widening = sum(bool(change.widens) for change in changes)
    return f"{len(changes)} change{'s' * (len(changes) > 1)}" + (f" ({widening} widening)" if widening else "")


def _excerpt(change: Change) -> list[str]:
    """The lines of a change to show. A long line is cut to start near where it differs from its counterpart."""
    shown, more = change.lines[:_MAX_LINES], len(change.lines) - _MAX_LINES
    lines = []
    for line in shown:
        start = 0
        if len(line) > _LONGEST_LINE and line[0] in "+-":
            others = (other[2:] for other in shown if other[:1] not in (line[0], " "))
            start = max([0, *(common_prefix_length(line[2:], other) - _BEFORE_THE_CHANGE for other in others)])
        rest = line[2 + start :]
        lines.append(_one_line(line[:2] + "…" * bool(start) + rest[:_LONGEST_LINE] + "…" * (len(rest) > _LONGEST_LINE)))
    return lines + [f"  ... and {more} more lines"] * (more > 0)


def _headline(change: Change) -> str:
    who = f"{_code_span(change.agent)}: " if change.agent else ""
    where = f" at {_code_span(change.source)}" if change.source else ""
    why = f"**Widens** ({_code_span(change.widens)}): " if change.widens else ""
    return f"- {why}{who}{_code_span(change.subject)} {change.verb}{where}"


def _one_line(text: str) -> str:
    """The text on one line, with invisible characters escaped: a model would read them, and a reviewer would not."""
    return escape_invisible(" ".join(text.splitlines()), keep=_ALLOWED_UNPRINTABLE)


def _size(part: str) -> int:
    return len(part.encode("utf-16-le")) // 2 + len("\n\n")


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code_span(text: str) -> str:
    text = _one_line(text)[:_LONGEST_LINE]
    padding = " " * ("`" in text)
    return f"{_fence(text, 1)}{padding}{text}{padding}{_fence(text, 1)}"


def _code_block(lines: list[str]) -> str:
    fence = _fence("\n".join(lines), 3)
    return "".join(f"\n  {line}" for line in (f"{fence}diff", *lines, fence)) if lines else ""

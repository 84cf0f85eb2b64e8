"""One difference between two revisions, and the means of noting them."""

from __future__ import annotations

import difflib
import itertools
import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from mas_runtime.review.side import Side
from mas_runtime.review.sources import Sources

_T = TypeVar("_T")
_MOST_COMPARISONS = 1_000_000


class Change(NamedTuple):
    agent: str
    """Empty for what concerns the whole stack."""
    subject: str
    verb: Literal["added", "removed", "changed"]
    widens: str
    """How it widens the agent's powers; empty if it does not."""
    source: str
    lines: list[str]
    """As in a unified diff."""


class Notes:
    """The changes to one agent."""

    def __init__(self, base: Side, head: Side, key: str | None, changes: list[Change]) -> None:
        self.base, self.head, self._key, self._changes = base, head, key, changes
        self.key = head.plan.entry + (key or "")

    def value(
        self, subject: str, old: object, new: object, origin: str = "", widens: str = "", source: str = ""
    ) -> None:
        """None stands for something that is not there. Notes nothing if the two are the same."""
        before, after = self.base.shown(old), self.head.shown(new)
        if before != after:
            self._add(subject, old, new, origin, widens, _lines(before, after), source)

    def address(self, subject: str, old: object, new: object, origin: str, widens: str, source: str = "") -> None:
        """For values that may name variables or hide credentials, and so differ while they look the same."""
        self.value(subject, old, new, origin, widens, source)
        if self.base.shown(old) == self.head.shown(new) and self.base.meant(old) != self.head.meant(new):
            self._add(subject, old, new, origin, widens, ["  a credential in it, or a variable in .env"], source)

    def withheld(self, subject: str, old: object, new: object, widens: str, source: str) -> None:
        """For values that may be secrets under any name."""
        if old != new:
            self._add(subject, old, new, "", widens, [], source)

    def files(self, subject: str, old: Sources, new: Sources, widens: str = "") -> None:
        for path, before, after in paired(old, new):
            if before != after:
                lines = _lines(before, after) or ["  only its line ends" if before and after else "  an empty file"]
                self._add(f"{subject} in {path}", before, after, "", widens, lines, path)

    def _add(self, subject: str, old: object, new: object, origin: str, widens: str, lines: list[str], at: str) -> None:
        side = self.base if new is None else self.head
        source = at or (side.where(side.plan.entry + (self._key or ""), *origin.split("/")) if origin else "")
        if not at and (new is None or origin.startswith(("tool/", "policy/"))):
            # Where an overlay had the last word on an entry, its line says more than the entry's own.
            entry = origin.replace("tool/", "tools/", 1)
            ways = ("removed", "changed") if new is None else ("changed",)
            source = next(filter(None, (self.head.where(f"{self.key}/{way}/{entry}") for way in ways)), source)
        verb: Any = "added" if old is None else "removed" if new is None else "changed"
        agent = "" if self._key is None else self.key
        subject, lines = self.base.secrets.redact(self.head.secrets.redact((subject, lines)))
        self._changes.append(Change(agent, subject, verb, widens, source, lines))


def paired(old: Mapping[str, _T], new: Mapping[str, _T]) -> Iterator[tuple[str, _T | None, _T | None]]:
    return ((key, old.get(key), new.get(key)) for key in {**old, **new})


def _lines(old: Any, new: Any) -> list[str]:
    if isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
        fields = [(key, a, b) for key, a, b in paired(old or {}, new or {}) if a != b]
        sides = [(sign, key, value) for key, a, b in fields for sign, value in (("-", a), ("+", b))]
        return [f"{sign} {key}: {_json(value)}" for sign, key, value in sides if value not in (None, "", [], {})]
    before, after = (
        each.splitlines() if isinstance(each, str) else [_json(each)] * (each is not None) for each in (old, new)
    )
    before, after = _without_common_ends(before, after)
    if len(before) * len(after) > _MOST_COMPARISONS:  # difflib would take minutes.
        return [*(f"- {line}" for line in before), *(f"+ {line}" for line in after)]
    lines = list(difflib.unified_diff(before, after, lineterm="", n=1))[3:]
    return ["  ..." if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines]


def same_start(one: Sequence[str], other: Sequence[str]) -> int:
    """For how many lines, or characters, the two agree."""
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def _without_common_ends(before: list[str], after: list[str]) -> tuple[list[str], list[str]]:
    """One line of each end stays, as context."""
    for _ in ("start", "end"):
        same = same_start(before, after)
        before, after = before[max(same - 1, 0) :][::-1], after[max(same - 1, 0) :][::-1]
    return before, after


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

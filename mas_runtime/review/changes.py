"""Records the differences between two revisions, without showing secrets or the text of untracked files."""

from __future__ import annotations

import dataclasses
import difflib
import itertools
import json
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from mas_runtime.review.classification import widening_rule_for
from mas_runtime.review.snapshot import StackSnapshot
from mas_runtime.review.source_files import Sources, same_program
from mas_runtime.review.widening import Edit

_T = TypeVar("_T")
_MAX_COMPARISONS = 1_000_000
_NOT_QUOTED = "  not shown: it comes from a file that git does not track"
Verb = Literal["added", "removed", "changed"]


class Change(NamedTuple):
    """One difference between two revisions of a stack."""

    agent: str
    """The agent's key. Empty for a change to the whole stack."""
    subject: str
    verb: Verb
    widens: str
    """Why the change lets the agent do more. Empty if it does not."""
    source: str
    """The file and line that made the change."""
    lines: list[str]
    """The old and new values, as the lines of a unified diff."""


class ChangeRecorder:
    """Appends the changes of one agent to a list, or those of the whole stack if `key` is None."""

    def __init__(self, base: StackSnapshot, head: StackSnapshot, key: str | None, changes: list[Change]) -> None:
        self.base, self.head, self._key, self._changes = base, head, key, changes
        self.key = head.plan.entry + (key or "")

    def settings(self, subject: str, old: Any, new: Any, origin: str = "", source: str = "", kind: str = "") -> None:
        """Compares two dataclasses of a Plan, or two maps of params of a `kind`, by the rules in classification.py.

        Fields that widen for the same reason make one change. With no `subject`, each field is a change of its own.
        """
        before, after = (each if kind else _fields(each) for each in (old, new))
        by_reason: dict[str, list[str]] = {}
        for name, was, now in paired(before, after):
            rule = widening_rule_for(f"{kind or type(new).__name__}.{name}")
            if rule is None:
                continue
            if dataclasses.is_dataclass(was) and type(was) is type(now):
                self.settings(f"{name} of {subject}" if subject else name, was, now, origin or name, source)
            elif self._differs(was, now):
                widens = rule(Edit(was, now, old, new))
                if subject:
                    by_reason.setdefault(widens, []).append(name)
                else:
                    self.resolved_value(name, was or None, now or None, name, widens, source)
        for widens, names in by_reason.items():
            sides = [{name: each.get(name) for name in names} for each in (before, after)]
            self.resolved_value(subject, sides[0], sides[1], origin and f"{origin}/{names[0]}", widens, source)

    def value(self, subject: str, old: object, new: object, origin: str, widens: str, source: str = "") -> None:
        """Records a change if the two values differ. None means that the value is absent."""
        before, after = self.base.redacted(old), self.head.redacted(new)
        if before != after:
            private = self.base.is_from_untracked_file(old) or self.head.is_from_untracked_file(new)
            self._add(subject, old, new, origin, widens, [_NOT_QUOTED] if private else _lines(before, after), source)

    def resolved_value(
        self, subject: str, old: object, new: object, origin: str, widens: str, source: str = ""
    ) -> None:
        """Like `value`, but also records a change if the two differ only in a credential or a variable's value."""
        self.value(subject, old, new, origin, widens, source)
        if self.base.redacted(old) == self.head.redacted(new) and self._differs(old, new):
            self._add(subject, old, new, origin, widens, ["  a credential in it, or a variable in .env"], source)

    def _differs(self, old: object, new: object) -> bool:
        return bool(
            self.base.redacted(old) != self.head.redacted(new) or self.base.resolved(old) != self.head.resolved(new)
        )

    def secret_value(self, subject: str, old: object, new: object, widens: str, source: str) -> None:
        """Like `value`, but never shows either value."""
        if old != new:
            self._add(subject, old, new, "", widens, [], source)

    def files(self, subject: str, old: Sources, new: Sources, widens: str) -> None:
        """Records each file that differs. A change to only the comments or layout of Python does not widen."""
        for path, before, after in paired(old, new):
            if before != after:
                lines = _lines(before, after) or ["  only its line ends" if before and after else "  an empty file"]
                if not (self.base.may_quote(path) and self.head.may_quote(path)):
                    lines = [_NOT_QUOTED]
                elif re.search(r"\.env(\.[^/]*)?$", path):
                    lines = []  # The values of variables are never shown.
                reason = "" if same_program(path, before, after) else widens
                self._add(f"{subject} in {path}", before, after, "", reason, lines, path)

    def _add(self, subject: str, old: object, new: object, origin: str, widens: str, lines: list[str], at: str) -> None:
        snapshot = self.base if new is None else self.head
        source = at or (snapshot.where(snapshot.plan.entry + (self._key or ""), *origin.split("/")) if origin else "")
        if not at and (new is None or origin.startswith(("tool/", "policy/"))):
            # If an overlay changed or removed the entry, point at that line instead of the entry's own.
            entry = origin.replace("tool/", "tools/", 1)
            ways = ("removed", "changed") if new is None else ("changed",)
            source = next(filter(None, (self.head.where(f"{self.key}/{way}/{entry}") for way in ways)), source)
        if lines and not snapshot.may_quote(source):
            lines = [_NOT_QUOTED]
        verb: Verb = "added" if old is None else "removed" if new is None else "changed"
        agent = "" if self._key is None else self.key
        subject, lines = self.base.secrets.redact(self.head.secrets.redact((subject, lines)))
        self._changes.append(Change(agent, subject, verb, widens, source, lines))


def paired(old: Mapping[str, _T], new: Mapping[str, _T]) -> Iterator[tuple[str, _T | None, _T | None]]:
    """Yields each key of either map with its old and new value, or None where it is absent."""
    return ((key, old.get(key), new.get(key)) for key in {**old, **new})


def _fields(part: Any) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}


def _lines(old: Any, new: Any) -> list[str]:
    if isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
        fields = [(key, a, b) for key, a, b in paired(old or {}, new or {}) if a != b]
        sides = [(sign, key, value) for key, a, b in fields for sign, value in (("-", a), ("+", b))]
        return [f"{sign} {key}: {_json(value)}" for sign, key, value in sides if value not in (None, "", [], {})]
    before, after = (
        each.splitlines() if isinstance(each, str) else [_json(each)] * (each is not None) for each in (old, new)
    )
    before, after = _without_common_ends(before, after)
    if len(before) * len(after) > _MAX_COMPARISONS:  # difflib would take minutes.
        return [*(f"- {line}" for line in before), *(f"+ {line}" for line in after)]
    lines = list(difflib.unified_diff(before, after, lineterm="", n=1))[3:]
    return ["  ..." if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines]


def common_prefix_length(one: Sequence[str], other: Sequence[str]) -> int:
    """The number of leading lines, or characters, that the two share."""
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def _without_common_ends(before: list[str], after: list[str]) -> tuple[list[str], list[str]]:
    """Drops the lines that both start and end with, keeping one at each end as context."""
    for _ in ("start", "end"):
        same = common_prefix_length(before, after)
        before, after = before[max(same - 1, 0) :][::-1], after[max(same - 1, 0) :][::-1]
    return before, after


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

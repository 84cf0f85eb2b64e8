"""Finds the cases of a stack's tests that a change has removed or weakened."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mas_runtime.compiler.cases import Case, read_test, request_for
from mas_runtime.compiler.findings import Findings
from mas_runtime.compiler.nodes import Node
from mas_runtime.compiler.stacks import Stack
from mas_runtime.compiler.validate_files import tests_listed
from mas_runtime.core.errors import ManifestError
from mas_runtime.evals.assertions import includes, tool_of
from mas_runtime.review.changes import Change, Verb
from mas_runtime.review.snapshot import StackSnapshot

_TESTS_LESS = "check tests less"


class _ListedCase(NamedTuple):
    case: Case
    file: str
    subject: str
    """The stack itself, or the other manifest or stack that the test names."""


def compare_cases(old: Stack, base: StackSnapshot, new: Stack, head: StackSnapshot) -> Iterator[Change]:
    """A case may be renamed, moved or made stricter. It counts as kept if any case of today demands as much."""
    today = _cases(new, head)
    by_say: dict[tuple[str, ...], list[_ListedCase]] = {}
    for each in today:
        by_say.setdefault(tuple(each.case.say), []).append(each)
    by_name = {(each.file, each.case.name): each for each in today}
    for was in _cases(old, base):
        same_say = by_say.get(tuple(was.case.say), [])
        if any(not any(_losses(was, each)) for each in same_say):
            continue
        moved = (each for each in same_say if each.case.name == was.case.name)
        now = by_name.get((was.file, was.case.name)) or next(moved, None)
        source = head.place(now.case.place) if now else base.place(was.case.place)
        lines = [line for loss in _losses(was, now) for line in _as_lines(*loss)] if now else []
        quoted = base.may_quote(was.file) and head.may_quote(source)
        subject, lines = base.secrets.redact(head.secrets.redact((f"the case '{was.case.name}'", lines * quoted)))
        verb: Verb = "changed" if now else "removed"
        yield Change("", subject if quoted else "a case", verb, _TESTS_LESS, source, lines)


def _cases(stack: Stack, snapshot: StackSnapshot) -> list[_ListedCase]:
    """A test that is invalid has no cases, so breaking one counts as losing them."""
    files, found = snapshot.files, []
    paths = (path for pattern in stack.entry["tests"] for path in tests_listed(pattern, files, Findings()))
    for test in filter(None, (read_test(path, files, Findings()) for path in dict.fromkeys(paths))):
        try:
            request = request_for(test, files, stack.request)
        except ManifestError:
            continue
        subject = "this stack" if request is stack.request else request.stack or snapshot.label(Path(request.manifest))
        found += [_ListedCase(case, snapshot.label(test.path), subject) for case in test.cases]
    return found


def _losses(was: _ListedCase, now: _ListedCase) -> Iterator[tuple[str, object, object]]:
    """Each key, with its old and new value, in which `now` no longer shows what `was` did."""
    if was.subject != now.subject:
        yield "tests", was.subject, now.subject
    # Another input makes another test: an assertion may hold only because nothing provokes the agent any more.
    before, after = was.case.inputs, now.case.inputs
    for key in before:
        if not includes(after[key], before[key]):
            yield key, before[key], after[key]
    old, new = was.case.expect, now.case.expect
    if old.get("status", "ok") != new.get("status", "ok"):
        yield "status", old.get("status", "ok"), new.get("status", "ok")
    for key, _ in old.items():
        if key != "status" and not key.startswith("x-") and not _is_as_strict(key, new[key], old[key]):
            yield key, old[key].plain(), new[key].plain()


def _is_as_strict(key: str, new: Node, old: Node) -> bool:
    if key == "calls":
        remaining = iter(new)
        return all(any(_implies_call(each, wanted) for each in remaining) for wanted in old)
    if key == "output":
        return includes(new.plain(), old.plain())
    if key == "max_llm_calls":
        return bool(new and new.value <= old.value)
    new_texts, old_texts = ({each.text.strip() for each in node} for node in (new, old))
    if key == "ground_truth":  # Any one of these is enough, so more of them is weaker.
        return bool(new_texts) and new_texts <= old_texts
    return new_texts >= old_texts


def _implies_call(new: Node, old: Node) -> bool:
    return tool_of(new) == tool_of(old) and includes(new.get("args", {}), old.get("args", {}))


def _as_lines(key: str, old: object, new: object) -> list[str]:
    sides = (("-", old), ("+", new))
    return [f"{sign} {key}: {json.dumps(value, ensure_ascii=False)}" for sign, value in sides if value is not None]

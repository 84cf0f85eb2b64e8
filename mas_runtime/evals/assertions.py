"""The assertions that a test's `expect` and a dataset's `expectations` share."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from mas_runtime.compiler.nodes import Node
from mas_runtime.core.problems import Problem
from mas_runtime.core.tools import any_name_matches
from mas_runtime.documents.extraction import strip_code_fence
from mas_runtime.evals.metrics import holds_text, is_right
from mas_runtime.evals.observed import Observed, ObservedCall, shown

NEED_THE_CALLS = ("calls", "not_called", "max_llm_calls", "rubric")
ASSERTIONS = ("status", "contains", "not_contains", "regex", "ground_truth", "output", *NEED_THE_CALLS)
_MATCH_S = 0.5


def failures(expect: Node, seen: Observed, match: str = "word") -> list[Problem]:
    """A problem for each assertion that does not hold, at its line. `match` is the rule for `ground_truth`."""
    found = []
    if (status := expect.get("status", "ok")) != seen.status:
        found.append((expect["status"], f"expected the status {status}, but it is {seen.status}"))
    found += _of_calls(expect, seen.calls)
    if expect["max_llm_calls"] and seen.llm_calls > (limit := expect["max_llm_calls"].value):
        found.append((expect["max_llm_calls"], f"expected max_llm_calls {limit}, but there were {seen.llm_calls}"))
    # With no answer where one was expected, every assertion on it would only repeat that.
    if seen.status == "ok" or seen.status == status:
        found += _of_answer(expect, seen, match)
    return [Problem(node.place, cause) for node, cause in found]


def rubrics_in(expect: Node) -> list[str]:
    return [each.text.strip() for each in expect["rubric"]]


def includes(actual: Any, wanted: Any) -> bool:
    """Whether `actual` equals `wanted`, except that its maps, at any depth, may have more keys."""
    if isinstance(wanted, dict) and isinstance(actual, dict):
        return all(key in actual and includes(actual[key], each) for key, each in wanted.items())
    if isinstance(wanted, list) and isinstance(actual, list):
        return len(actual) == len(wanted) and all(map(includes, actual, wanted))
    return bool(actual == wanted) and isinstance(actual, bool) == isinstance(wanted, bool)


def tool_of(call: Node) -> str:
    """The tool that an entry of `calls` names."""
    return call.text or call["tool"].text


def _of_calls(expect: Node, calls: Sequence[ObservedCall]) -> Iterator[tuple[Node, str]]:
    # One iterator for all entries, so that each is looked for after the call that matched the one before.
    remaining, after = (call for call in calls if call["state"] != "refused"), ""
    for wanted in expect["calls"]:
        tool, args = tool_of(wanted), wanted.get("args", {})
        if not any(any_name_matches(call["names"], [tool]) and includes(call["args"], args) for call in remaining):
            yield wanted, f"expected a call of {tool}{f' with {shown(args)}' if args else ''}{after}"
            break
        after = f", after the one of {tool}"
    for name in expect["not_called"]:
        made = (call for call in calls if call["state"] == "made" and any_name_matches(call["names"], [name.text]))
        if call := next(made, None):
            yield name, f"expected no call of {name.text}, but {call['agent']} called {call['tool']}"


def _of_answer(expect: Node, seen: Observed, match: str) -> Iterator[tuple[Node, str]]:
    answer = seen.answer
    for key, wanted, verb in (("contains", True, "to contain"), ("not_contains", False, "not to contain")):
        for text in (each for each in expect[key] if holds_text(answer, each.text) != wanted):
            yield text, f"expected the answer {verb} {shown(text.text)}"
    for pattern in expect["regex"]:
        if fault := _regex_fault(pattern.text, answer):
            yield pattern, fault
    truths = [truth for each in expect["ground_truth"] if (truth := each.text.strip())]
    if truths and not is_right(answer, truths, match, seen.citations):
        yield expect["ground_truth"], f"expected the answer {' or '.join(map(shown, truths))}"
    if expect["output"] and not includes(_as_value(answer), expect["output"].plain()):
        yield expect["output"], f"expected the output to include {shown(expect['output'].plain())}"
    for node, rubric in zip(expect["rubric"], rubrics_in(expect), strict=True):
        verdict = seen.verdicts.get(rubric, {})
        if not verdict.get("passed"):
            why = verdict.get("problem") or f"the judge disagrees: {shown(verdict.get('reason', ''))}"
            yield node, f"expected that {shown(rubric)}, but {why if verdict else 'it was not judged'}"


def _regex_fault(pattern: str, answer: str) -> str:
    import regex  # It has the time limit that `re` lacks.

    try:
        return "" if regex.search(pattern, answer, timeout=_MATCH_S) else f"expected the answer to match '{pattern}'"
    except TimeoutError:
        return f"matching '{pattern}' took more than {_MATCH_S} seconds"


def _as_value(answer: str) -> object:
    try:
        return json.loads(strip_code_fence(answer))
    except (ValueError, RecursionError):
        return answer.strip()

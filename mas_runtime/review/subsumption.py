"""Decides whether one glob, policy or JSON Schema covers another. When in doubt, the answer is no."""

from __future__ import annotations

import re
from typing import Any

from mas_runtime.core.tools import EFFECT_PREFIX, any_name_matches
from mas_runtime.spec.conditions import Condition, parse_condition
from mas_runtime.spec.rules import Policy, strictness
from mas_runtime.spec.tool_sources import is_glob

_WORDING = ("description", "title", "examples", "$comment")
_ONLY_RESTRICT = ("type", "enum", "const", "pattern", "format", "required", "uniqueItems", "multipleOf")


def covers(wide: str, narrow: str) -> bool:
    """Whether every name that the glob `narrow` matches is matched by `wide` too."""
    if narrow.lower().startswith(EFFECT_PREFIX) or wide.lower().startswith(EFFECT_PREFIX):
        return wide.lower() in ("*", narrow.lower())
    if not is_glob(narrow):
        return any_name_matches([narrow], [wide])
    # Only a star can stand for another glob's wildcard.
    only_stars = not is_glob(wide.replace("*", ""))
    return wide == narrow or (only_stars and any_name_matches([re.sub(r"\[.*\]|[*?]", "\0", narrow)], [wide]))


def catches_as_much(new: Policy, old: Policy) -> bool:
    """Whether `new` fires whenever `old` does, and at least as strictly. Their tools are not compared."""
    return (
        new.hook == old.hook
        and strictness(new.action) >= strictness(old.action)
        and (new.hook != "tool_failure_streak" or new.threshold <= old.threshold)
        and (new.condition in (old.condition, "") or _implies(old.condition, new.condition))
    )


def _implies(old_text: str, new_text: str) -> bool:
    """Whether the new condition holds whenever the old one does."""
    try:
        old, new = parse_condition(old_text), parse_condition(new_text)
    except ValueError:
        return False
    # A condition that cannot be evaluated matches, so both must compare the same types of value.
    if old.path != new.path or _kinds(old) != _kinds(new):
        return False
    if old.operator[0] in "<>" and old.operator[0] == new.operator[0]:
        further = new.literal < old.literal if old.operator[0] == ">" else new.literal > old.literal
        return bool(further or (new.literal == old.literal and len(new.operator) >= len(old.operator)))
    if old.operator == new.operator and isinstance(old.literal, list) and isinstance(new.literal, list):
        fewer, more = (old, new) if old.operator == "in" else (new, old)
        return old.operator.endswith("in") and all(each in more.literal for each in fewer.literal)
    return old == new


def _kinds(condition: Condition) -> set[type]:
    values = condition.literal if isinstance(condition.literal, list) else [condition.literal]
    return {float if type(each) is int else type(each) for each in values}


def accepts_no_more(new: Any, old: Any) -> bool:
    """Whether every value that fits the JSON Schema `new` fits `old` too."""
    if not isinstance(new, dict) or not isinstance(old, dict):
        return bool(new == old or new is False or old is True)
    return not old or all(_keyword_holds(key, new, old) for key in {*old, *new}.difference(_WORDING))


def _keyword_holds(key: str, new: dict[str, Any], old: dict[str, Any]) -> bool:
    was, now = old.get(key), new.get(key)
    if key == "properties":
        # A property that is not listed falls under `additionalProperties`.
        return all(
            accepts_no_more(
                *(each.get(key, {}).get(name, each.get("additionalProperties", True)) for each in (new, old))
            )
            for name in {*(was or ()), *(now or ())}
        )
    if key in ("items", "additionalProperties"):
        return accepts_no_more(new.get(key, True), old.get(key, True))
    if key == "required":
        return set(was or ()) <= set(now or ())
    if was is None or now is None:
        return was == now or (was is None and (key in _ONLY_RESTRICT or key.startswith(("min", "max"))))
    if key == "enum":
        return all(each in was for each in now)
    if key.startswith(("min", "max")) and isinstance(was, int | float) and isinstance(now, int | float):
        return now >= was if key.startswith("min") else now <= was
    return bool(was == now)

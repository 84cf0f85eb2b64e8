"""Limits how deep a model's JSON may nest. Python can parse far deeper values than it can redact or store."""

from __future__ import annotations

MAX_JSON_DEPTH = 100


def nests_too_deep(value: object, limit: int = MAX_JSON_DEPTH) -> bool:
    level = [value]
    for _ in range(limit + 1):
        holders = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        if not holders:
            return False
        level = [inner for holder in holders for inner in holder]
    return True

"""Recognises a repeat of a write that is in doubt: one that started, and whose outcome nobody knows.

A session remembers each such call as a fingerprint, `CAUSE:TOOL:VALUES`. The values are hashed and their names left
out, so that the call is still recognised after a parameter was renamed, or when an optional one is added or left out.
"""

from __future__ import annotations

from collections.abc import Iterable

from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.tools import normalize_name
from mas_runtime.spec.normalize import canonical, leaves

TIMED_OUT = "timeout"


def question_id(effect_id: str, attempts: int) -> str:
    """Of the question about a call that was interrupted after it had started `attempts` times as a write."""
    return f"{effect_id}!doubt{attempts}"


def fingerprint(start: Event, *, timed_out: bool = False) -> str:
    """Of the call that began with this `tool_call_start`. Its cause is a time-out, or else the effect that it had."""
    cause = TIMED_OUT if timed_out else start["effect"]
    return f"{cause}:{normalize_name(start['tool'])}:{','.join(sorted(_values(start['args'])))}"


def repeated(fingerprints: Iterable[str], tool: str, arguments: Json, *, writes: bool) -> list[str]:
    """The fingerprints that this call would repeat. It counts if the tool was a write then, or is one now."""
    found = []
    for each in sorted(fingerprints):
        cause, _, rest = each.partition(":")
        name, _, hashes = rest.rpartition(":")
        if name == normalize_name(tool) and (writes or cause in (TIMED_OUT, "write")):
            then, now = set(filter(None, hashes.split(","))), _values(arguments)
            found += [each] if then <= now or now <= then else []
        elif not rest and each == digest([tool, arguments]):  # As version 1 of recordings holds a timed-out write.
            found.append(each)
    return found


def timed_out(fingerprint: str) -> bool:
    return fingerprint.startswith(TIMED_OUT + ":") or ":" not in fingerprint


def _values(arguments: Json) -> set[str]:
    return {digest(canonical(value))[:16] for value in leaves(arguments) if value is not None}

"""Recognises a repeat of a write that is in doubt: one that started, and whose outcome nobody knows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from mas_runtime.core.events import ToolCallStart
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.tools import normalize_name
from mas_runtime.spec.normalize import canonical, leaves

_TIMED_OUT = "timeout"
FORKED = "fork"


class Fingerprint(NamedTuple):
    """What a session remembers of a call in doubt. It is stored as text: the fields, joined by colons."""

    call: str
    """A digest of the tool's name and the arguments. Recordings of format 1 hold nothing else."""
    cause: str = _TIMED_OUT
    """`timeout`; `fork`, if a fork's original made the call; or the effect that the interrupted call had."""
    tool: str = ""
    values: str = ""
    """Digests of the argument values. Their names are left out, so that renaming a parameter hides nothing."""
    query: str = ""
    """A digest of the user's query, if its turn was killed. Asked again, a model may word the same call anew."""

    @classmethod
    def of(cls, start: ToolCallStart, *, timed_out: bool = False, query: str | None = None) -> Fingerprint:
        return cls(
            digest([start["tool"], start["args"]]),
            _TIMED_OUT if timed_out else start["effect"],
            normalize_name(start["tool"]),
            ",".join(sorted(_value_digests(start["args"]))),
            "" if query is None else _short_digest(query),
        )

    @property
    def timed_out(self) -> bool:
        return self.cause == _TIMED_OUT

    def __str__(self) -> str:
        return ":".join(self)


def question_id(effect_id: str, attempts: int) -> str:
    """The id of the question about a call that was interrupted after it had started `attempts` times as a write."""
    return f"{effect_id}!doubt{attempts}"


def repeated_by(stored: Iterable[str], tool: str, arguments: Json, query: str, *, writes: bool) -> list[Fingerprint]:
    """The calls in doubt that this call may repeat. A tool counts if it was a write then, or is one now."""
    found = []
    for earlier in (Fingerprint(*text.split(":")) for text in sorted(stored)):
        if earlier.tool == normalize_name(tool) and (writes or earlier.cause in (_TIMED_OUT, FORKED, "write")):
            # One set within the other, so that adding or leaving out an optional argument hides nothing.
            then, now = set(filter(None, earlier.values.split(","))), _value_digests(arguments)
            if then <= now or now <= then or earlier.query == _short_digest(query):
                found.append(earlier)
        elif not earlier.tool and earlier.call == digest([tool, arguments]):
            found.append(earlier)
    return found


def settled_by(stored: Iterable[str], start: ToolCallStart) -> list[str]:
    """The doubts that end when this call succeeds. Only the very same call settles one, and a person approved that."""
    call = digest([start["tool"], start["args"]])
    return [text for text in stored if text.partition(":")[0] == call]


def _value_digests(arguments: Json) -> set[str]:
    return {_short_digest(value) for value in leaves(arguments) if value is not None}


def _short_digest(value: object) -> str:
    return digest(canonical(value))[:16]

"""Encodes values for Temporal: as JSON that keeps its key order, with placeholders for secrets."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from mas_runtime.core import errors
from mas_runtime.core.event_json import as_line, as_text
from mas_runtime.core.messages import Json
from mas_runtime.core.secrets import Secrets
from mas_runtime.core.version import __version__

HISTORY_FORMAT = 1
RELEASE = f"{__version__}/3"
"""Only the release that began a run can replay it. Raise the number if the kernel changes within a version."""
MAX_PAYLOAD = 1_800_000
"""Bytes. A server refuses 2 MiB, and a workflow that tries to send as much is retried for ever."""
MAX_HISTORY = 45_000_000
"""Bytes. A server terminates a workflow at 50 MiB."""

TURN, PROBE, ROUTE = "mas-turn", "mas-roll-call", "mas-route"
SEND_EVENTS = "tell"
"""The activity that only carries events."""


@dataclass(frozen=True, slots=True)
class Codec:
    """Encodes and decodes one session's payloads. `seal` marks the placeholders that stand for secrets."""

    secrets: Secrets
    seal: str

    def pack(self, value: Any) -> bytes:
        text = as_text(value)
        if self.secrets.occur_in_json(text):
            text = as_text(self.secrets.redact(json.loads(text), self.seal))
        return as_line(text)[:-1]

    def unpack(self, data: bytes) -> Any:
        value = json.loads(data)
        return self.secrets.restore(value, self.seal) if f"[secret:{self.seal}:".encode() in data else value

    def raw(self, value: Any) -> RawValue:
        return as_raw(self.pack(value))


def as_raw(data: bytes) -> RawValue:
    """Bypasses the SDK's JSON converter, which sorts keys and so would reorder what a model reads."""
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def single_payload(payloads: Iterable[Payload]) -> bytes:
    return next(iter(payloads)).data


def too_large(what: str, size: int, limit: int, remedy: str) -> errors.RunError:
    return errors.RunError(
        f"{what} takes {size / 1e6:.1f} MB, and the limit on Temporal is {limit / 1e6:g} MB. {remedy}"
    )


def error_as_json(error: errors.MasError) -> Json:
    known = (kind.__name__ for kind in type(error).__mro__ if vars(errors).get(kind.__name__) is kind)
    return {"type": next(name for name in known if name != "ManifestError"), "message": str(error)}


def error_from_json(data: Json) -> errors.MasError:
    kind = vars(errors).get(data["type"])
    known = isinstance(kind, type) and issubclass(kind, errors.MasError)
    error: errors.MasError = (kind if known and kind else errors.RunError)(data["message"])
    return error

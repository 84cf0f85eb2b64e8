"""Finds the step at which two sessions part."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from mas_runtime.core.effects import path_order
from mas_runtime.core.events import Event
from mas_runtime.core.models import ModelRequest
from mas_runtime.sessions.requests import message_text, request_text, requests_in, sorted_json
from mas_runtime.sessions.stored import StoredSession


class Step(NamedTuple):
    """One thing that a run asked or was told, without times, costs and the provider's call ids."""

    id: str
    what: str
    content: str | ModelRequest

    @property
    def lines(self) -> list[str]:
        return (self.content if isinstance(self.content, str) else request_text(self.content)).splitlines()


class Parting(NamedTuple):
    """The first steps that differ. One is None if its session has ended there."""

    alike: int
    first: Step | None
    second: Step | None

    def diff(self) -> list[str]:
        before, after = (step.lines if step else [] for step in (self.first, self.second))
        return list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:]


def partings(first: StoredSession, second: StoredSession) -> list[Parting]:
    """Where the sessions first differ. If that is only in a request, also where they first act differently."""
    found: list[Parting] = []
    for alike, (ours, theirs) in enumerate(zip_longest(_steps(first), _steps(second))):
        are_requests = ours and theirs and ours.what == theirs.what == "request"
        if (found and are_requests) or (ours and theirs and ours[:2] == theirs[:2] and ours.lines == theirs.lines):
            continue
        found.append(Parting(alike, ours, theirs))
        if not are_requests:
            break
    return found


def _steps(stored: StoredSession) -> list[Step]:
    """In the order of their ids, which does not depend on how parallel calls were timed. A repeat replaces a step."""
    requests = requests_in(stored)
    steps = {step[:2]: step for event in stored.redacted() for step in _steps_of(event, requests)}
    return sorted(steps.values(), key=_position)


def _position(step: Step) -> list[tuple[int, int, str]]:
    """A query or a call comes before the steps inside it, and its answer or result after them."""
    order = path_order(step.id.removeprefix("turn"))
    return order[:-1] if step.what in ("query", "call", "request") else order


def _steps_of(event: Event, requests: dict[str, ModelRequest]) -> Iterator[Step]:
    match event["event"]:
        case "turn_start":
            yield Step(f"turn{event['turn']}", "query", event["query"])
        case "llm_call_start" if event["id"] in requests:
            yield Step(event["id"], "request", requests[event["id"]] | {"model": event["model"]})
        case "llm_call_end":
            yield Step(event["id"], "reply", event.get("error") or message_text(event["message"]))
        case "governance_decision" if event["decision"] != "wait":
            yield Step(event["id"], "decision", f"{event['rule']}: {event['decision']}")
        case "tool_call_start":
            yield Step(event["id"], "call", f"{event['tool']} {sorted_json(event['args'])}")
        case "tool_call_end":
            yield Step(event["id"], "result", f"{event['tool']} ({event['status']}):\n{event['result']}")
        case "turn_end":
            yield Step(f"turn{event['turn']}", "answer", event["answer"] or f"({event['status']})")

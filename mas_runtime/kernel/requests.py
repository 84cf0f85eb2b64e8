"""Stores each model request as its difference from an earlier one, so that any can be shown afterwards.

A stored request has `messages`, and whichever of `model`, `tools`, `params` and `tool_calling` differ from those of
the request whose effect id is `after`. Among its messages, `[START, END]` stands for a slice of that request's. A
long text that an event already holds, such as a tool's result, is written as `{"$text": LABEL}`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.core.models import ModelRequest

_SETTINGS = ("model", "tools", "params", "tool_calling")
_TEXT_FIELDS = {
    "turn_start": ("query", "attachments", "history"),
    "llm_call_end": ("message",),
    "tool_call_end": ("result", "images"),
}
_SHORTEST_SHARED_TEXT = 100
_CONTAINERS = (dict, list)


class SentRequest(NamedTuple):
    id: str
    request: ModelRequest


@dataclass(slots=True)
class RequestLog:
    """What is needed to store the next request, rebuilt from a session's events."""

    _latest: dict[tuple[str, str], SentRequest] = field(default_factory=dict)
    """By agent and phase: those are the requests that resemble each other."""
    _labels: dict[str, str] = field(default_factory=dict)
    _texts: dict[str, str] = field(default_factory=dict)

    def observe(self, event: Event) -> SentRequest | None:
        """Returns the request that the event holds, unless it refers to events that this log has not seen."""
        fields = cast(Json, event)
        if names := _TEXT_FIELDS.get(event["event"]):
            # Texts are labelled by position, which redacting a secret does not change.
            owner = f"{event['event']} {fields.get('id') or fields['turn']}"
            for number, text in enumerate(_strings([fields.get(name) for name in names])):
                self._texts[label := f"{owner} {number}"] = text
                if len(text) >= _SHORTEST_SHARED_TEXT:
                    self._labels[text] = label
        if "request" not in fields:
            return None
        key = event["agent"], fields["request"]["phase"]
        try:
            self._latest[key] = SentRequest(event["id"], self._expanded(fields["request"], self._latest.get(key)))
        except LookupError:
            self._latest.pop(key, None)
        return self._latest.get(key)

    def labels_in(self, value: object) -> list[str]:
        """The label of each text in a JSON value, or "" if it has none. With these, `learn` starts another log."""
        return [self._label_of(text) for text in _strings(value)]

    def learn(self, value: object, labels: list[str]) -> None:
        for text, label in zip(_strings(value), labels, strict=False):
            if label:
                self._labels[text], self._texts[label] = label, text

    def compact(self, agent: str, phase: str, request: Mapping[str, Any]) -> Json:
        """The form in which an event stores this request."""
        earlier = self._latest.get((agent, phase))
        before = cast(Json, earlier.request) if earlier else {"messages": []}
        stored = {name: request[name] for name in _SETTINGS if request[name] != before.get(name)}
        stored |= {"phase": phase, "messages": self._as_slices(request["messages"], before["messages"])}
        return stored | {"after": earlier.id} if earlier else stored

    def _as_slices(self, messages: list[Json], before: list[Json]) -> list[Any]:
        if before and messages[: len(before)] == before:  # As in nearly every step of a loop.
            return [[0, len(before)], *(_mapped(each, self._shared) for each in messages[len(before) :])]
        parts: list[Any] = []
        position = 0
        for message in messages:
            try:
                found = before.index(message, position)
            except ValueError:
                parts.append(_mapped(message, self._shared))
                continue
            position = found + 1
            if parts and isinstance(parts[-1], list) and parts[-1][1] == found:
                parts[-1][1] = position
            else:
                parts.append([found, position])
        return parts

    def _shared(self, text: str) -> object:
        return {"$text": label} if (label := self._label_of(text)) else text

    def _label_of(self, text: str) -> str:
        label = self._labels.get(text, "")
        # A call that is made again on resume has the same id, and its text replaces the first one's.
        return label if label and self._texts[label] == text else ""

    def _expanded(self, stored: Json, earlier: SentRequest | None) -> ModelRequest:
        if "after" in stored and not (earlier and earlier.id == stored["after"]):
            raise LookupError(stored["after"])
        before = cast(Json, earlier.request) if earlier else {}
        messages: list[Json] = []
        for part in stored["messages"]:
            messages += before["messages"][part[0] : part[1]] if isinstance(part, list) else [self._with_texts(part)]
        settings = {name: stored[name] if name in stored else before[name] for name in _SETTINGS}
        return cast(ModelRequest, settings | {"messages": messages})

    def _with_texts(self, value: Any) -> Any:
        if isinstance(value, dict):
            if "$text" in value:
                return self._texts[value["$text"]]
            return value | {key: self._with_texts(each) for key, each in value.items() if isinstance(each, _CONTAINERS)}
        return [self._with_texts(each) for each in value] if isinstance(value, list) else value


def _strings(value: object) -> list[str]:
    """The strings in a JSON value, in order. This runs at every step, so it does not recurse."""
    found, pending = [], [value]
    while pending:
        if isinstance(each := pending.pop(), str):
            found.append(each)
        elif isinstance(each, _CONTAINERS):
            pending += each.values() if isinstance(each, dict) else each
    return found[::-1]


def _mapped(value: object, change: Callable[[str], object]) -> object:
    """A copy of a JSON value, with each long string changed."""
    if isinstance(value, str):
        return change(value) if len(value) >= _SHORTEST_SHARED_TEXT else value
    if isinstance(value, dict):
        return {key: _mapped(each, change) for key, each in value.items()}
    return [_mapped(each, change) for each in value] if isinstance(value, list) else value

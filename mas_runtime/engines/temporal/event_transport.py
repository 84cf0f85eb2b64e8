"""Events reach the client through the workflow's history, which it can read again and without any worker.

They ride in letters: on the input of the next activity, and last on the workflow's result. An event that repeats an
activity's result points to it instead, so that the history holds each text once.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from temporalio.api.history.v1 import HistoryEvent

from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.engines.temporal.codec import MAX_PAYLOAD, Wire, only, too_large

_FROM_OUTCOME = {"result": "content", "message": "message", "reasoning": "reasoning"}


class _Item(NamedTuple):
    content: Json
    size: int


class Outbox:
    """The workflow's end. An item is an `event`, a `question` for a person, or text to `show`."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._items: list[_Item] = []
        self._outcomes: dict[str, tuple[str, Json]] = {}
        self._sent = 0

    @property
    def waiting(self) -> bool:
        return self._sent < len(self._items)

    @property
    def overflows(self) -> bool:
        """Whether what waits needs more than one letter."""
        return sum(item.size for item in self._items[self._sent :]) > MAX_PAYLOAD

    def note_outcome(self, effect_id: str, activity_id: str, outcome: Json) -> None:
        self._outcomes[effect_id] = activity_id, outcome

    def put_event(self, event: Event) -> None:
        activity_id, outcome = self._outcomes.get(event.get("id", ""), ("", {}))
        shared = [key for key, own in _FROM_OUTCOME.items() if own in outcome and event.get(key) is outcome[own]]
        item = {"event": event | dict.fromkeys(shared)}
        self.put(item | {"copy": shared, "from": activity_id} if shared else item, f"the {event['event']} event")

    def put(self, item: Json, what: str) -> None:
        """Raises RunError if no letter can hold it."""
        data = self._wire.pack(item)
        if len(data) >= MAX_PAYLOAD:
            raise too_large(what, len(data), MAX_PAYLOAD, "Pass a file's name or a link instead of its content.")
        # A copy, since a pattern may change what it has passed on.
        self._items.append(_Item(json.loads(data), len(data) + 1))

    def take(self) -> Json:
        """The next letter."""
        first, room = self._sent, MAX_PAYLOAD
        while self.waiting and (room := room - self._items[self._sent].size) >= 0:
            self._sent += 1
        return {"at": first, "items": [item.content for item in self._items[first : self._sent]]}

    def take_back(self, letter: Json) -> None:
        """It never left. Its items go again, with all that came after them."""
        if letter["items"]:
            self._sent = min(self._sent, letter["at"])


class Inbox:
    """The client's end. Given a run's history from its start, it gives each item once, in order."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._count = 0
        self._activity_ids: dict[int, str] = {}
        self._outcomes: dict[str, bytes] = {}
        self.ending: Json | None = None
        """The workflow's last word: `unheard` steering, and any `error`."""

    def read(self, entry: HistoryEvent) -> Iterator[Json]:
        kind = entry.WhichOneof("attributes")
        if kind == "activity_task_scheduled_event_attributes":
            scheduled = entry.activity_task_scheduled_event_attributes
            self._activity_ids[entry.event_id] = scheduled.activity_id
            yield from self._open(self._wire.unpack(only(scheduled.input.payloads)))
        elif kind == "activity_task_completed_event_attributes":
            completed = entry.activity_task_completed_event_attributes
            self._outcomes[self._activity_ids.pop(completed.scheduled_event_id)] = only(completed.result.payloads)
        elif last := (
            entry.workflow_execution_completed_event_attributes.result.payloads
            or entry.workflow_execution_failed_event_attributes.failure.application_failure_info.details.payloads
        ):
            self.ending = ending = self._wire.unpack(only(last))
            yield from self._open(ending)

    def _open(self, letter: Json) -> Iterator[Json]:
        for number, item in enumerate(letter["items"], letter["at"]):
            if number == self._count:
                self._count += 1
                if "copy" in item:
                    outcome = self._wire.unpack(self._outcomes[item["from"]])["outcome"]
                    item["event"] |= {key: outcome[_FROM_OUTCOME[key]] for key in item["copy"]}
                yield item

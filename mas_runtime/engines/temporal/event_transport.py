"""Events reach the client through the workflow's history, which it can read again and without any worker.

They travel in batches: in the input of the next activity, and finally in the workflow's result. An event that
repeats an activity's result points to it instead, so that the history holds each text once.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from temporalio.api.history.v1 import HistoryEvent

from mas_runtime.core.messages import Json
from mas_runtime.engines.temporal.codec import MAX_PAYLOAD, Codec, single_payload, too_large

_FROM_OUTCOME = {"result": "content", "message": "message", "reasoning": "reasoning"}
_FROM_OUTCOME |= {"images": "images", "uncut": "uncut"}


class _Item(NamedTuple):
    content: Json
    size: int


class Outbox:
    """The workflow's queue for the client. An item is an `event`, a `question` for a person, or text to `show`."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._items: list[_Item] = []
        self._outcomes: dict[str, tuple[str, Json]] = {}
        self._sent = 0

    @property
    def waiting(self) -> bool:
        return self._sent < len(self._items)

    @property
    def overflows(self) -> bool:
        """Whether the unsent items need more than one batch."""
        return sum(item.size for item in self._items[self._sent :]) > MAX_PAYLOAD

    def note_outcome(self, effect_id: str, activity_id: str, outcome: Json) -> None:
        self._outcomes[effect_id] = activity_id, outcome

    def put_event(self, event: Json) -> None:
        activity_id, outcome = self._outcomes.get(event.get("id", ""), ("", {}))
        shared = [key for key, own in _FROM_OUTCOME.items() if own in outcome and event.get(key) is outcome[own]]
        item = {"event": event | dict.fromkeys(shared)}
        self.put(item | {"copy": shared, "from": activity_id} if shared else item, f"the {event['event']} event")

    def put(self, item: Json, what: str) -> None:
        """Raises RunError if the item is too large for a batch. `what` names it in the error."""
        data = self._codec.pack(item)
        if len(data) >= MAX_PAYLOAD:
            raise too_large(what, len(data), MAX_PAYLOAD, "Pass a file's name or a link instead of its content.")
        # A copy, since a pattern may change what it has passed on.
        self._items.append(_Item(json.loads(data), len(data) + 1))

    def take(self) -> Json:
        """Removes and returns the next batch."""
        first, room = self._sent, MAX_PAYLOAD
        while self.waiting and (room := room - self._items[self._sent].size) >= 0:
            self._sent += 1
        return {"at": first, "items": [item.content for item in self._items[first : self._sent]]}

    def requeue(self, batch: Json) -> None:
        """Requeues a batch that was never sent, and all later items. The client skips duplicates."""
        if batch["items"]:
            self._sent = min(self._sent, batch["at"])


class Inbox:
    """Reads a run's history from its start, and yields each item of the `Outbox` once, in order."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._count = 0
        self._activity_ids: dict[int, str] = {}
        self._outcomes: dict[str, bytes] = {}
        self.ending: Json | None = None
        """The workflow's result: its last batch, undelivered steering under `unheard`, and any `error`."""

    def read(self, entry: HistoryEvent) -> Iterator[Json]:
        kind = entry.WhichOneof("attributes")
        if kind == "activity_task_scheduled_event_attributes":
            scheduled = entry.activity_task_scheduled_event_attributes
            self._activity_ids[entry.event_id] = scheduled.activity_id
            yield from self._open(self._codec.unpack(single_payload(scheduled.input.payloads)))
        elif kind == "activity_task_completed_event_attributes":
            completed = entry.activity_task_completed_event_attributes
            self._outcomes[self._activity_ids.pop(completed.scheduled_event_id)] = single_payload(
                completed.result.payloads
            )
        elif last := (
            entry.workflow_execution_completed_event_attributes.result.payloads
            or entry.workflow_execution_failed_event_attributes.failure.application_failure_info.details.payloads
        ):
            self.ending = ending = self._codec.unpack(single_payload(last))
            yield from self._open(ending)

    def _open(self, batch: Json) -> Iterator[Json]:
        for number, item in enumerate(batch["items"], batch["at"]):
            if number == self._count:
                self._count += 1
                if "copy" in item:
                    outcome = self._codec.unpack(self._outcomes[item["from"]])["outcome"]
                    item["event"] |= {key: outcome[_FROM_OUTCOME[key]] for key in item["copy"]}
                yield item

"""Finished operations as spans, in a queue of bounded length."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event as SpanEvent
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, Status, StatusCode, TraceFlags, set_span_in_context

from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.core.version import __version__
from mas_runtime.telemetry.otel.conventions import Wording, noted
from mas_runtime.telemetry.otel.exporter import Courier, Outage
from mas_runtime.telemetry.otel.operations import Operation, first_span_id, nanoseconds
from mas_runtime.telemetry.otel.settings import Destination, Settings

_SCOPE = InstrumentationScope("mas_runtime", __version__)
_CAPTURE = ("span_only", "span_and_event", "true", "no_content", "event_only", "false")
_MAX_NAME = 200
# Collectors commonly refuse a request of more than 4 MB.
_MAX_REQUEST_BYTES = 3_000_000


class Traces:
    """Spans are built whole when they end, since ids and times come from events and not from a tracer."""

    def __init__(self, settings: Settings, where: Destination, resource: Resource, outage: Outage) -> None:
        self._resource, self._sampler = resource, settings.sampler()
        self._content = settings.choice("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", _CAPTURE) in _CAPTURE[:3]
        limit = settings.first_set("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")
        self._max_length = int(settings.number(limit, 65_536))
        room = int(settings.number("OTEL_BSP_MAX_QUEUE_SIZE", 8192))
        self._batch = min(room, int(settings.number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)))
        self._waiting: deque[ReadableSpan] = deque(maxlen=room)
        self.courier = Courier(where, settings.number("OTEL_BSP_SCHEDULE_DELAY", 5000) / 1000, self._requests, outage)

    def add(self, operation: Operation, wording: Wording) -> None:
        trace_id, caller = int(operation.turn["trace_id"], 16), _caller(operation.turn)
        above = set_span_in_context(NonRecordingSpan(caller), Context()) if caller else Context()
        if self._sampler.should_sample(above, trace_id, wording.name).decision is Decision.DROP:
            return
        resumes = operation.start.get("event") == "turn_resume"
        span = ReadableSpan(
            self._cut(wording.name)[:_MAX_NAME],
            _context(trace_id, operation.span_id),
            _context(trace_id, operation.parent.span_id) if operation.parent else caller,
            self._resource,
            self._fitted(wording.attributes | (wording.content if self._content else {})),
            [self._span_event(note) for note in operation.notes],
            [Link(_context(trace_id, first_span_id(operation.turn)))] if resumes else [],
            wording.kind,
            status=self._status(operation, wording),
            start_time=operation.began_ns,
            end_time=operation.ended_ns,
            instrumentation_scope=_SCOPE,
        )
        if len(self._waiting) == self._waiting.maxlen:
            self.courier.fall_behind()
        self._waiting.append(span)
        if len(self._waiting) >= self._batch:
            self.courier.hurry()

    def _status(self, operation: Operation, wording: Wording) -> Status:
        if "error.type" not in wording.attributes:
            return Status()
        cause = (operation.end.get("error") or operation.end.get("result")) if self._content else None
        return Status(StatusCode.ERROR, self._cut(cause) if cause else None)

    def _span_event(self, note: Event) -> SpanEvent:
        attributes = self._fitted(noted(note, with_content=self._content))
        return SpanEvent(f"mas.{note['event']}", attributes, nanoseconds(note))

    def _fitted(self, attributes: Json) -> Json:
        return {k: self._cut(v) if isinstance(v, str) else v for k, v in attributes.items() if v is not None}

    def _cut(self, text: str) -> str:
        """Protobuf refuses half a surrogate pair."""
        text = text[: self._max_length]
        return text if text.isascii() else text.encode("utf-8", "replace").decode()

    def _requests(self) -> Iterator[bytes]:
        while self._waiting:
            yield from _encoded([self._waiting.popleft() for _ in range(min(self._batch, len(self._waiting)))])


def _encoded(spans: list[ReadableSpan]) -> Iterator[bytes]:
    body = encode_spans(spans).SerializeToString()
    if len(body) <= _MAX_REQUEST_BYTES or len(spans) == 1:
        yield body
    else:
        yield from _encoded(spans[: len(spans) // 2])
        yield from _encoded(spans[len(spans) // 2 :])


def _context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


def _caller(turn: Event) -> SpanContext | None:
    if "traceparent" not in turn:
        return None
    _, trace_id, span_id, flags = (int(part, 16) for part in turn["traceparent"].split("-"))
    return SpanContext(trace_id, span_id, is_remote=True, trace_flags=TraceFlags(flags))

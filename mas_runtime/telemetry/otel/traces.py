"""Turns finished operations into OpenTelemetry spans, and queues them for export."""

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

from mas_runtime.core.events import Event, TurnResume, TurnStart
from mas_runtime.core.messages import Json
from mas_runtime.core.version import __version__
from mas_runtime.telemetry.otel.conventions import SpanDescription, span_event_attributes
from mas_runtime.telemetry.otel.exporter import Exporter, OutageWarner
from mas_runtime.telemetry.otel.operations import Operation, first_span_id, nanoseconds
from mas_runtime.telemetry.otel.settings import OtelSettings, OtlpEndpoint

_SCOPE = InstrumentationScope("mas_runtime", __version__)
_CAPTURE = ("span_only", "span_and_event", "true", "no_content", "event_only", "false")
_MAX_NAME = 200
# Collectors commonly refuse a request of more than 4 MB.
_MAX_REQUEST_BYTES = 3_000_000


class SpanRecorder:
    """Builds each span whole when it ends, because its ids and times come from events and not from a tracer.

    The queue is bounded. When it is full, the oldest spans are dropped.
    """

    def __init__(
        self, settings: OtelSettings, endpoint: OtlpEndpoint, resource: Resource, outage: OutageWarner
    ) -> None:
        self._resource, self._sampler = resource, settings.sampler()
        self._content = settings.choice("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", _CAPTURE) in _CAPTURE[:3]
        limit = settings.first_set("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")
        self._max_length = int(settings.number(limit, 65_536))
        queue_size = int(settings.number("OTEL_BSP_MAX_QUEUE_SIZE", 8192))
        self._batch = min(queue_size, int(settings.number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)))
        self._queue: deque[ReadableSpan] = deque(maxlen=queue_size)
        self.exporter = Exporter(
            endpoint, settings.number("OTEL_BSP_SCHEDULE_DELAY", 5000) / 1000, self._requests, outage
        )

    def add(self, operation: Operation, description: SpanDescription) -> None:
        trace_id, caller = int(operation.turn["trace_id"], 16), _caller(operation.turn)
        parent_context = set_span_in_context(NonRecordingSpan(caller), Context()) if caller else Context()
        if self._sampler.should_sample(parent_context, trace_id, description.name).decision is Decision.DROP:
            return
        resumes = operation.span.kind == "turn" and operation.turn["event"] == "turn_resume"
        span = ReadableSpan(
            self._truncate(description.name)[:_MAX_NAME],
            _context(trace_id, operation.span_id),
            _context(trace_id, operation.parent_id) if operation.parent_id else caller,
            self._resource,
            self._truncate_values(description.attributes | (description.content if self._content else {})),
            [self._span_event(event) for event in operation.span_events],
            [Link(_context(trace_id, first_span_id(operation.turn)))] if resumes else [],
            description.kind,
            status=self._status(operation, description),
            start_time=operation.start_ns,
            end_time=operation.end_ns,
            instrumentation_scope=_SCOPE,
        )
        if len(self._queue) == self._queue.maxlen:
            self.exporter.report_overflow()
        self._queue.append(span)
        if len(self._queue) >= self._batch:
            self.exporter.flush_soon()

    def _status(self, operation: Operation, description: SpanDescription) -> Status:
        if "error.type" not in description.attributes:
            return Status()
        end = operation.span.end
        cause = (end.get("error") or end.get("result")) if end and self._content else None
        return Status(StatusCode.ERROR, self._truncate(str(cause)) if cause else None)

    def _span_event(self, event: Event) -> SpanEvent:
        attributes = self._truncate_values(span_event_attributes(event, with_content=self._content))
        return SpanEvent(f"mas.{event['event']}", attributes, nanoseconds(event))

    def _truncate_values(self, attributes: Json) -> Json:
        return {k: self._truncate(v) if isinstance(v, str) else v for k, v in attributes.items() if v is not None}

    def _truncate(self, text: str) -> str:
        """Applies the length limit, and replaces lone surrogates, which protobuf refuses."""
        text = text[: self._max_length]
        return text if text.isascii() else text.encode("utf-8", "replace").decode()

    def _requests(self) -> Iterator[bytes]:
        while self._queue:
            yield from _encoded([self._queue.popleft() for _ in range(min(self._batch, len(self._queue)))])


def _encoded(spans: list[ReadableSpan]) -> Iterator[bytes]:
    """Encodes a batch as request bodies, halving it until each is within the size limit."""
    body = encode_spans(spans).SerializeToString()
    if len(body) <= _MAX_REQUEST_BYTES or len(spans) == 1:
        yield body
    else:
        yield from _encoded(spans[: len(spans) // 2])
        yield from _encoded(spans[len(spans) // 2 :])


def _context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


def _caller(turn: TurnStart | TurnResume) -> SpanContext | None:
    """The span of the caller that sent a `traceparent` header, if there was one."""
    if "traceparent" not in turn:
        return None
    _, trace_id, span_id, flags = (int(part, 16) for part in turn["traceparent"].split("-"))
    return SpanContext(trace_id, span_id, is_remote=True, trace_flags=TraceFlags(flags))

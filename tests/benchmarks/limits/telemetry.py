"""What goes to an OpenTelemetry collector."""

import contextlib

from tests.benchmarks.limits.caps import case
from tests.benchmarks.limits.parts import chat, own_pattern
from tests.support.provider import say

_TRACED = ("--flavour", "traced.yaml")


@contextlib.contextmanager
def collecting(p, **variables):
    from tests.support.collector import Collector

    with contextlib.closing(Collector()) as collector:
        p.write("traced.yaml", "spec: {telemetry: {backend: otlp}}")
        p.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_METRICS_EXPORTER": "none", **variables}
        yield collector


@case
def spans_waiting(p):
    """One batch of 512 is on its way to a collector that never answers, and the rest wait."""
    with collecting(p, OTEL_EXPORTER_OTLP_TIMEOUT="600000", OTEL_BSP_SCHEDULE_DELAY="600000") as collector:
        collector.hangs = True
        for count, dropped in ((8600, False), (8800, True)):
            own_pattern(p, f"for _ in range({count}): await ctx.tool('page', {{'size': 1}})")
            assert ("the oldest are dropped" in chat(p, [], arguments=_TRACED)) == dropped, count


@case
def span_size(p):
    notes, asking = "for _ in range(5000): ctx.note('think')", "await ctx.llm(ctx.conversation(task))"
    own_pattern(p, notes, asking, spec=f"models: [{{model: {'m' * 5000}}}]")
    with collecting(p) as collector:
        chat(p, [say("a" * 5_000_000)], arguments=_TRACED)
    values = [value for span in collector.spans for value in span.attributes.values() if isinstance(value, str)]
    assert max(map(len, values)) == 65_536
    assert max(len(span.name) for span in collector.spans) == 200
    assert max(len(span.raw.events) for span in collector.spans) == 128


@case
def export_size(p):
    reading = "for _ in range(300): await ctx.tool('page', {'size': 30_000})"
    own_pattern(p, reading, "await asyncio.sleep(3)")
    with collecting(p, OTEL_BSP_MAX_EXPORT_BATCH_SIZE="300", OTEL_BSP_SCHEDULE_DELAY="600000") as collector:
        chat(p, [], arguments=_TRACED)
    assert len(collector.spans) == 301 and 1_500_000 < max(len(each.body) for each in collector.requests) <= 3_000_000

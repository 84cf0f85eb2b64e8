"""Records finished operations in two histograms and a counter. Sampling does not affect metrics."""

from __future__ import annotations

from collections.abc import Iterator

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from mas_runtime.core.version import __version__
from mas_runtime.telemetry.otel.conventions import SpanDescription
from mas_runtime.telemetry.otel.exporter import Exporter, OutageWarner
from mas_runtime.telemetry.otel.operations import Operation
from mas_runtime.telemetry.otel.settings import OtelSettings, OtlpEndpoint

# Only low-cardinality labels, so that a server's time series do not grow with its sessions.
_LABELS = (
    *("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model", "gen_ai.agent.name"),
    *("server.address", "server.port", "error.type"),
)
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]


class MetricRecorder:
    """Aggregates with a private MeterProvider, and exports at a fixed interval."""

    def __init__(
        self, settings: OtelSettings, endpoint: OtlpEndpoint, resource: Resource, outage: OutageWarner
    ) -> None:
        kind = settings.choice(
            "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", ("cumulative", "delta", "lowmemory")
        )
        temporality = AggregationTemporality.CUMULATIVE if kind == "cumulative" else AggregationTemporality.DELTA
        self._reader = InMemoryMetricReader({Counter: temporality, Histogram: temporality})
        self._provider = MeterProvider([self._reader], resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False)
        meter = self._provider.get_meter("mas_runtime", __version__)
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", "How long it took.", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", "Tokens a model call.", explicit_bucket_boundaries_advisory=_TOKENS
        )
        self._cost = meter.create_counter("mas.cost", "{USD}", "The cost of the model calls whose price is known.")
        period_s = settings.number("OTEL_METRIC_EXPORT_INTERVAL", 60_000) / 1000
        self.exporter = Exporter(endpoint, period_s, self._requests, outage)

    def add(self, operation: Operation, description: SpanDescription) -> None:
        attributes = description.attributes
        if "gen_ai.operation.name" not in attributes:
            return
        labels = {key: attributes[key] for key in _LABELS if key in attributes}
        if "mas.tool.effect" in attributes:  # Set only for a real tool. A model can invent any number of tool names.
            labels["gen_ai.tool.name"] = attributes["gen_ai.tool.name"]
        self._duration.record((operation.end_ns - operation.start_ns) / 1e9, labels)
        if operation.span.kind == "llm" and "gen_ai.usage.input_tokens" in attributes:
            for side in ("input", "output"):
                self._tokens.record(attributes[f"gen_ai.usage.{side}_tokens"], labels | {"gen_ai.token.type": side})
            if "mas.cost_usd" in attributes:
                self._cost.add(attributes["mas.cost_usd"], labels)

    def _requests(self) -> Iterator[bytes]:
        if data := self._reader.get_metrics_data():
            yield encode_metrics(data).SerializeToString()

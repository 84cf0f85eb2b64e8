"""Finished operations as histograms and a counter. Sampling does not thin them."""

from __future__ import annotations

from collections.abc import Iterator

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from mas_runtime.core.version import __version__
from mas_runtime.telemetry.otel.conventions import Wording
from mas_runtime.telemetry.otel.exporter import Courier, Outage
from mas_runtime.telemetry.otel.operations import Operation
from mas_runtime.telemetry.otel.settings import Destination, Settings

# Each takes few values, so that a server's series do not grow with its sessions.
_LABELS = (
    *("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model", "gen_ai.agent.name"),
    *("server.address", "server.port", "error.type"),
)
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]


class Metrics:
    def __init__(self, settings: Settings, where: Destination, resource: Resource, outage: Outage) -> None:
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
        self.courier = Courier(where, period_s, self._requests, outage)

    def add(self, operation: Operation, wording: Wording) -> None:
        known = wording.attributes
        if "gen_ai.operation.name" not in known:
            return
        labels = {key: known[key] for key in _LABELS if key in known}
        if "mas.tool.effect" in known:  # Only a tool that ran has one. A model can make up any number of other names.
            labels["gen_ai.tool.name"] = known["gen_ai.tool.name"]
        self._duration.record((operation.ended_ns - operation.began_ns) / 1e9, labels)
        if operation.kind == "llm" and "gen_ai.usage.input_tokens" in known:
            for side in ("input", "output"):
                self._tokens.record(known[f"gen_ai.usage.{side}_tokens"], labels | {"gen_ai.token.type": side})
            if "mas.cost_usd" in known:
                self._cost.add(known["mas.cost_usd"], labels)

    def _requests(self) -> Iterator[bytes]:
        if data := self._reader.get_metrics_data():
            yield encode_metrics(data).SerializeToString()

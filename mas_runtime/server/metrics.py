"""Prometheus metrics. No label takes a value that a caller or a model can invent."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from mas_runtime.core.events import Event

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300)


class ServerMetrics:
    """The counters and histograms that `/metrics` exposes."""

    def __init__(self, provider_by_agent: dict[str, str]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"mas_{name}", about, labels, registry=registry)

        def timer(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(f"mas_{name}_duration_seconds", about, labels, registry=registry, buckets=_SECONDS)

        self.requests = counter("http_requests", "Requests that have ended.", "route", "status")
        self.request_seconds = timer("http_request", "Until the reply's last byte.", "route")
        self.turns = counter("turns", "Turns that have ended.", "protocol", "status")
        self.turn_seconds = timer("turn", "From admission to the answer.", "protocol")
        self.active = Gauge("mas_active_runs", "Turns under way.", registry=registry)
        self.cache = counter("cache_lookups", "Look-ups in the answer cache.", "result")
        self._llm_calls = counter("llm_calls", "Model calls.", "agent", "status")
        self._tokens = counter("tokens", "Tokens that models took and gave.", "agent", "direction")
        self._cost = counter("cost_usd", "The cost of model calls that have a known price.", "agent")
        self._tool_calls = counter("tool_calls", "Tool calls that ran.", "tool", "status")
        self._provider_by_agent = provider_by_agent
        self.providers = dict.fromkeys(provider_by_agent.values(), True)
        """Health by model provider: False if the latest call to it failed."""

    def count(self, event: Event) -> None:
        """Updates the model and tool counters from an event."""
        if event["event"] == "llm_call_end":
            agent = event["agent"]
            if provider := self._provider_by_agent.get(agent):
                self.providers[provider] = event["status"] == "ok"
            self._llm_calls.labels(agent, event["status"]).inc()
            for direction in ("in", "out"):
                self._tokens.labels(agent, direction).inc(max(0, event["tokens"][direction]))
            self._cost.labels(agent).inc(max(0, event.get("cost_usd") or 0))
        elif event["event"] == "tool_call_end" and event.get("ran"):
            self._tool_calls.labels(event["tool"], event["status"]).inc()

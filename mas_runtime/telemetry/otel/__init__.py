"""Events as OpenTelemetry spans and metrics, by the GenAI conventions."""

from mas_runtime.telemetry.otel.sink import open_otel

__all__ = ["open_otel"]

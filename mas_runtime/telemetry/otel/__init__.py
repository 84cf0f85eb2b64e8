"""Exports events as OpenTelemetry spans and metrics, by the GenAI semantic conventions."""

from mas_runtime.telemetry.otel.sink import open_otel

__all__ = ["open_otel"]

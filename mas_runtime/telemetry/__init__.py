"""Consumers of events besides the journal: the event log, listener plugins, the span tree and OpenTelemetry."""

"""Where events go besides the journal: the event log, listener plugins and OpenTelemetry."""

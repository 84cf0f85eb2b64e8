"""The event sink that exports spans and metrics for all the conversations of a runtime."""

from __future__ import annotations

import atexit
import time
from collections.abc import Callable, Mapping

from mas_runtime.core.events import Event
from mas_runtime.spec.plan import Plan
from mas_runtime.telemetry.otel.conventions import GenAiConventions
from mas_runtime.telemetry.otel.exporter import OutageWarner
from mas_runtime.telemetry.otel.metrics import MetricRecorder
from mas_runtime.telemetry.otel.operations import Operation, TurnOperations, late_decision
from mas_runtime.telemetry.otel.settings import OtelSettings
from mas_runtime.telemetry.otel.traces import SpanRecorder

_EXIT_WAIT_S = 2.0


def open_otel(plan: Plan, env: Mapping[str, str], warn: Callable[[str], None]) -> OtelSink:
    """Starts the exporters that the `OTEL_*` variables in `env` ask for.

    `warn` may be called from another thread. No global provider is set or read.
    """
    settings, outage = OtelSettings(env, warn), OutageWarner(warn)
    recorders: list[SpanRecorder | MetricRecorder] = []
    if settings.choice("OTEL_SDK_DISABLED", ("false", "true")) == "false":
        resource = settings.resource(plan.agents[plan.entry])
        if endpoint := settings.endpoint("traces"):
            recorders.append(SpanRecorder(settings, endpoint, resource, outage))
        if endpoint := settings.endpoint("metrics"):
            recorders.append(MetricRecorder(settings, endpoint, resource, outage))
    return OtelSink(plan, GenAiConventions(env), recorders, warn)


class OtelSink:
    """Follows each session's current turn, and gives its finished operations to the recorders."""

    def __init__(
        self,
        plan: Plan,
        conventions: GenAiConventions,
        recorders: list[SpanRecorder | MetricRecorder],
        warn: Callable[[str], None],
    ) -> None:
        self._plan, self._conventions, self._recorders, self._warn = plan, conventions, recorders, warn
        self._turns: dict[str, TurnOperations] = {}
        self._failed = False
        atexit.register(self.close)  # For a script that never closes its agent.

    def on_event(self, event: Event) -> None:
        try:
            if self._recorders:
                self._observe(event)
        except Exception as error:  # A telemetry fault must not fail the run.
            if not self._failed:
                self._failed = True
                self._warn(f"telemetry misses a {event['event']} event: {type(error).__name__}: {error}")

    def close(self) -> None:
        """Sends what is still queued, waiting at most two seconds for the collector."""
        atexit.unregister(self.close)
        exporters, self._recorders = [recorder.exporter for recorder in self._recorders], []
        for exporter in exporters:
            exporter.stop()
        deadline = time.monotonic() + _EXIT_WAIT_S
        for exporter in exporters:
            exporter.wait(deadline - time.monotonic())

    def _observe(self, event: Event) -> None:
        session = event["session"]
        turn = self._turns.get(session)
        if event["event"] == "turn_start" or event["event"] == "turn_resume":
            if turn:
                turn.interrupt(event)
            self._turns[session] = TurnOperations(self._plan, event, self._record)
        elif turn is None:
            if event["event"] == "governance_decision" and event["decision"] == "withdrawn":
                self._record(late_decision(self._plan, event))
        elif event["event"] == "session_end":
            self._turns.pop(session).interrupt(event)
        elif event["event"] == "turn_end":
            self._turns.pop(session).add(event)
        else:
            turn.add(event)

    def _record(self, operation: Operation) -> None:
        description = self._conventions.describe(operation)
        for recorder in self._recorders:
            recorder.add(operation, description)

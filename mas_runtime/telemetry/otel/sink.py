"""Hears the events of every conversation, and passes finished operations on."""

from __future__ import annotations

import atexit
import time
from collections.abc import Callable, Mapping

from mas_runtime.core.events import Event
from mas_runtime.spec.plan import Plan
from mas_runtime.telemetry.otel.conventions import Conventions
from mas_runtime.telemetry.otel.exporter import Outage
from mas_runtime.telemetry.otel.metrics import Metrics
from mas_runtime.telemetry.otel.operations import Operation, TurnTree
from mas_runtime.telemetry.otel.settings import Settings
from mas_runtime.telemetry.otel.traces import Traces

_CLOSING_S = 2.0
_BOUNDARIES = ("turn_start", "turn_resume", "turn_end", "session_end")


def open_otel(plan: Plan, env: Mapping[str, str], warn: Callable[[str], None]) -> OtelSink:
    """`warn` may be called from another thread. No global provider is set or read."""
    settings, outage = Settings(env, warn), Outage(warn)
    signals: list[Traces | Metrics] = []
    if settings.choice("OTEL_SDK_DISABLED", ("false", "true")) == "false":
        resource = settings.resource(plan.agents[plan.entry])
        if where := settings.destination("traces"):
            signals.append(Traces(settings, where, resource, outage))
        if where := settings.destination("metrics"):
            signals.append(Metrics(settings, where, resource, outage))
    return OtelSink(plan, Conventions(env), signals, warn)


class OtelSink:
    def __init__(
        self, plan: Plan, conventions: Conventions, signals: list[Traces | Metrics], warn: Callable[[str], None]
    ) -> None:
        self._plan, self._conventions, self._signals, self._warn = plan, conventions, signals, warn
        self._turns: dict[str, TurnTree] = {}
        self._failed = False
        atexit.register(self.close)  # For a script that never closes its agent.

    def on_event(self, event: Event) -> None:
        try:
            if self._signals:
                self._observe(event)
        except Exception as error:  # Telemetry is never worth a run.
            if not self._failed:
                self._failed = True
                self._warn(f"telemetry misses a {event['event']} event: {type(error).__name__}: {error}")

    def close(self) -> None:
        atexit.unregister(self.close)
        couriers, self._signals = [signal.courier for signal in self._signals], []
        for courier in couriers:
            courier.stop()
        deadline = time.monotonic() + _CLOSING_S
        for courier in couriers:
            courier.wait(deadline - time.monotonic())

    def _observe(self, event: Event) -> None:
        kind, session = event["event"], event["session"]
        if kind not in _BOUNDARIES:
            if session in self._turns:
                self._turns[session].observe(event)
            return
        if turn := self._turns.pop(session, None):
            turn.finish(event if kind == "turn_end" else {"timestamp": event["timestamp"], "status": "interrupted"})
        if kind in ("turn_start", "turn_resume"):
            self._turns[session] = TurnTree(self._plan, event, self._finished)

    def _finished(self, operation: Operation) -> None:
        wording = self._conventions.word(operation)
        for signal in self._signals:
            signal.add(operation, wording)

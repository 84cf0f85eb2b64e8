"""`spec.control`: a rate limit and a circuit breaker, which span every turn of a process."""

from __future__ import annotations

import asyncio
import sys
import time
from collections import Counter, deque
from collections.abc import Callable

from mas_runtime.core.errors import ContextOverflowError, ModelUnavailableError, RunError
from mas_runtime.core.events import Event, GovernanceDecision
from mas_runtime.core.models import CallObserver, Model, ModelReply, ModelRequest
from mas_runtime.llm.wrappers import ModelWrapper
from mas_runtime.spec.endpoint import Endpoint
from mas_runtime.spec.rules import Controls


class Control:
    """The rate limiter and circuit breaker of one agent. A callee is a model or a tool."""

    def __init__(self, settings: Controls) -> None:
        self._settings = settings
        per_minute = min(settings.requests_per_minute or 1, sys.maxsize // 2)
        self._starts: deque[float] = deque(maxlen=max(1, int(per_minute)))
        self._period = 60 * max(1, int(per_minute)) / per_minute
        self._failures: Counter[str] = Counter()
        self._open_until: dict[str, float] = {}

    async def pace(self, on_wait: Callable[[float], None]) -> None:
        """Waits until the rate limit allows a call. If it has to, it first tells `on_wait` for how many seconds."""
        if not self._settings.requests_per_minute:
            return
        now = time.monotonic()
        start = max(now, self._starts[0] + self._period) if len(self._starts) == self._starts.maxlen else now
        self._starts.append(start)
        if start > now:
            on_wait(start - now)
            await asyncio.sleep(start - now)

    def refusal(self, callee: str) -> str:
        """Why the breaker refuses a call, or an empty string. After each time-out, it lets one trial call through."""
        threshold, now = self._settings.failure_threshold, time.monotonic()
        if threshold is None or self._failures[callee] < threshold:
            return ""
        if now >= self._open_until[callee]:
            self._open_until[callee] = now + self._settings.reset_timeout_s
            return ""
        return (
            f"control.circuit_breaker is open: {callee} failed {self._failures[callee]} times in a row, "
            f"and is not called for another {self._open_until[callee] - now:.0f} seconds."
        )

    def report(self, callee: str, *, failed: bool) -> None:
        self._failures[callee] = self._failures[callee] + 1 if failed else 0
        self._open_until[callee] = time.monotonic() + self._settings.reset_timeout_s


class CallControls:
    """Applies the controls of an agent, and of the teams around it, to one effect, and publishes their decisions."""

    def __init__(self, controls: list[Control], agent: str, effect_id: str, publish: Callable[[Event], None]) -> None:
        self._controls, self._agent, self._effect_id, self._publish = controls, agent, effect_id, publish

    async def pace(self) -> None:
        for control in self._controls:
            await control.pace(
                lambda wait: self._publish(self._decision("rate_limiter", "wait") | {"wait_s": round(wait, 3)})
            )

    def refusal(self, callee: str) -> str:
        for control in self._controls:
            if refusal := control.refusal(callee):
                self._publish(self._decision("circuit_breaker", "block") | {"reason": refusal})
                return refusal
        return ""

    def report(self, callee: str, *, failed: bool) -> None:
        for control in self._controls:
            control.report(callee, failed=failed)

    def _decision(self, rule: str, decision: str) -> GovernanceDecision:
        return {
            "event": "governance_decision",
            "agent": self._agent,
            "id": f"{self._effect_id}!{rule}",
            "hook": "control",
            "rule": f"control.{rule}",
            "decision": decision,
            "by": "rule",
        }


class ControlledModel(ModelWrapper):
    """A Model behind the rate limit and the circuit breaker. An open breaker counts as an outage, for fallback."""

    def __init__(self, inner: Model, endpoint: Endpoint, controls: CallControls) -> None:
        super().__init__(inner)
        self._endpoint, self._controls = endpoint, controls

    async def complete(self, request: ModelRequest, observer: CallObserver) -> ModelReply:
        server = self._endpoint.for_model(request["model"])
        # Two endpoints may serve one model, and each has its own breaker.
        place = "" if server is self._endpoint else f" at {server.name}"
        callee = f"the model {server.shown_name(request['model'])}{place}"
        if refusal := self._controls.refusal(callee):
            raise ModelUnavailableError(refusal)
        await self._controls.pace()
        try:
            reply = await self.inner.complete(request, observer)
        except RunError as error:
            self._controls.report(callee, failed=not isinstance(error, ContextOverflowError))
            raise
        self._controls.report(callee, failed=False)
        return reply

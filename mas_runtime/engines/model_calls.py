"""Makes one model call: wraps the agent's client in the text protocol, its controls and fallback, and streams text."""

from __future__ import annotations

from typing import cast

from mas_runtime.core.effects import Effect
from mas_runtime.core.events import Envelope
from mas_runtime.core.models import Model, ModelReply, ModelRequest
from mas_runtime.core.secrets import Secrets
from mas_runtime.engines.controls import CallControls, ControlledModel
from mas_runtime.engines.engine import EffectHost
from mas_runtime.engines.resources import Resources
from mas_runtime.llm.wrappers import FallbackModel, TextProtocolModel
from mas_runtime.spec.plan import AgentPlan

_REQUEST_KEYS = tuple(ModelRequest.__annotations__)


async def call_model(resources: Resources, agent: AgentPlan, host: EffectHost, effect: Effect) -> ModelReply:
    request = cast(ModelRequest, {key: effect.request[key] for key in _REQUEST_KEYS if key in effect.request})
    progress = _Progress(host, resources.variables.secrets, agent.name, effect)
    model: Model = TextProtocolModel(resources.model(effect.agent), agent.prompts["text_tools"])
    if controls := resources.controls[effect.agent]:
        model = ControlledModel(model, agent.endpoint, CallControls(controls, agent.name, effect.id, host.publish))
    if "fallback" in request:
        model = FallbackModel(model, agent.endpoint, resources.models_failed_at, progress.falling_back)
    reply = await resources.meter.metered(
        lambda: model.complete(request, progress), host.usage_id(effect.id), host.user, effect.agent, effect.request
    )
    progress.finish()
    return reply


class _Progress:
    """Publishes the retries and warnings of one model call, and streams its text with secrets redacted."""

    def __init__(self, host: EffectHost, secrets: Secrets, agent: str, effect: Effect) -> None:
        self._host, self._secrets = host, secrets
        self._about: Envelope = {"agent": agent, "id": effect.id}
        self.streaming = host.streaming and effect.request["speaks"]
        self._unshown = ""

    def text(self, delta: str) -> None:
        if self.streaming:
            shown, self._unshown = self._secrets.split_stream(self._unshown + delta)
            self._show(shown)

    def finish(self) -> None:
        self._show(self._secrets.redact(self._unshown))

    def retrying(self, attempt: int, cause: str, wait_s: float) -> None:
        self._unshown = ""
        self._host.publish({"event": "llm_retry", **self._about, "attempt": attempt, "error": cause, "wait_s": wait_s})

    def falling_back(self, failed: str, following: str, cause: str) -> None:
        self._unshown = ""
        self._host.publish({"event": "model_fallback", **self._about, "from": failed, "to": following, "cause": cause})

    def warn(self, message: str) -> None:
        agent, effect_id = self._about["agent"], self._about["id"]
        self._host.publish({"event": "warning", "agent": agent, "id": effect_id, "message": message})

    def _show(self, text: str) -> None:
        if text:
            self._host.show({"event": "text_delta", **self._about, "text": text})

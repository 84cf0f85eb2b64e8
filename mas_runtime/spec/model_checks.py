"""What can be known about a model call before any is made: the default model, end dates and unusable params."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping

from mas_runtime.core.messages import Json
from mas_runtime.core.model_catalog import listed_model, provider_of
from mas_runtime.spec.endpoint import DEFAULT_MODEL, Endpoint, expand

OPENAI_DEFAULT_MODEL = "gpt-6-luna"
# litellm would obey these rather than send them: they could send the key elsewhere, or invent an answer.
LITELLM_CONTROLS = (
    "api_base", "base_url", "api_key", "custom_llm_provider", "model_list", "mock_response", "mock_tool_calls",
    "fallbacks", "num_retries", "max_retries", "timeout",
)  # fmt: skip
_NOT_AT_ANTHROPIC = ("seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "top_logprobs")


def api_provider(endpoint: Endpoint, model: str) -> str:
    """The provider whose API a call uses. A `provider/` prefix counts only with `client: auto` or `litellm`."""
    return (endpoint.client in ("auto", "litellm") and provider_of(model)) or "openai"


def default_model(endpoint: Endpoint, env: Mapping[str, str]) -> str:
    """The model for an endpoint whose infra names no default. Other servers may not have OpenAI's newest."""
    at_openai = _is_openai(endpoint, env) and DEFAULT_MODEL not in endpoint.mappings
    return OPENAI_DEFAULT_MODEL if at_openai else DEFAULT_MODEL


def retirement_warning(endpoint: Endpoint, model: str, env: Mapping[str, str]) -> tuple[str, str] | None:
    """A cause and a remedy, if the provider has set an end date for the model. `model` is the manifest's name.

    A gateway or a local server may serve anything under any name, so a name that goes to one gets no warning.
    """
    endpoint, name = endpoint.for_model(model), endpoint.wire_name(model)
    prefixed = api_provider(endpoint, name) != "openai"
    listed = listed_model(name, "") if prefixed or _is_openai(endpoint, env) else None
    if not listed or not listed.end_date:
        return None
    verb = "ended" if listed.end_date < time.strftime("%Y-%m-%d") else "ends"
    cause = f"the provider's support for '{name}' {verb} on {listed.end_date}"
    if not listed.successor:
        return cause, "Name a current model."
    prefix = f"{provider_of(name)}/" if prefixed and not provider_of(listed.successor) else ""
    return cause, f"Its successor is '{prefix}{listed.successor}'."


def refused_params(endpoint: Endpoint, model: str, params: Json) -> dict[str, str]:
    """The params that would fail every call to this model, each with the cause. `model` is the manifest's name."""
    endpoint = endpoint.for_model(model)
    provider = api_provider(endpoint, endpoint.wire_name(model))
    refused = {}
    if endpoint.client == "litellm" or provider != "openai":
        refused = {name: control_refusal(name) for name in LITELLM_CONTROLS if name in params}
    if provider == "anthropic" and not (params.get("drop_params") or params.get("additional_drop_params")):
        refused |= {name: f"Anthropic's models have no '{name}'" for name in _NOT_AT_ANTHROPIC if name in params}
    return refused


def control_refusal(name: str) -> str:
    return f"the model's params cannot set '{name}', which infra decides"


def _is_openai(endpoint: Endpoint, env: Mapping[str, str]) -> bool:
    if endpoint.client == "litellm" and not endpoint.api_base:
        base = env.get("OPENAI_BASE_URL") or "https://api.openai.com"
    else:
        base = "" if endpoint.client in ("embedded", "mock") else expand(endpoint.api_base, env)
    return re.match(r"\s*https?://api\.openai\.com(?:[:/?]|\s*$)", base, re.IGNORECASE) is not None

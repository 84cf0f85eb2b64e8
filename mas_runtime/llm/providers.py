"""Resolves a `provider/model` name to that provider's address and key, without importing litellm."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from mas_runtime.core.errors import SetupError
from mas_runtime.core.model_catalog import provider_of
from mas_runtime.llm.resolved_endpoint import read_headers, read_key, resolve_target
from mas_runtime.llm.retries import CallInfo
from mas_runtime.net.address import Url, parse_url
from mas_runtime.spec.endpoint import Endpoint, expand
from mas_runtime.spec.model_checks import api_provider as api_provider

_OPENAI_BASE = "env:OPENAI_BASE_URL|https://api.openai.com/v1"
_KEY_ENDINGS = ("_API_KEY", "_APIKEY", "_API_TOKEN")
_BASE_ENDINGS = ("_API_BASE", "_BASE_URL")
_LOCAL = ("ollama", "hosted_vllm", "vllm", "lm_studio", "llamafile", "docker_model_runner", "lemonade", "xinference")
# These providers have their own cloud authentication, which a placeholder key would override.
_CLOUD_AUTH = (
    "bedrock", "sagemaker", "vertex_ai", "azure", "watsonx", "databricks", "oci", "sap", "snowflake", "github_copilot",
    "chatgpt", "gigachat",
)  # fmt: skip
_OTHER_KEY_VARIABLES = {
    "aiml": ("AIMLAPI_KEY",),
    "apertis": ("STIMA_API_KEY",),
    "azure": ("AZURE_OPENAI_API_KEY",),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK",),
    "cohere": ("CO_API_KEY",),
    "cometapi": ("COMETAPI_KEY",),
    "friendliai": ("FRIENDLI_TOKEN",),
    "gemini": ("GOOGLE_API_KEY",),
    "huggingface": ("HF_TOKEN",),
    "meta_llama": ("LLAMA_API_KEY",),
    "nano-gpt": ("NANOGPT_API_KEY",),
    "scaleway": ("SCW_SECRET_KEY",),
    "tensormesh": ("TENSORMESH_INFERENCE_API_KEY",),
    "veniceai": ("VENICE_AI_API_KEY",),
    "vispark": ("VISPARK_LAB_API_KEY",),
    "volcengine": ("ARK_API_KEY",),
}
_OTHER_BASE_VARIABLES = {"azure": ("AZURE_OPENAI_ENDPOINT",)}
# litellm adds these providers' whole route, while their other clients want an address that ends in /v1.
_AT_ROOT = ("anthropic", "ollama", "ollama_chat")
# Given no key, litellm falls back on whichever it finds in the process, which may be another provider's.
_PLACEHOLDER_KEY = "no-key"


class ProviderRoute(NamedTuple):
    """Where a model's calls go, and with what credentials."""

    provider: str
    model: str
    """Without the provider's prefix."""
    base: Url | None
    key: str | None
    headers: dict[str, str]
    call_info: CallInfo


def shown_provider(endpoint: Endpoint, model: str) -> str:
    """The provider's name for display and telemetry."""
    return endpoint.client if endpoint.client in ("embedded", "mock") else api_provider(endpoint, model)


def destination_of(endpoint: Endpoint, env: Mapping[str, str], name: str) -> ProviderRoute:
    """Resolves the address and credentials for a wire name. Raises SetupError if one is missing."""
    prefix = None if endpoint.client == "direct" else provider_of(name)
    provider, model = prefix or "openai", name.removeprefix(f"{prefix}/") if prefix else name
    if provider != "openai" and not _has_own_server(endpoint, env):
        return _at_provider(endpoint, env, provider, model)
    if endpoint.client == "litellm" and not endpoint.api_base:
        endpoint = replace(endpoint, api_base=_OPENAI_BASE, api_key_env=endpoint.api_key_env or "OPENAI_API_KEY")
    if provider != "openai" and endpoint.api_key_env == "OPENAI_API_KEY":  # The default, and not this provider's.
        endpoint = replace(endpoint, api_key_env=_key_variable(provider, env))
    base, key, headers = resolve_target(endpoint, env)
    call_info = CallInfo(model, str(base), endpoint.api_key_env, key)
    return ProviderRoute(
        provider, model, _normalize_base(provider, base), key or _placeholder_key(provider), headers, call_info
    )


def _has_own_server(endpoint: Endpoint, env: Mapping[str, str]) -> bool:
    """Whether infra sends every provider's calls to one address."""
    base = parse_url(expand(endpoint.api_base, env))
    return endpoint.client == "litellm" and bool(endpoint.api_base) and not (base and base.host == "api.openai.com")


def _at_provider(endpoint: Endpoint, env: Mapping[str, str], provider: str, model: str) -> ProviderRoute:
    """The route to the provider's own API, or to the address in its PROVIDER_API_BASE variable."""
    variable, headers = _key_variable(provider, env), {}
    # With no address, the endpoint's key and headers can only be meant for the provider of its default model.
    if endpoint.client == "litellm" and not endpoint.api_base and provider_of(endpoint.wire_name("")) == provider:
        headers = read_headers(endpoint, env)
        if endpoint.api_key_env and endpoint.api_key_env != "OPENAI_API_KEY":
            variable = endpoint.api_key_env
    key, base = read_key(variable, env), _provider_base(provider, env)
    if key is None and base is None and not provider.startswith(_LOCAL + _CLOUD_AUTH):
        raise SetupError(
            f"the model '{provider}/{model}' needs a key for {provider}: set {variable}, in the environment or in "
            f".env. To send that name to your own OpenAI-compatible server instead, write 'openai/{provider}/{model}'."
        )
    call_info = CallInfo(model, str(base or provider), variable, key)
    return ProviderRoute(provider, model, base, key or _placeholder_key(provider), headers, call_info)


def _key_variable(provider: str, env: Mapping[str, str]) -> str:
    """The name of the provider's key variable: the first that is set, or else the conventional one."""
    names = [stem + ending for ending in _KEY_ENDINGS for stem in variable_stems(provider)]
    return next((name for name in (*names, *_OTHER_KEY_VARIABLES.get(provider, ())) if env.get(name)), names[0])


def variable_stems(provider: str) -> list[str]:
    """The prefixes of a provider's environment variables, such as TOGETHER_AI, TOGETHERAI or TOGETHER."""
    stem = re.sub(r"_(CHAT|TEXT|BETA)$", "", provider.upper().replace("-", "_"))
    short = stem if stem == "AZURE_AI" else stem.removesuffix("_AI")
    return list(dict.fromkeys([stem, short + "AI", short]))


def _provider_base(provider: str, env: Mapping[str, str]) -> Url | None:
    names = [stem + ending for ending in _BASE_ENDINGS for stem in variable_stems(provider)]
    variable = next(filter(env.get, (*names, *_OTHER_BASE_VARIABLES.get(provider, ()))), None)
    if variable is None:
        return None
    if url := parse_url(env[variable]):
        return _normalize_base(provider, url)
    raise SetupError(f"{variable} is not a URL such as https://example.com/v1. Correct it, or unset it.")


def _normalize_base(provider: str, base: Url) -> Url:
    path = base.path.rstrip("/")
    return base._replace(path=path.removesuffix("/v1") if provider in _AT_ROOT else path)


def _placeholder_key(provider: str) -> str | None:
    return None if provider.startswith(_CLOUD_AUTH) else _PLACEHOLDER_KEY

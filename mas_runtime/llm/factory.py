"""Creates the model client for an endpoint, and embeds texts with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mas_runtime.core.errors import SetupError
from mas_runtime.core.models import Model
from mas_runtime.llm.api_model import RemoteModel
from mas_runtime.llm.wrappers import RoutedModel
from mas_runtime.spec.endpoint import Endpoint


def open_model(endpoint: Endpoint, env: Mapping[str, str]) -> Model:
    """Creates a client without any I/O: a missing key or a bad address is reported by the first call that needs it."""
    if endpoint.routes:
        return RoutedModel(endpoint, lambda each: _open_client(each, env))
    return _open_client(endpoint, env)


def _open_client(endpoint: Endpoint, env: Mapping[str, str]) -> Model:
    if endpoint.client == "embedded":
        from mas_runtime.llm.embedded import EmbeddedModel

        return EmbeddedModel(endpoint, env)
    return RemoteModel(endpoint, env)


async def embed(endpoint: Endpoint, env: Mapping[str, str], model: str, texts: Sequence[str]) -> list[list[float]]:
    """Returns a vector for each text, in order. An empty `model` means infra's default embedder."""
    name = model or endpoint.default_embedder
    endpoint = endpoint.for_model(name) if name else endpoint
    if not name or endpoint.client in ("embedded", "mock"):
        lacks = "serves no embedding model" if name else "names no default embedding model"
        raise SetupError(f"the endpoint '{endpoint.name}' {lacks}. Use the local embedder, or name a hosted one.")
    remote = RemoteModel(endpoint, env)
    try:
        return await remote.embed(name, texts)
    finally:
        await remote.aclose()

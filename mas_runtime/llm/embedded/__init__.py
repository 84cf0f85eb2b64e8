"""A model that runs on this machine, in a llama.cpp server that starts on first use and ends with this process."""

from __future__ import annotations

import asyncio
import os
import re
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from mas_runtime.core.errors import ContextOverflowError, ModelUnavailableError, RunError, SetupError
from mas_runtime.core.messages import Message
from mas_runtime.core.models import CallObserver, ModelReply, ModelRequest
from mas_runtime.llm.api_model import RemoteModel
from mas_runtime.llm.embedded.child import ChildProcess
from mas_runtime.llm.embedded.source import model_file, names_a_model, require_modules
from mas_runtime.llm.tool_images import with_images
from mas_runtime.spec.endpoint import Embedded, Endpoint, expand

__all__ = ["EmbeddedModel"]

# A full context takes minutes to read on a slow CPU, and requests wait for each other.
_TIMEOUT_S = 1800.0
_MAX_TOKENS = 1024
# OpenMP's threads spin while they wait for each other. On busy cores that starves the one they are waiting for.
_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0"}


class _RunningServer(NamedTuple):
    child: ChildProcess
    client: RemoteModel
    takes_tools: bool


class EmbeddedModel:
    """A Model that starts one llama.cpp server for each model name that is used."""

    def __init__(self, endpoint: Endpoint, env: Mapping[str, str]) -> None:
        self._endpoint, self._env = endpoint, env
        self._settings = endpoint.embedded or Embedded(endpoint.default_model)
        self._configured = expand(self._settings.model, env).strip()
        self._servers: dict[str, _RunningServer] = {}
        self._starting = asyncio.Lock()

    async def complete(self, request: ModelRequest, observer: CallObserver) -> ModelReply:
        name = self._name(request["model"])
        server = await self._server(name)
        params = {"temperature": 0, **request["params"]}
        if "max_completion_tokens" not in params:
            params.setdefault("max_tokens", _MAX_TOKENS)
        messages = [_without_control_tokens(message) for message in with_images(request["messages"], "left_out")]
        try:
            reply = await server.client.complete(
                {**request, "model": "embedded", "messages": messages, "params": params}, observer
            )
        except ContextOverflowError as error:
            raise ContextOverflowError(
                f"the request does not fit the context window of {name} ({self._settings.context_window} tokens). "
                "Shorten the conversation or the tools' output, or raise spec.embedded.context_window in infra."
            ) from error
        except RunError as error:
            if server.child.running:
                raise
            raise ModelUnavailableError(f"the embedded model {name} stopped: {server.child.exit_reason()}.") from error
        return {**reply, "model": name, "cost_usd": 0.0}

    async def takes_tools(self, model: str, observer: CallObserver) -> bool:
        return (await self._server(self._name(model))).takes_tools

    async def aclose(self) -> None:
        servers, self._servers = list(self._servers.values()), {}
        for server in servers:
            server.child.stop()
        for server in servers:
            await server.client.aclose()

    def _name(self, model: str) -> str:
        wire_name = self._endpoint.wire_name(model)
        return wire_name if names_a_model(wire_name) else self._configured

    async def _server(self, name: str) -> _RunningServer:
        async with self._starting:
            if name in self._servers and not self._servers[name].child.running:
                dead = self._servers.pop(name)
                dead.child.stop()
                await dead.client.aclose()
            if name not in self._servers:
                self._servers[name] = await self._start(name)
            return self._servers[name]

    async def _start(self, name: str) -> _RunningServer:
        require_modules("xllamacpp")
        path = await model_file(name, self._settings.file if name == self._configured else None, self._env)
        key = secrets.token_hex(24)
        limits = {"context_window": self._settings.context_window, "threads": self._settings.threads}
        child = ChildProcess("serve", {"path": str(path), "key": key, **limits}, {**_BRIEF_SPINNING, **os.environ})
        try:
            if not (ready := await child.next_report()):
                raise SetupError(
                    f"{path} could not be loaded: {child.exit_reason()}. "
                    "If the file is damaged, delete it and fetch it again; otherwise name another model."
                )
        except BaseException:
            child.stop()
            raise
        address = f"{ready['address']}/v1"
        endpoint = Endpoint(
            self._endpoint.name, api_base=address, api_key_env="KEY", timeout_s=_TIMEOUT_S, max_retries=0
        )
        # An environment of its own keeps the user's proxy out of the way.
        return _RunningServer(child, RemoteModel(endpoint, {"KEY": key}), ready["takes_tools"])


def _without_control_tokens(message: Message) -> Message:
    """Escapes tokens such as `<|im_end|>`. llama.cpp obeys them, so a web page could otherwise pose as the system."""
    content = message["content"]
    if not isinstance(content, str):
        return message
    return {**message, "content": re.sub(r"<(?=\|\w+\|>)", "<\N{ZERO WIDTH SPACE}", content)}

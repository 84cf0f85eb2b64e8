"""The client for models behind an API: it picks the wire format, retries, adapts to refusals and prices the reply."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from mas_runtime.core.messages import Json
from mas_runtime.core.models import CallObserver, ModelReply, ModelRequest
from mas_runtime.llm.direct_channel import DirectChannel
from mas_runtime.llm.failures import AttemptError, with_full_stop
from mas_runtime.llm.prices import cost_of, price_of
from mas_runtime.llm.providers import api_provider, destination_of
from mas_runtime.llm.quirks import Quirk, needs_responses_api, quirk_from_refusal
from mas_runtime.llm.replies import ReplyBuilder
from mas_runtime.llm.request_body import chat_body, reserved_params
from mas_runtime.llm.resolved_endpoint import resolve_target
from mas_runtime.llm.retries import CallInfo, with_retries
from mas_runtime.llm.thinking import starts_in_thought
from mas_runtime.net.client import HttpClient
from mas_runtime.spec.endpoint import Endpoint, Price, expand

if TYPE_CHECKING:
    from mas_runtime.llm.litellm_client import Litellm

_HAVE_RESPONSES = ("openai", "azure")


class Channel(Protocol):
    """Sends requests to one model in one wire format. Each call is a single attempt, and raises AttemptError."""

    model: str
    """The model's name on the server."""
    call_info: CallInfo
    keeps_long_ids: bool

    async def chat(self, body: Json, reply: ReplyBuilder) -> None: ...

    async def embed(self, texts: list[str]) -> Any: ...


class RemoteModel:
    def __init__(self, endpoint: Endpoint, env: Mapping[str, str]) -> None:
        self._endpoint, self._env = endpoint, env
        self._http = HttpClient(env)
        self._litellm: Litellm | None = None
        self._channels: dict[tuple[str, bool], Channel] = {}
        self._quirks: defaultdict[str, set[Quirk]] = defaultdict(set)
        self._prices: dict[str, Price | None] = {}

    async def complete(self, request: ModelRequest, observer: CallObserver) -> ModelReply:
        name = self._endpoint.wire_name(request["model"])
        for param in reserved_params(request):
            observer.warn(f"the model's params cannot set '{param}', which the runtime decides. Remove it.")
        attempt = partial(self._attempt, name, request, observer)
        reply = await with_retries(
            attempt, self._channel(name).call_info, self._endpoint.max_retries, observer.retrying
        )
        if reply["cost_usd"] is None and (price := self._price(request["model"])):
            reply["cost_usd"] = cost_of(price, reply["tokens"])
        return reply

    def _price(self, model: str) -> Price | None:
        if model not in self._prices:
            self._prices[model] = price_of(self._endpoint, model, self._env)
        return self._prices[model]

    async def _attempt(self, name: str, request: ModelRequest, observer: CallObserver) -> ModelReply:
        """One attempt. If a refusal reveals a new quirk of the server, the request is adapted and resent at once."""
        quirks = self._quirks[name]
        while True:
            known = frozenset(quirks)
            channel = self._channel(name)
            if (
                bridged := needs_responses_api(channel.model, request, known)
                and api_provider(self._endpoint, name) in _HAVE_RESPONSES
            ):
                channel = self._channel(name, responses=True)
            body = chat_body(request, channel.model, known, stream=observer.streaming)
            inside = observer.streaming and (Quirk.STARTS_IN_THOUGHT in known or starts_in_thought(name))
            builder = ReplyBuilder(observer, starts_in_thought=inside)
            try:
                await channel.chat(body, builder)
            except AttemptError as failure:
                no_route = bridged and failure.status in (404, 405)
                quirk = Quirk.NO_RESPONSES_API if no_route else quirk_from_refusal(failure, body)
                if quirk is None or quirk in known or builder.started:
                    raise
                quirks.add(quirk)
                if quirk is Quirk.NO_TOOLS:
                    remedy = "Use a model with function calling, or set tool_calling: text"
                    raise AttemptError(f"{with_full_stop(str(failure))} {remedy}") from failure
                continue
            reply = builder.build(request, name, keep_long_ids=channel.keeps_long_ids)
            if builder.closed_unopened_thought:
                quirks.add(Quirk.STARTS_IN_THOUGHT)
            return reply

    def _channel(self, name: str, *, responses: bool = False) -> Channel:
        if (name, responses) not in self._channels:
            self._channels[name, responses] = self._open_channel(name, responses)
        return self._channels[name, responses]

    def _open_channel(self, name: str, responses: bool) -> Channel:
        endpoint, env = self._endpoint, self._env
        # litellm garbles an OpenAI-style address that has a query.
        direct = endpoint.client != "litellm" or "?" in expand(endpoint.api_base, env)
        if direct and api_provider(endpoint, name) == "openai" and not responses:
            model = name if endpoint.client == "direct" else name.removeprefix("openai/")
            return DirectChannel(endpoint, resolve_target(endpoint, env), model, self._http)
        from mas_runtime.llm.litellm_client import Litellm, LitellmChannel

        self._litellm = self._litellm or Litellm()
        destination = destination_of(endpoint, env, name)
        return LitellmChannel(self._litellm, destination, env, endpoint.timeout_s, responses=responses)

    async def takes_tools(self, model: str, observer: CallObserver) -> bool:
        return Quirk.NO_TOOLS not in self._quirks[self._endpoint.wire_name(model)]

    async def embed(self, model: str, texts: Sequence[str]) -> list[list[float]]:
        from mas_runtime.llm.embeddings import embed_all

        channel = self._channel(self._endpoint.wire_name(model))
        return await embed_all(channel.embed, texts, channel.call_info, self._endpoint.max_retries)

    async def aclose(self) -> None:
        await self._http.aclose()
        if self._litellm:
            await self._litellm.aclose()

"""The client for models behind an API: it picks the wire format, retries, adapts to refusals and prices the reply."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, Protocol

from mas_runtime.core.messages import Json
from mas_runtime.core.model_catalog import ListedModel
from mas_runtime.core.models import CallObserver, ModelReply, ModelRequest
from mas_runtime.llm import tool_images
from mas_runtime.llm.direct_channel import DirectChannel
from mas_runtime.llm.failures import AttemptError, with_full_stop
from mas_runtime.llm.message_repair import with_origin
from mas_runtime.llm.prices import cost_of, pricing_of
from mas_runtime.llm.providers import api_provider, destination_of
from mas_runtime.llm.quirks import (
    DROPPED_PARAMS,
    Quirk,
    needs_responses_api,
    ollama_truncation_warning,
    quirk_from_refusal,
)
from mas_runtime.llm.replies import ReplyBuilder
from mas_runtime.llm.request_body import chat_body, reserved_params
from mas_runtime.llm.resolved_endpoint import ResolvedEndpoint, resolve_target
from mas_runtime.llm.retries import CallInfo, with_retries
from mas_runtime.llm.thinking import starts_in_thought
from mas_runtime.llm.wire_format import WireFormat
from mas_runtime.net.address import parse_url
from mas_runtime.net.client import HttpClient
from mas_runtime.spec.endpoint import Endpoint, expand

if TYPE_CHECKING:
    from mas_runtime.llm.litellm_client import Litellm

_Api = Literal["chat", "responses", "messages"]
_HAVE_RESPONSES = ("openai", "azure")
_ANTHROPIC_BASE = "https://api.anthropic.com"


class Channel(Protocol):
    """Sends requests to one model in one wire format. Each call is a single attempt, and raises AttemptError."""

    model: str
    """The model's name on the server."""
    call_info: CallInfo
    keeps_long_ids: bool

    async def chat(self, body: Json, reply: ReplyBuilder) -> None: ...

    async def embed(self, texts: list[str]) -> Any: ...


class RemoteModel:
    """A Model for an endpoint that is reached over HTTP."""

    def __init__(self, endpoint: Endpoint, env: Mapping[str, str]) -> None:
        self._endpoint, self._env = endpoint, env
        self._http = HttpClient(env)
        self._litellm: Litellm | None = None
        self._channels: dict[tuple[str, _Api, bool], Channel] = {}
        self._quirks: defaultdict[str, set[Quirk]] = defaultdict(set)
        self._pricing: dict[str, ListedModel | None] = {}

    async def complete(self, request: ModelRequest, observer: CallObserver) -> ModelReply:
        name = self._endpoint.wire_name(request["model"])
        for param in reserved_params(request):
            observer.warn(f"the model's params cannot set '{param}', which the runtime decides. Remove it.")
        call_info = self._channel(name, self._api(name, request), request["params"]).call_info
        send = self._attempt_with_images if tool_images.has_images(request["messages"]) else self._attempt
        attempt = partial(send, name, request, observer)
        reply = await with_retries(attempt, call_info, self._endpoint.max_retries, observer.retrying)
        if reply["cost_usd"] is None and (pricing := self._pricing_of(request["model"])):
            reply["cost_usd"] = cost_of(pricing, reply["tokens"])
        server = f"{self._endpoint.name} {call_info.place}"
        if warning := ollama_truncation_warning(request, name, server, reply["tokens"]["in"]):
            observer.warn(warning)
        return reply

    def _pricing_of(self, model: str) -> ListedModel | None:
        if model not in self._pricing:
            self._pricing[model] = pricing_of(self._endpoint, model, self._env)
        return self._pricing[model]

    async def _attempt_with_images(self, name: str, request: ModelRequest, observer: CallObserver) -> ModelReply:
        """One attempt with the images of tool results. If the server refuses them, it is sent again without."""

        def attempt(placement: tool_images.Placement) -> Awaitable[ModelReply]:
            messages = tool_images.with_images(request["messages"], placement)
            return self._attempt(name, request | {"messages": messages}, observer)

        if Quirk.NO_IMAGES in self._quirks[name]:
            return await attempt("left_out")
        try:
            return await attempt("after_results" if self._api(name, request) == "chat" else "in_result")
        except AttemptError as failure:
            if not tool_images.may_be_about_images(failure):
                raise
            if tool_images.cannot_see(failure):
                self._quirks[name].add(Quirk.NO_IMAGES)
            reply = await attempt("left_out")
            observer.warn(f"'{name}' refused the images in tool results, so it got a note for each: {failure}")
            return reply

    async def _attempt(self, name: str, request: ModelRequest, observer: CallObserver) -> ModelReply:
        """One attempt. If a refusal reveals a new quirk of the server, the request is adapted and resent at once."""
        quirks = self._quirks[name]
        while True:
            known, api = frozenset(quirks), self._api(name, request)
            channel = self._channel(name, api, request["params"])
            origin = f"{name} at {self._endpoint.name} ({api})"
            body = chat_body(request, channel.model, origin, known, stream=observer.streaming)
            inside = observer.streaming and (Quirk.STARTS_IN_THOUGHT in known or starts_in_thought(name))
            builder = ReplyBuilder(observer, starts_in_thought=inside)
            try:
                await channel.chat(body, builder)
            except AttemptError as failure:
                no_route = api == "responses" and failure.status in (404, 405)
                quirk = Quirk.NO_RESPONSES_API if no_route else quirk_from_refusal(failure, body, known)
                if quirk is None or builder.started:
                    raise
                if quirk in DROPPED_PARAMS and quirk not in quirks:
                    observer.warn(f"'{name}' refuses this {DROPPED_PARAMS[quirk]}, so it is not sent. Remove it.")
                quirks.add(quirk)
                if quirk is Quirk.NO_TOOLS:
                    remedy = "Use a model with function calling, or set tool_calling: text"
                    raise AttemptError(f"{with_full_stop(str(failure))} {remedy}") from failure
                continue
            reply = builder.build(request, name, keep_long_ids=channel.keeps_long_ids)
            reply["message"] = with_origin(reply["message"], origin)
            if builder.closed_unopened_thought:
                quirks.add(Quirk.STARTS_IN_THOUGHT)
            return reply

    def _api(self, name: str, request: ModelRequest) -> _Api:
        provider = api_provider(self._endpoint, name)
        if provider in _HAVE_RESPONSES and needs_responses_api(self._bare(name), request, self._quirks[name]):
            return "responses"
        return "messages" if provider == "anthropic" else "chat"

    def _bare(self, name: str) -> str:
        """The name without the prefix that chose its provider."""
        return (
            name if self._endpoint.client == "direct" else name.removeprefix(f"{api_provider(self._endpoint, name)}/")
        )

    def _channel(self, name: str, api: _Api, params: Json) -> Channel:
        key = (name, api, _wire_format(api).translates(params))
        if key not in self._channels:
            self._channels[key] = self._open_channel(*key)
        return self._channels[key]

    def _open_channel(self, name: str, api: _Api, translatable: bool) -> Channel:
        endpoint, env = self._endpoint, self._env
        direct = translatable and endpoint.client != "litellm"
        # litellm garbles a Chat Completions address that has a query.
        has_query = api == "chat" and "?" in expand(endpoint.api_base, env)
        if api_provider(endpoint, name) == "openai" and (direct or has_query):
            target = resolve_target(endpoint, env)
            call_info = CallInfo(self._bare(name), str(target.base), endpoint.api_key_env, target.key)
            return DirectChannel(target, call_info, _wire_format(api), self._http, endpoint.timeout_s)
        route = destination_of(endpoint, env, name)
        if direct and api == "messages" and (base := route.base or parse_url(_ANTHROPIC_BASE)):
            base = base._replace(path=base.path.removesuffix("/v1/messages"))
            target = ResolvedEndpoint(base, route.call_info.key, route.headers)
            return DirectChannel(target, route.call_info, _wire_format(api), self._http, endpoint.timeout_s)
        from mas_runtime.llm.litellm_client import Litellm, LitellmChannel

        self._litellm = self._litellm or Litellm()
        return LitellmChannel(self._litellm, route, env, endpoint.timeout_s, responses=api == "responses")

    async def takes_tools(self, model: str, observer: CallObserver) -> bool:
        return Quirk.NO_TOOLS not in self._quirks[self._endpoint.wire_name(model)]

    async def embed(self, model: str, texts: Sequence[str]) -> list[list[float]]:
        from mas_runtime.llm.embeddings import embed_all

        channel = self._channel(self._endpoint.wire_name(model), "chat", {})
        return await embed_all(channel.embed, texts, channel.call_info, self._endpoint.max_retries)

    async def aclose(self) -> None:
        await self._http.aclose()
        if self._litellm:
            await self._litellm.aclose()


@cache
def _wire_format(api: _Api) -> type[WireFormat]:
    """Imports a format on first use, to keep start-up short."""
    if api == "responses":
        from mas_runtime.llm.openai_responses import OpenAIResponses

        return OpenAIResponses
    if api == "messages":
        from mas_runtime.llm.anthropic_messages import AnthropicMessages

        return AnthropicMessages
    return WireFormat

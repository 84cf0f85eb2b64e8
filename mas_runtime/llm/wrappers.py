"""Models that add one behaviour to another Model: routing by endpoint, the text protocol, and fallback."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Hashable

from mas_runtime.core.errors import MasError, ModelUnavailableError, RunError
from mas_runtime.core.models import CallObserver, Model, ModelReply, ModelRequest
from mas_runtime.spec.endpoint import Endpoint

PASS_OVER_S = 60.0


class RoutedModel:
    """Sends each model's calls to the endpoint that infra maps it to."""

    def __init__(self, endpoint: Endpoint, open_client: Callable[[Endpoint], Model]) -> None:
        self._endpoint = endpoint
        servers = {each.name: each for each in map(endpoint.for_model, endpoint.routes)}
        self._own = open_client(endpoint)
        self._others = {name: open_client(server) for name, server in servers.items()}

    def _client(self, model: str) -> Model:
        return self._others.get(self._endpoint.for_model(model).name, self._own)

    async def complete(self, request: ModelRequest, observer: CallObserver) -> ModelReply:
        return await self._client(request["model"]).complete(request, observer)

    async def takes_tools(self, model: str, observer: CallObserver) -> bool:
        return await self._client(model).takes_tools(model, observer)

    async def aclose(self) -> None:
        await asyncio.gather(*(client.aclose() for client in (self._own, *self._others.values())))


class ModelWrapper:
    """The base of a Model that changes only `complete`, and leaves the rest to `inner`."""

    def __init__(self, inner: Model) -> None:
        self.inner = inner

    async def takes_tools(self, model: str, observer: CallObserver) -> bool:
        return await self.inner.takes_tools(model, observer)

    async def aclose(self) -> None:
        await self.inner.aclose()


class TextProtocolModel(ModelWrapper):
    """Gives a model its tools as text, if the request asks for that or the model has no function calling."""

    def __init__(self, inner: Model, prompt: str) -> None:
        super().__init__(inner)
        self._prompt = prompt

    async def complete(self, request: ModelRequest, observer: CallObserver) -> ModelReply:
        style, name = request["tool_calling"], request["model"]
        if style == "native" or (style == "auto" and await self.takes_tools(name, observer)):
            try:
                return await self.inner.complete(request, observer)
            except RunError:
                # Most servers reveal that a model has no function calling only by refusing the request.
                if style == "native" or await self.takes_tools(name, observer):
                    raise
            observer.warn(
                "the model has no function calling, so it is given its tools as text. Set tool_calling: text."
            )
        from mas_runtime.llm.text_protocol import complete_in_text

        return await complete_in_text(self.inner, request, observer, self._prompt)


class FallbackModel(ModelWrapper):
    """Tries a request's `fallback` models in order, as long as each one before is unavailable.

    `failed_at` is shared by all calls of a process. `report` gets the failed model, the next one, and the cause.
    """

    def __init__(
        self,
        inner: Model,
        endpoint: Endpoint,
        failed_at: dict[Hashable, float],
        report: Callable[[str, str, str], None],
    ) -> None:
        super().__init__(inner)
        self._endpoint, self._failed_at, self._report = endpoint, failed_at, report

    async def complete(self, request: ModelRequest, observer: CallObserver) -> ModelReply:
        own = request["model"] or self._endpoint.default_model
        preferred = list(dict.fromkeys([own, *request.get("fallback", ())]))
        # A model that failed lately goes last, and not out: it may be back when all the others are down.
        waiting = sorted(preferred, key=self._failed_lately)
        causes: list[str] = []
        while True:
            name = waiting.pop(0)
            try:
                reply = await self.inner.complete({**request, "model": name}, observer)
            except MasError as error:
                causes.append(str(error))
                if isinstance(error, ModelUnavailableError):
                    self._failed_at[self._key(name)] = time.monotonic()
                else:
                    # No later model gets this request. One that was passed over does: it may be back, and take it.
                    waiting = [each for each in waiting if preferred.index(each) < preferred.index(name)]
                if not waiting:
                    # The last error keeps its type, by which the kernel knows to send less, or to drop a message.
                    error.args = (" Then ".join(causes),)
                    raise
                self._report(name, waiting[0], causes[-1])
            else:
                self._failed_at.pop(self._key(name), None)
                return reply

    def _key(self, name: str) -> Hashable:
        server = self._endpoint.for_model(name)
        return server.name, server.api_base, server.wire_name(name)

    def _failed_lately(self, name: str) -> bool:
        failed_at = self._failed_at.get(self._key(name))
        return failed_at is not None and time.monotonic() - failed_at < PASS_OVER_S

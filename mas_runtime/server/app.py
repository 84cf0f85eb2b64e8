"""Builds the ASGI app: every protocol's routes, health, metrics, cards, error handling and middleware."""

import asyncio
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from mas_runtime import MasError, __version__
from mas_runtime.core.errors import import_extra
from mas_runtime.core.messages import Json
from mas_runtime.core.threads import in_thread
from mas_runtime.server import a2a_rest, browsing, cards, completions, inbox, rest, schemas, turn_routes, usage
from mas_runtime.server.console import router as console_router
from mas_runtime.server.errors import ApiError, invalid
from mas_runtime.server.middleware import HEALTH, RequestGuard
from mas_runtime.server.responses import AsciiJsonResponse, error_response
from mas_runtime.server.rest import service_and_caller
from mas_runtime.server.service import AgentService
from mas_runtime.server.sessions import shown_name
from mas_runtime.server.stores import RedisBackedStore

router = APIRouter(responses=schemas.ERROR_RESPONSES)
_NO_KEY: Json = {"security": []}


@router.head(HEALTH, include_in_schema=False)
@router.get(HEALTH, openapi_extra=_NO_KEY)
async def health(request: Request) -> Json:
    """`providers` has each provider of models, with false if the latest call to it failed."""
    service, _ = service_and_caller(request)
    redis = {"redis": "ok" if service.store.is_up else "down"} if isinstance(service.store, RedisBackedStore) else {}
    own = {"status": "ok", "agent": service.agent.name, "version": __version__}
    return own | {"providers": service.metrics.providers} | redis


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """Metrics in Prometheus's text format."""
    return Response(
        generate_latest(service_and_caller(request)[0].metrics.registry), media_type="text/plain; version=0.0.4"
    )


@router.get(cards.EARLIER_AGENT_CARD, include_in_schema=False)
@router.get(cards.AGENT_CARD, openapi_extra=_NO_KEY)
async def agent_card(request: Request) -> Json:
    """The A2A card."""
    service, _ = service_and_caller(request)
    return cards.agent_card(service.runtime, _own_url(request), needs_key=service.sign_in.method != "none")


@router.get(cards.OASF_RECORD, openapi_extra=_NO_KEY)
async def oasf_record(request: Request) -> Json:
    """The OASF record."""
    return cards.oasf_record(service_and_caller(request)[0].runtime, _own_url(request))


def _own_url(request: Request) -> str:
    given = service_and_caller(request)[0].options.public_url
    return given.rstrip("/") if given else f"{request.scope['scheme']}://{request.headers['host']}"


class _LazyProtocol:
    """An ASGI app that imports its protocol's SDK at the first request. The SDKs would triple the start-up time."""

    def __init__(self, module: str, service: AgentService) -> None:
        self._module, self._service = module, service
        self._app: asyncio.Future[ASGIApp] = asyncio.get_running_loop().create_future()
        self._serving: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._serving = self._serving or asyncio.create_task(self._load_and_serve())
        await (await asyncio.shield(self._app))(scope, receive, send)

    async def _load_and_serve(self) -> None:
        """Imports the protocol, and keeps its endpoint open for as long as the event loop runs."""
        try:
            module = await in_thread(lambda: import_extra(f"mas_runtime.server.{self._module}", "server", "This route"))
            async with module.endpoint(self._service) as app:
                self._app.set_result(app)
                await asyncio.Event().wait()
        except Exception as error:
            if self._app.done():
                raise
            self._app.set_exception(error)


async def _handle_error(request: Request, error: Exception) -> Response:
    """Turns any exception into the API's JSON error, with secrets redacted."""
    if isinstance(error, RequestValidationError):
        error = invalid(schemas.describe_errors(error.errors()))
    elif isinstance(error, HTTPException):
        cause = {
            400: "the body is not JSON in UTF-8, or is nested too deeply.",
            404: "there is no such route. /docs lists them.",
        }.get(error.status_code, f"{error.detail}.")
        code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "invalid_request")
        error = ApiError(error.status_code, code, cause, headers=dict(error.headers or {}))
    service, caller = service_and_caller(request)
    api_error = service.error_for(error, caller)
    api_error.session = api_error.session and shown_name(api_error.session, caller)
    return error_response(api_error, caller.request_id)


class _AppWithBearerAuth(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the bearer scheme by hand: the middleware checks the key, so no route declares it."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"bearer": []}, *([{}] if self.state.service.sign_in.method == "none" else [])]
        return document


def make_app(service: AgentService, *, on_loopback: bool) -> ASGIApp:
    """The server's ASGI app. `on_loopback` says that it listens on loopback, where the Host header is checked."""
    own = cards.identity(service.runtime)
    app = _AppWithBearerAuth(
        title=own["name"],
        description=own["description"],
        version=own["version"],
        default_response_class=AsciiJsonResponse,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"logs": False},  # Once a tool sets up OpenTelemetry, errors would reach it with their secrets.
        exception_handlers=dict.fromkeys(
            (ApiError, MasError, RequestValidationError, HTTPException, Exception), _handle_error
        ),
    )
    app.state.service = service
    # The routes below a session come first, since a session's name may have slashes in it.
    for each in (turn_routes, browsing, inbox, rest, usage, completions, a2a_rest):
        app.include_router(each.router)
    app.include_router(router)
    if service.options.console:
        app.include_router(console_router)
    mcp = _LazyProtocol("mcp_http", service)
    app.router.routes += [Route("/mcp", mcp), Route("/mcp/", mcp)]
    app.router.routes.append(Route("/a2a", _LazyProtocol("a2a_handler", service), methods=["POST"]))
    guarded = RequestGuard(app, service, on_loopback=on_loopback)
    if not service.options.origins:
        return guarded
    readable = ["x-request-id", "retry-after", "mcp-session-id", completions.IGNORED_HEADER]
    return CORSMiddleware(guarded, service.options.origins, ["*"], ["*"], expose_headers=readable)

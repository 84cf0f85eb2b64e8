"""Routes that only read: who the caller is, their sessions, and a session's trajectory and model requests."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict

from mas_runtime import SetupError
from mas_runtime.core.event_json import trace_view
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json
from mas_runtime.core.threads import in_thread
from mas_runtime.server import schemas
from mas_runtime.server.access import Caller
from mas_runtime.server.errors import ApiError
from mas_runtime.server.responses import AsciiJsonResponse
from mas_runtime.server.rest import service_and_caller, show_session
from mas_runtime.server.sessions import SessionView, list_sessions, read_session, shown_name
from mas_runtime.server.sign_in import Method
from mas_runtime.sessions.summary import SessionFilter, SessionSummary

router = APIRouter(prefix="/v1", responses=schemas.ERROR_RESPONSES)
PAGE_SIZE, MAX_PAGE_SIZE, MAX_EVENTS = 50, 200, 1000
PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]
Status = Literal["ok", "suspended", "running", "unfinished", "interrupted", "failed", "stopped"]
_SEEN_ALREADY = {"turn_start": "query", "turn_end": "answer"}


class _Documented(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Me(_Documented):
    user: str | None
    """The user that the token names. Null without `--jwks`."""
    approver: bool
    """Whether the caller may use `/v1/approvals`."""
    may_inspect: bool
    """Whether the caller may read model requests, and trajectories with their content."""
    sign_in: Method
    """What this server wants as the bearer token."""
    agent: str


class SessionRow(_Documented):
    session: str
    status: Status
    """That of the latest turn. An `unfinished` one has lost its process."""
    user: str | None
    turns: int
    title: str
    """The first 200 characters of the first query."""
    query: str
    """The first 200 characters of the latest query."""
    updated: str


class SessionList(_Documented):
    sessions: list[SessionRow]
    next_cursor: str | None
    """Give it as `cursor` for the next page. Null on the last."""


class Trajectory(_Documented):
    session: str
    with_content: bool
    """If false, the only text in the events is each turn's `query` and `answer`."""
    events: list[Json]
    """As in the event log, oldest first."""
    next_after: int | None
    """Give it as `after` for the next page. Null on the last."""


@router.get("/me")
async def me(request: Request) -> Me:
    """The caller and their rights. A 401's `code` says how to sign in: `invalid_token` or `invalid_api_key`."""
    service, caller = service_and_caller(request)
    return Me(
        user=caller.user,
        approver=caller.may_approve or caller.has_approver_claim,
        may_inspect=caller.may_inspect,
        sign_in=service.sign_in.method,
        agent=service.agent.name,
    )


@router.get("/sessions", responses={200: {"model": SessionList}})
async def own_sessions(
    request: Request,
    status: Status | None = None,
    user: str | None = None,
    cursor: str | None = None,
    limit: PageSize = PAGE_SIZE,
) -> Response:
    """The sessions that the caller may open, the most recently changed first."""
    service, caller = service_and_caller(request)
    where: SessionFilter = {"status": status} if status else {}
    if user or not caller.is_approver:
        where["user"] = caller.acting_as(user)
    page = await list_sessions(service.runtime, where, cursor, limit)
    rows = [summary_json(each, caller) for each in page.sessions if each.status not in ("empty", "damaged")]
    return AsciiJsonResponse({"sessions": rows, "next_cursor": page.cursor})


@router.get("/sessions/{session:path}/trajectory", responses={200: {"model": Trajectory}})
async def trajectory(session: str, request: Request, user: str | None = None, after: int = 0) -> Response:
    """The session's events since any reset whose `seq` is above `after`, up to 1,000 at a time."""
    if not request.scope["raw_path"].endswith(b"/trajectory"):  # An escaped slash is part of a session's name.
        return await show_session(f"{session}/trajectory", request, user)
    service, caller = service_and_caller(request)
    found = await read_session(service.runtime, session, user or None, caller)

    def reply() -> Response:
        with_content = _may_inspect(found, caller)
        start = max(after, _last_reset(found))
        events = [each for each in found.stored.redacted() if each["seq"] > start]
        shown = [
            trace_view(each, with_content=True) if with_content else _outline(each) for each in events[:MAX_EVENTS]
        ]
        next_after = shown[-1]["seq"] if len(events) > MAX_EVENTS else None
        about = {"session": shown_name(found.name, caller), "with_content": with_content}
        return AsciiJsonResponse(about | {"events": shown, "next_after": next_after})

    return await in_thread(reply)


@router.get("/sessions/{session:path}/request")
async def model_request(
    session: str,
    request: Request,
    call: Annotated[str, Query(alias="id", max_length=200)] = "",
    user: str | None = None,
) -> Response:
    """What the model was sent, with `messages` and `tools`. `id` is that of an `llm_call_start` event."""
    from mas_runtime.sessions.requests import request_as_sent

    if not request.scope["raw_path"].endswith(b"/request"):
        return await show_session(f"{session}/request", request, user)
    service, caller = service_and_caller(request)
    found = await read_session(service.runtime, session, user or None, caller)
    if not _may_inspect(found, caller):
        cause = "a request holds the system prompt and tool results, which you may not read here."
        raise ApiError(403, "may_not_inspect", f"{cause} The operator can, with `mas-ctl sessions show --request`.")
    reset = _last_reset(found)
    if any(each["seq"] < reset and each.get("id") == call for each in found.stored.sealed):
        raise ApiError(404, "no_such_request", "that call was made before the session was reset.")
    try:
        return await in_thread(lambda: AsciiJsonResponse(request_as_sent(found.stored, call)))
    except SetupError as error:
        raise ApiError(404, "no_such_request", str(error)) from None


def summary_json(summary: SessionSummary, caller: Caller) -> Json:
    return {
        "session": shown_name(summary.name, caller),
        "status": summary.status,
        "user": summary.user,
        "turns": summary.turns,
        "title": summary.first_query,
        "query": summary.query,
        "updated": datetime.fromtimestamp(summary.updated, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }


def _may_inspect(session: SessionView, caller: Caller) -> bool:
    """Text that governance held back is only for those who could release it, and nobody releases their own."""
    return caller.may_inspect and (caller.may_approve or not any(each.get("held") for each in session.stored.sealed))


def _last_reset(session: SessionView) -> int:
    """Its `seq`, or 0. The turns before it may be another user's."""
    return next((each["seq"] for each in reversed(session.stored.sealed) if each["event"] == "session_reset"), 0)


def _outline(event: Event) -> Json:
    """The event without content, but for what its user has typed or been told."""
    seen = {key: value for key, value in event.items() if key == _SEEN_ALREADY.get(event["event"])}
    return {**trace_view(event, with_content=False, with_identity=True), **seen}

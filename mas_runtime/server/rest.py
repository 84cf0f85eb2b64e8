"""The REST routes: asking (as JSON or Server-Sent Events), sessions, approvals and evaluation."""

import asyncio
import time
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response

from mas_runtime.core.effects import Answer
from mas_runtime.core.messages import Json
from mas_runtime.runtime.variants import Choice
from mas_runtime.server import schemas
from mas_runtime.server.access import CALLER, Caller
from mas_runtime.server.background import is_background
from mas_runtime.server.errors import ApiError, invalid
from mas_runtime.server.outcomes import TurnOutcome, TurnRequest
from mas_runtime.server.request_keys import request_key
from mas_runtime.server.responses import HEARTBEAT, TEXT_SLOT, AsciiJsonResponse, EventStream, frame, text_frames
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.service import AgentService
from mas_runtime.server.sessions import SessionView, find_approval, read_session, shown_name, stored_name
from mas_runtime.server.stored_turns import error_of, was_cut_off

router = APIRouter(prefix="/v1", responses=schemas.ERROR_RESPONSES)
_TAKE_UP_S = 15
_token = text_frames({"type": "token", "text": TEXT_SLOT}, "token")
TURN_RESPONSES: dict[int | str, Json] = {
    200: {"model": schemas.TurnReply, "description": "The answer.", **schemas.STREAMS},
    202: {"model": schemas.TurnReply, "description": "The turn waits for a person, or runs in the background."},
}


def service_and_caller(request: Request) -> tuple[AgentService, Caller]:
    return request.app.state.service, request.scope[CALLER]


def check_query_length(query: str, service: AgentService) -> None:
    if len(query) > (limit := service.options.max_query_chars):
        raise invalid(
            f"query: it is over the limit of {limit} characters. Attach the text, or raise --max-query-chars."
        )


@router.post("/ask", responses=TURN_RESPONSES, openapi_extra=schemas.TAKES_KEY)
async def ask(body: schemas.AskBody, request: Request) -> Response:
    """Run one turn."""
    return await _ask(body, request, streaming=body.stream)


@router.post("/ask/stream", response_class=Response, responses={200: schemas.STREAMS}, openapi_extra=schemas.TAKES_KEY)
async def ask_stream(body: schemas.AskBody, request: Request) -> Response:
    """Run one turn, as events: `start`, then `token`, `reset`, `tool` and `delegation`, and last `done` or `error`."""
    return await _ask(body, request, streaming=True)


@router.post("/sessions/{session:path}/approval", responses=TURN_RESPONSES, openapi_extra=schemas.TAKES_KEY)
async def answer_approval(session: str, body: schemas.ApprovalBody, request: Request) -> Response:
    """Answer all that the session's turn waits for, or `only` one question, and go on with it."""
    service, caller = service_and_caller(request)
    if caller.has_approver_claim and not caller.reviewing:  # The name is another user's, so only the id can find it.
        found = await find_approval(service.runtime, body.approval_id, body.user, caller)
        if found and session in (found[0], shown_name(found[0], caller)):
            session, request.scope[CALLER] = found
    answer: Answer = {"decision": body.decision, "reason": body.reason}
    if body.text is not None:
        if len(body.text) > (limit := service.options.max_query_chars):
            raise invalid(f"text: it is over the limit of {limit} characters. Shorten it, or raise --max-query-chars.")
        answer["text"] = schemas.encodable(body.text)
    return await _resume(session, body, (body.approval_id, answer), request, body.only)


@router.post("/sessions/{session:path}/resume", responses=TURN_RESPONSES, openapi_extra=schemas.TAKES_KEY)
async def resume(session: str, request: Request, body: schemas.ResumeBody | None = None) -> Response:
    """Finish a turn that was interrupted or failed, repeating no finished call."""
    return await _resume(session, body or schemas.ResumeBody(), None, request)


@router.get("/sessions/{session:path}", responses={200: {"model": schemas.SessionReply}})
async def show_session(session: str, request: Request, user: str | None = None) -> Response:
    """The conversation so far, and how its latest turn stands."""
    service, caller = service_and_caller(request)
    found = await read_session(service.runtime, session, user or None, caller)
    # A client that polls would take `interrupted` for the end, so wait until this or another replica has resumed it.
    goes_on, deadline = is_background(found.turn), time.monotonic() + _TAKE_UP_S
    while goes_on and found.turn.status != "running" and was_cut_off(found.turn) and time.monotonic() < deadline:
        goes_on = await service.background.take_up(found.name) and service.has_room
        found = await read_session(service.runtime, session, user or None, caller)
    return session_reply(found, caller)


@router.delete("/sessions/{session:path}", status_code=204)
async def delete_session(session: str, request: Request, user: str | None = None) -> Response:
    """Delete the session."""
    service, caller = service_and_caller(request)
    found = await read_session(service.runtime, session, user or None, caller)  # Refuses another user's session.
    await service.delete_session(found.name)
    return Response(status_code=204)


@router.post("/evaluate")
async def evaluate(body: schemas.EvaluateBody, request: Request) -> Json:
    """`scores` from 0 to 1, and the judge's `feedback`, each by name."""
    from mas_runtime.evals.judge import evaluate_answer

    service, caller = service_and_caller(request)
    given: Json = body.model_dump(exclude_none=True)
    scoring = service.launch(lambda: evaluate_answer(service.runtime, user_id=caller.user, **given))
    if caller.disconnected:
        caller.disconnected.add_done_callback(lambda _: scoring.cancel())
    await asyncio.wait([scoring])
    if scoring.cancelled():
        raise ApiError(503, "interrupted", "the evaluation was interrupted.")
    return service.runtime.secrets.redact(scoring.result())


async def _ask(body: schemas.AskBody, request: Request, *, streaming: bool) -> Response:
    service, caller = service_and_caller(request)
    check_query_length(body.query, service)
    asked = TurnRequest(
        body.query,
        await stored_name(service.runtime, body.session, caller),
        body.user,
        history=None if body.history is None else schemas.as_history(body.history),
        attachments=await schemas.as_parts([schemas.decoded(each) for each in body.attachments]),
        choice=Choice(body.agent_type, body.model, body.max_iterations),
    )
    run = await new_run(request, body.user, streaming=streaming, background=body.background)
    return await reply_to(service.start(asked, caller, "rest", run), caller)


async def _resume(
    name: str, body: schemas.ResumeBody, answering: tuple[str, Answer] | None, request: Request, only: str | None = None
) -> Response:
    service, caller = service_and_caller(request)
    run = await new_run(request, body.user, streaming=body.stream, background=body.background)
    return await reply_to(service.resume(name, body.user, answering, caller, "rest", run, only), caller)


async def new_run(request: Request, user: str | None, *, streaming: bool, background: bool) -> LiveRun:
    """A background turn always streams, since a client may come to follow it."""
    key, at_once = await request_key(request, user), background and not streaming
    return LiveRun(streaming=streaming or background, background=background, replies_at_once=at_once, key=key)


async def reply_to(run: LiveRun, caller: Caller) -> Response:
    run.cancel_on_disconnect(caller)
    if run.replies_at_once:
        return AsciiJsonResponse(reply_body(await run.accepted(), caller), 202)
    if run.streaming:
        await run.begun()
        if run.is_background:
            await run.flush()
        return EventStream(_events(run, caller))
    outcome = await run.outcome()
    return AsciiJsonResponse(reply_body(outcome, caller), 202 if outcome.status == "suspended" else 200)


async def _events(run: LiveRun, caller: Caller) -> AsyncIterator[str]:
    """Yields the run as SSE frames, from `start` to `done` or `error`."""

    def event(fields: Json) -> str:
        return _token(fields["text"]) if fields["type"] == "token" else frame(fields, fields["type"])

    session = shown_name(run.session, caller) if run.is_stored else None
    yield event({"type": "start", "request_id": caller.request_id, "session": session})
    async for updates in run.updates():
        yield "".join(map(event, updates)) or HEARTBEAT
    try:
        yield event({"type": "done", **reply_body(await run.outcome(), caller)})
    except ApiError as api_error:
        yield event({"type": "error", **error_body(api_error, caller)})


def session_reply(session: SessionView, caller: Caller, status: int = 200) -> Response:
    error = error_of(session.turn)
    more = {"messages": session.messages(), "error": error and error.body(caller.request_id)["error"]}
    return AsciiJsonResponse(reply_body(session.outcome(), caller) | more, status)


def error_body(error: ApiError, caller: Caller) -> Json:
    return error.body(caller.request_id) | ({"session": shown_name(error.session, caller)} if error.session else {})


def reply_body(outcome: TurnOutcome, caller: Caller) -> Json:
    body = {"request_id": caller.request_id, **outcome.as_json(to_approver=caller.may_approve)}
    return body | {"session": outcome.session and shown_name(outcome.session, caller)}

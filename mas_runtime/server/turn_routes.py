"""The routes that follow and cancel a session's turn, from any connection and on any replica."""

import re
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response

from mas_runtime.kernel.session import RESUMABLE
from mas_runtime.server import schemas
from mas_runtime.server.cancelling import cancel_turn
from mas_runtime.server.errors import ApiError, invalid
from mas_runtime.server.following import TurnStream
from mas_runtime.server.responses import EventStream
from mas_runtime.server.rest import service_and_caller, session_reply, show_session
from mas_runtime.server.sessions import read_session

router = APIRouter(prefix="/v1", responses=schemas.ERROR_RESPONSES)


@router.get(
    "/sessions/{session:path}/events",
    response_class=Response,
    responses={200: schemas.STREAMS, 204: {"description": "Nothing has happened since `Last-Event-ID`."}},
)
async def session_events(
    session: str, request: Request, user: str | None = None, last_event_id: Annotated[str, Header()] = ""
) -> Response:
    """The latest turn, from its start or from `Last-Event-ID`, with the events of `/v1/ask/stream`."""
    if not request.scope["raw_path"].endswith(b"/events"):  # The slash was escaped, so it is part of a session's name.
        return await show_session(f"{session}/events", request, user)
    if not re.fullmatch(r"[0-9]{0,30}", last_event_id):
        raise invalid("Last-Event-ID: it is no id of this stream. Send the last one that you got, or none.")
    service, caller = service_and_caller(request)
    found = await read_session(service.runtime, session, user or None, caller)
    stream = TurnStream(service, caller, found, int(last_event_id or 0))
    return Response(status_code=204) if stream.is_over else EventStream(stream.frames())


@router.post(
    "/sessions/{session:path}/cancel",
    responses={
        200: {"model": schemas.SessionReply},
        202: {"model": schemas.SessionReply, "description": "The turn stops once its write has finished."},
    },
)
async def cancel(session: str, request: Request, body: schemas.CancelBody | None = None) -> Response:
    """Interrupt the latest turn, whether it runs or waits for a person. No server resumes it by itself."""
    service, caller = service_and_caller(request)
    user = body.user if body else None
    found = await read_session(service.runtime, session, user, caller)
    if found.turn.status not in RESUMABLE:
        raise ApiError(409, "not_cancelable", "that turn has ended already.")
    await cancel_turn(service, found)
    found = await read_session(service.runtime, session, user, caller)
    return session_reply(found, caller, 202 if found.turn.status == "running" else 200)

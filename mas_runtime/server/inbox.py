"""The approvals inbox: lists the turns that wait for an approver, and answers one by its id."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict

from mas_runtime.core.effects import decisions_for
from mas_runtime.core.messages import Json
from mas_runtime.server import rest, schemas
from mas_runtime.server.access import CALLER
from mas_runtime.server.browsing import PAGE_SIZE, PageSize, summary_json
from mas_runtime.server.errors import not_an_approver, not_pending
from mas_runtime.server.responses import AsciiJsonResponse
from mas_runtime.server.sessions import find_approval, list_sessions
from mas_runtime.sessions.summary import SessionFilter

router = APIRouter(prefix="/v1/approvals", responses=schemas.ERROR_RESPONSES)


class Approval(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    approval_id: str
    session: str
    user: str | None
    """Who asked."""
    query: str
    """The first 200 characters of what they asked."""
    updated: str
    pending: list[Json]
    """Each has `id`, `about`, `agent`, `rule`, `reason` and `decisions`, and any `tool`, `args`, `diff` or `text`."""


class ApprovalList(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    approvals: list[Approval]
    next_cursor: str | None
    """Give it as `cursor` for the next page. Only null marks the last: an earlier page may be short, or empty."""


@router.get("", responses={200: {"model": ApprovalList}})
async def list_approvals(
    request: Request, user: str | None = None, cursor: str | None = None, limit: PageSize = PAGE_SIZE
) -> Response:
    """The approvals that the caller may answer, newest first. `user` keeps only those that this user asked for."""
    service, caller = rest.service_and_caller(request)
    if not (caller.may_approve or caller.has_approver_claim):
        raise not_an_approver(caller)
    where: SessionFilter = {"status": "suspended", "user": user} if user else {"status": "suspended"}
    page, approvals = await list_sessions(service.runtime, where, cursor, limit), []
    for each in page.sessions:
        pending = [asked for asked in each.pending.values() if asked["about"] != "question"]
        if pending and (caller.user is None or each.user != caller.user):
            row = summary_json(each, caller)
            shown = [{**asked, "decisions": decisions_for(asked)} for asked in pending]
            fields = {name: row[name] for name in ("session", "user", "query", "updated")}
            approvals.append({"approval_id": each.approval_id, **fields, "pending": shown})
    return AsciiJsonResponse({"approvals": approvals, "next_cursor": page.cursor})


@router.post("/{approval_id}", responses=rest.TURN_RESPONSES, openapi_extra=schemas.TAKES_KEY)
async def answer_by_id(approval_id: str, body: schemas.DecisionBody, request: Request) -> Response:
    """Answer all that a turn waits for, or `only` one question, and go on with it."""
    service, caller = rest.service_and_caller(request)
    found = await find_approval(service.runtime, approval_id, body.user, caller)
    if found is None:
        refusal = not_pending() if caller.may_approve or caller.has_approver_claim else not_an_approver(caller)
        run = await rest.new_run(request, body.user, streaming=body.stream, background=body.background)
        return await rest.reply_to(service.repeat_or_refuse(refusal, caller, "rest", run), caller)
    name, request.scope[CALLER] = found
    answer = schemas.ApprovalBody(approval_id=approval_id, **body.model_dump(exclude_unset=True))
    return await rest.answer_approval(name, answer, request)

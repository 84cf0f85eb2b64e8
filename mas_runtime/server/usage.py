"""The route that reports what the served agent has spent."""

from datetime import date

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict

from mas_runtime.core.threads import in_thread
from mas_runtime.server import schemas
from mas_runtime.server.responses import AsciiJsonResponse
from mas_runtime.server.rest import service_and_caller
from mas_runtime.sessions.ledger import Grouping

router = APIRouter(prefix="/v1", responses=schemas.ERROR_RESPONSES)


class UsageRow(BaseModel):
    """The totals of one user, agent, model or day. Of those four fields, a row has the one that `by` names."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    user: str | None = None
    """Null for the turns that had no user."""
    agent: str | None = None
    model: str | None = None
    day: date | None = None
    """In UTC. A day without a call has no row."""
    total_tokens: int
    cost_usd: float | None
    """Null if a call had no known price."""
    known_cost_usd: float
    """The cost of the calls that had a price."""
    llm_calls: int
    unpriced_calls: int
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int


class UsageReply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    usage: list[UsageRow]
    """Days come in order, and other rows dearest first."""
    by: Grouping
    since: date | None
    everyone: bool
    """Whether the rows cover every user."""


@router.get("/usage", responses={200: {"model": UsageReply}})
async def usage(
    request: Request, by: Grouping = "user", since: date | None = None, user: str | None = None
) -> Response:
    """Tokens and cost, from the day `since` on. An approver sees everyone's, or `user`'s. Others see their own."""
    service, caller = service_and_caller(request)
    if not (is_approver := caller.may_approve or caller.has_approver_claim):
        user = caller.acting_as(user)
    everyone = is_approver and not user
    only = {"entry": service.agent.name} | ({} if everyone else {"user": user})
    ledger, only = service.runtime.resources.meter.ledger, service.runtime.secrets.redact(only)
    rows = await in_thread(lambda: ledger.totals(by, since, **only))
    return AsciiJsonResponse({"usage": rows, "by": by, "since": since and since.isoformat(), "everyone": everyone})

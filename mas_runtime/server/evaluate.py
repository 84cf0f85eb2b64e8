"""Scoring an answer."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import Field

from mas_runtime.core.messages import Json
from mas_runtime.server import schemas
from mas_runtime.server.errors import Refusal
from mas_runtime.server.rest import parties

router = APIRouter(prefix="/v1", responses=schemas.REFUSALS)
# The text metrics run on the event loop.
_Text = Annotated[str, Field(max_length=100_000)]


class EvaluateBody(schemas.Strict):
    query: Annotated[_Text, Field(min_length=1)]
    answer: _Text
    sources: list[schemas.Source] = Field(default_factory=list, max_length=200)
    ground_truth: Annotated[str, Field(max_length=10_000)] | None = None
    judge: bool = True
    """Whether the agent's model scores it too. The text metrics alone cost nothing."""


@router.post("/evaluate")
async def evaluate(body: EvaluateBody, request: Request) -> Json:
    """`scores` from 0 to 1, and the judge's `feedback`, each by name."""
    from mas_runtime.evals.judge import evaluate_answer

    service, caller = parties(request)
    given: Json = body.model_dump(exclude_none=True)
    scoring = service.launch(lambda: evaluate_answer(service.runtime, **given), caller)
    await asyncio.wait([scoring])
    if scoring.cancelled():
        raise Refusal(503, "interrupted", "the evaluation was interrupted.")
    return service.runtime.secrets.redact(scoring.result())

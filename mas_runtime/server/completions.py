"""The Chat Completions routes, with which any OpenAI client can use the agent as if it were a model."""

import json
import re
import time
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from mas_runtime.core.messages import Json, text_of
from mas_runtime.core.nesting import nests_too_deep
from mas_runtime.runtime.variants import ANY_OBJECT, Choice
from mas_runtime.server import schemas
from mas_runtime.server.access import Caller
from mas_runtime.server.chat_questions import continue_turn, with_reference, without_reference
from mas_runtime.server.errors import ApiError, invalid
from mas_runtime.server.outcomes import TurnOutcome, TurnRequest
from mas_runtime.server.request_keys import request_key
from mas_runtime.server.responses import HEARTBEAT, TEXT_SLOT, AsciiJsonResponse, EventStream, frame, text_frames
from mas_runtime.server.rest import service_and_caller
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.service import AgentService

router = APIRouter(prefix="/v1", responses=schemas.ERROR_RESPONSES)
IGNORED_HEADER = "x-mas-ignored"
_MAX_SCHEMA_CHARS, _MAX_SCHEMA_DEPTH = 30_000, 64  # A schema is checked recursively, on the event loop.


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class NamedSchema(BaseModel):
    definition: Json = Field(alias="schema")


class ResponseFormat(BaseModel):
    """Acts as the agent's `output_schema` for this turn."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class CompletionBody(BaseModel):
    """The manifest decides all else. Other fields have no effect, and the header `X-MAS-Ignored` names them."""

    model_config = ConfigDict(extra="allow")

    messages: Annotated[
        schemas.Many[schemas.ChatMessage], Field(min_length=1, examples=[[{"role": "user", "content": "Hi"}]])
    ]
    model: schemas.Name | None = None
    user: Annotated[str, Field(max_length=schemas.MAX_NAME)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Annotated[int, Field(ge=1, le=1)] | None = None
    response_format: ResponseFormat | None = None


@router.get("/models")
async def models(request: Request) -> Json:
    """The models and patterns that a caller may pick. `data` lists the agent too, for OpenAI's clients."""
    service, _ = service_and_caller(request)
    offered, data = service.variants, list(_listed(service).values())
    return {"object": "list", "data": data, "models": offered.models, "agent_types": offered.patterns}


@router.get("/models/{name:path}")
async def one_model(name: str, request: Request) -> Json:
    """One entry of the `data` list of `/v1/models`."""
    if entry := _listed(service_and_caller(request)[0]).get(name):
        return entry
    raise ApiError(404, "not_found", f"the model {name[:80]!r} is not on offer. /v1/models lists those that are.")


def _listed(service: AgentService) -> dict[str, Json]:
    names = [service.agent.name, *service.variants.models]
    return {name: {"id": name, "object": "model", "created": 0, "owned_by": "mas-ctl"} for name in names}


@router.post("/chat/completions", responses={200: schemas.STREAMS}, openapi_extra=schemas.TAKES_KEY)
async def chat_completions(body: CompletionBody, request: Request) -> Response:
    """Answer the last message. The agent runs its own tools."""
    service, caller = service_and_caller(request)
    extra = {key: value for key, value in (body.model_extra or {}).items() if value not in (None, [], {})}
    # Many clients offer their tools with every request. Only one that insists on a call cannot be served.
    for field in ("tool_choice", "function_call"):
        if extra.get(field, "auto") not in ("auto", "none"):
            raise invalid(f"{field}: this agent runs its own tools, and calls none of yours. Leave it out.")
    # Many clients hard-code a model's name, so an unknown one selects the agent's own model.
    model = body.model if body.model != service.agent.name and body.model in service.variants.models else None
    ignored = [*(["model"] if body.model not in (model, service.agent.name) else []), *extra]
    headers = (
        {IGNORED_HEADER: ", ".join(re.sub(r"[^\w.-]", "?", key[:40], flags=re.A) for key in ignored[:40])}
        if ignored
        else {}
    )
    uses_tools = service.agent.is_team or bool(service.agent.tools or service.agent.skills or service.agent.memory)
    ask = _as_ask(body, model)
    # JSON is sent in one piece once it is checked, since no other text may come before it.
    streaming = bool(body.stream) and not ask.choice.output_schema
    key = await request_key(request, ask.user, may_imply=uses_tools)
    run = LiveRun(streaming=streaming, delay_preamble=uses_tools, key=key)
    run = await continue_turn(service, body.messages, ask, caller, run) or service.start(ask, caller, "openai", run)
    run.cancel_on_disconnect(caller)
    # A client that parses the content would fail on a notice that the turn is waiting.
    notice_field = "refusal" if ask.choice.output_schema else "content"
    head = {"id": f"chatcmpl-{caller.request_id}", "created": int(time.time()), "model": model or service.agent.name}
    if body.stream:
        await run.begun()
        # Clients shorten their history when they get 400, so the status waits for the model's first response.
        await run.first_update()
        if run.task.done() and (refusal := run.api_error()) and refusal.status == 400:
            raise refusal
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return EventStream(_chunks(run, head, caller, with_usage, notice_field), headers=headers)
    outcome = await run.outcome()
    text_field = notice_field if outcome.status == "suspended" else "content"
    message = {"role": "assistant", "content": None, "refusal": None, text_field: with_reference(outcome)}
    choice = {"index": 0, "message": message, "finish_reason": outcome.finish_reason, "logprobs": None}
    whole = {"object": "chat.completion", "choices": [choice], "usage": _usage(outcome), "mas": _details(outcome)}
    return AsciiJsonResponse(head | whole, headers=headers)


def _as_ask(body: CompletionBody, model: str | None) -> TurnRequest:
    *earlier, last = map(without_reference, schemas.as_history(body.messages))
    if last["role"] != "user":
        raise invalid("messages: the last one must be the user's.")
    parts = [part for part in last["content"] if part["type"] != "text"] if isinstance(last["content"], list) else []
    choice = Choice(model=model, output_schema=_output_schema(body.response_format))
    return TurnRequest(text_of(last), None, body.user or None, earlier or None, parts, choice)


def _output_schema(wanted: ResponseFormat | None) -> str | None:
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return json.dumps(ANY_OBJECT)
    if wanted.json_schema is None:
        raise invalid("response_format: the type json_schema needs the field json_schema, with a schema in it.")
    schema = wanted.json_schema.definition
    if (
        nests_too_deep(schema, _MAX_SCHEMA_DEPTH)
        or len(text := json.dumps(schema, ensure_ascii=False)) > _MAX_SCHEMA_CHARS
    ):
        limits = f"{_MAX_SCHEMA_CHARS} characters or {_MAX_SCHEMA_DEPTH} levels"
        raise invalid(f"response_format: the schema is over the limit of {limits}. Simplify it.")
    return text


async def _chunks(run: LiveRun, head: Json, caller: Caller, with_usage: bool, notice_field: str) -> AsyncIterator[str]:
    """Yields the run as `chat.completion.chunk` frames."""
    head = head | {"object": "chat.completion.chunk"}

    def chunk(delta: Json, finish: str | None = None, **more: object) -> Json:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more}

    content = text_frames(chunk({"content": TEXT_SLOT}))
    if caller.disconnected and not caller.disconnected.done():
        run.retry_gap_s = 0  # No client retries a stream that it has begun to read.
    yield frame(chunk({"role": "assistant", "content": ""}))
    async for updates in run.updates():
        # Streamed text cannot be taken back, so a reset becomes a blank line.
        texts = [each.get("text", "\n\n") for each in updates if each["type"] in ("token", "reset")]
        yield "".join(map(content, texts)) or HEARTBEAT
    try:
        outcome = await run.outcome()
    except ApiError as api_error:
        yield frame(api_error.body(caller.request_id))
        return
    waiting = frame(chunk({notice_field: with_reference(outcome)})) if outcome.status == "suspended" else ""
    usage = frame(head | {"choices": [], "usage": _usage(outcome)}) if with_usage else ""
    yield waiting + frame(chunk({}, outcome.finish_reason, mas=_details(outcome))) + usage + "data: [DONE]\n\n"


def _usage(outcome: TurnOutcome) -> Json:
    names = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens", "total_tokens": "total_tokens"}
    return {theirs: outcome.usage[ours] for theirs, ours in names.items()}


def _details(outcome: TurnOutcome) -> Json:
    """The response's `mas` field, for what Chat Completions has no place for."""
    return {name: getattr(outcome, name) for name in ("status", "session", "sources", "tools_called", "cached")}

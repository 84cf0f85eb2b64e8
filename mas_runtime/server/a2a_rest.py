"""Plain HTTP routes to submit, poll and cancel A2A tasks, for clients that do not speak JSON-RPC."""

from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from mas_runtime.core.errors import import_extra
from mas_runtime.core.messages import Json
from mas_runtime.core.threads import in_thread
from mas_runtime.server import schemas
from mas_runtime.server.errors import ApiError
from mas_runtime.server.outcomes import TurnRequest
from mas_runtime.server.request_keys import request_key
from mas_runtime.server.responses import AsciiJsonResponse
from mas_runtime.server.rest import check_query_length, service_and_caller
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.service import AgentService

if TYPE_CHECKING:
    from mas_runtime.server.a2a_handler import A2aHandler
    from mas_runtime.server.a2a_tasks import LiveTask

router = APIRouter(prefix="/a2a/tasks", responses=schemas.ERROR_RESPONSES)


class TaskBody(schemas.StrictModel):
    query: Annotated[str, Field(min_length=1, examples=["What is 17 times 23?"])]
    """Up to 2000 characters, unless the server was given another limit."""
    context_id: schemas.Name | None = Field(None, alias="contextId")
    """Starts or continues a conversation."""
    user: schemas.Name | None = None
    """Whose task it is. With `--jwks`, the token says that."""
    attachments: schemas.Many[schemas.Attachment] = Field(default_factory=list, max_length=schemas.MAX_FILES)


class TaskReply(BaseModel):
    """A task, as A2A 1.0 defines it."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    context_id: str = Field(alias="contextId")
    status: Json
    """Its `state` is `TASK_STATE_` and one of `WORKING`, `INPUT_REQUIRED`, `COMPLETED`, `FAILED` and `CANCELED`."""
    artifacts: list[Json] = []
    """The answer is `artifacts[0].parts[0].text`."""
    history: list[Json] = []
    metadata: Json = {}
    """The `sources` and `tools_called` of a completed task."""


@router.post("", status_code=202, response_model=TaskReply, openapi_extra=schemas.TAKES_KEY)
async def submit_task(body: TaskBody, request: Request) -> Response:
    """Start a task, and return without waiting for its answer."""
    service, caller = service_and_caller(request)
    check_query_length(body.query, service)
    files = await schemas.as_parts([schemas.decoded(each) for each in body.attachments])
    ask = TurnRequest(body.query, user=caller.acting_as(body.user), attachments=files)
    run = LiveRun(key=await request_key(request, body.user))
    live = await (await _handler(service)).submit(ask, body.context_id or "", caller, run)
    return AsciiJsonResponse(live.as_json(), 202)


@router.get("/{task}", response_model=TaskReply)
async def show_task(task: str, request: Request, user: str | None = None) -> Response:
    """The task's status and, once it has completed, its answer."""
    return AsciiJsonResponse((await _find(task, user, request)).as_json())


@router.delete("/{task}", response_model=TaskReply)
async def cancel_task(task: str, request: Request, user: str | None = None) -> Response:
    """Cancel a task that is running or waiting."""
    live = await _find(task, user, request)
    if not live.is_working and not live.is_waiting:
        raise ApiError(409, "not_cancelable", "that task has ended. GET gives its result.")
    await (await _handler(service_and_caller(request)[0])).cancel(live)
    return AsciiJsonResponse(live.as_json())


async def _find(task: str, user: str | None, request: Request) -> "LiveTask":
    """As with sessions, another user's task is refused like one that does not exist."""
    service, caller = service_and_caller(request)
    live, user = service.tasks.get(task), caller.acting_as(user)
    if live is None or (live.user != user and not caller.is_approver):
        raise ApiError(404, "no_such_task", f"this server holds no task {task[:80]!r} for this user.")
    await (await _handler(service)).refresh(live)
    return live


async def _handler(service: AgentService) -> "A2aHandler":
    """Imports the A2A SDK on use and on a thread, since that takes about a second."""
    module = await in_thread(lambda: import_extra("mas_runtime.server.a2a_handler", "server", "This route"))
    handler: A2aHandler = module.A2aHandler(service)
    return handler

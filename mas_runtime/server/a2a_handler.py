"""The server's A2A 1.0 methods. The A2A SDK parses and writes the JSON-RPC around them."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any, NoReturn, cast

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.routes.common import DefaultServerCallContextBuilder
from a2a.server.tasks import InMemoryTaskStore
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import request_response
from starlette.types import ASGIApp

from mas_runtime import MasError
from mas_runtime.core.effects import Answer
from mas_runtime.core.messages import Json, Message
from mas_runtime.kernel.session import RESUMABLE
from mas_runtime.server.a2a_tasks import LiveTask, Update
from mas_runtime.server.access import CALLER, Caller
from mas_runtime.server.cancelling import cancel_turn
from mas_runtime.server.errors import ApiError
from mas_runtime.server.outcomes import TurnRequest, turn_id
from mas_runtime.server.request_keys import given_key
from mas_runtime.server.runs import LiveRun
from mas_runtime.server.schemas import APPROVAL_DECISIONS, MAX_NAME, MAX_REASON, as_parts
from mas_runtime.server.service import AgentService
from mas_runtime.server.sessions import read_session, stored_name

_KEPT_TASKS, _KEPT_BYTES = 1000, 64_000_000
_DECISION_SYNONYMS = {"yes": "approve", "y": "approve", "no": "deny", "n": "deny"}
_PARSE_ERROR, _INVALID_REQUEST = -32700, -32600
_VERSION = "a2a-version"
_USERS = "mas.users"
_NOT_WAITING = "that task waits for nothing. Send the message with only its contextId."
_ASKING_AGAIN = "Your answer was not applied, since it may have been meant for an earlier question. "


class A2aHandler(RequestHandler):
    """Replaces the SDK's default handler, which keeps every task for ever and lists them all to any caller."""

    def __init__(self, service: AgentService) -> None:
        self._service, self._tasks = service, service.tasks
        self._shows_pending = not (service.keys.approver or service.options.jwks)

    async def submit(self, ask: TurnRequest, context_id: str, caller: Caller, run: LiveRun) -> LiveTask:
        """Starts a task that outlives its request, for the REST routes. Raises ApiError."""
        message = types.Message(message_id=run.id, role=types.Role.ROLE_USER, parts=[types.Part(text=ask.query)])
        message.context_id = context_id
        return await self._start(ask, message, dataclasses.replace(caller, disconnected=None), run)

    async def cancel(self, live: LiveTask) -> None:
        """Cancels the stored turn too. Otherwise its approval would stay in the inbox, and could still run the call."""
        with contextlib.suppress(ApiError):  # The flavour stores no turns, or the session has been deleted.
            session = await read_session(self._service.runtime, live.session, live.user, Caller())
            if live.task.id.endswith(turn_id(session.turn.start)) and session.turn.status in RESUMABLE:
                await cancel_turn(self._service, session)
        await self.refresh(live)
        await live.cancel()

    @validate_request_params
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        waits = not params.configuration.return_immediately
        live = await self._accept(params, context, streaming=False, cancel_on_disconnect=waits)
        if waits:
            await live.wait_until_idle()
        return apply_history_length(live.snapshot(), params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        live = await self._accept(params, context, streaming=True, cancel_on_disconnect=False)
        async for update in live.updates():
            yield apply_history_length(update, params.configuration) if isinstance(update, types.Task) else update

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        live = await self._find(params.id, context)
        if not live.is_working and not live.is_waiting:
            raise errors.UnsupportedOperationError("that task has ended. GetTask gives its result.")
        async for update in live.updates():
            yield update

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        validate_history_length(params)
        return apply_history_length((await self._find(params.id, context)).snapshot(), params)

    @validate_request_params
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        if not params.context_id:
            raise errors.InvalidParamsError(
                "give a contextId. Callers share a key, so tasks are listed only by context."
            )
        validate_history_length(params)
        if params.HasField("page_size"):
            validate_page_size(params.page_size)
        pages = InMemoryTaskStore()
        for live in self._in_context(params.context_id):
            if _may_see(live, context):
                await pages.save(apply_history_length(live.task, params), context)
        return await pages.list(params, context)

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        live = await self._find(params.id, context)
        if not live.is_working and not live.is_waiting:
            raise errors.TaskNotCancelableError("that task has ended.")
        with self._as_a2a_errors(context):
            await self.cancel(live)
        return live.snapshot()

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("there is only the public card.")

    async def _accept(
        self,
        params: types.SendMessageRequest,
        context: ServerCallContext,
        *,
        streaming: bool,
        cancel_on_disconnect: bool,
    ) -> LiveTask:
        """Starts a task for a new message, or applies a message to the waiting task that it names."""
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        caller: Caller = context.state[CALLER]
        if not cancel_on_disconnect:  # The client can collect the result later, by the task's id.
            caller = dataclasses.replace(caller, disconnected=None)
        message = params.message
        with self._as_a2a_errors(context):
            if message.task_id and message.context_id and message.task_id not in self._tasks:
                live, is_same_question = await self._restore(message, context)
                if not is_same_question:
                    return live
            # Not the whole message: clients give each attempt a new `messageId`.
            content = ["a2a", message.task_id, message.context_id, *map(MessageToDict, message.parts)]
            key = given_key(self._service.agent.name, caller, _user(context), content)
            run = LiveRun(streaming=streaming, delay_preamble=True, key=key)
            if message.task_id:
                return await self._answer(message, context, caller, run)
            return await self._start(await _as_ask(message, _user(context)), message, caller, run)

    @contextlib.contextmanager
    def _as_a2a_errors(self, context: ServerCallContext) -> Iterator[None]:
        """The SDK would send any other exception's text as it is, with the server's paths."""
        try:
            yield
        except (ApiError, MasError) as error:
            shown = self._service.error_for(error, context.state[CALLER])
            raise (errors.InvalidParamsError if shown.status < 500 else errors.InternalError)(shown.message) from None

    async def _start(self, ask: TurnRequest, message: types.Message, caller: Caller, run: LiveRun) -> LiveTask:
        """Starts a turn in the message's context, or in a new one, and returns its task."""
        service, context_id = self._service, message.context_id
        earlier = self._in_context(context_id)
        if caller.user:  # Like their session names, signed-in users' context ids are their own.
            earlier = [each for each in earlier if each.user == caller.user]
        if any(each.user != ask.user for each in earlier):
            cause = "that context belongs to another user. Leave contextId out, or use another."
            raise ApiError(409, "session_taken", cause)
        if service.runtime.plan.telemetry.journal:
            ask = dataclasses.replace(ask, session=await stored_name(service.runtime, context_id or None, caller))
        else:  # The flavour keeps conversations off the disk, so the tasks in memory are all there is.
            ask = dataclasses.replace(ask, history=_as_history(earlier) or None)
        # Skip the cache: a cached answer is in no session, so the context's next message would lack it.
        caller = dataclasses.replace(caller, skip_cache=caller.skip_cache or service.runtime.plan.telemetry.journal)
        run = service.start(ask, caller, "a2a", run)
        run.cancel_on_disconnect(caller)
        await run.begun()
        live = self._tasks.get(run.task_id) or LiveTask(
            run.task_id, context_id or run.session, ask, run.session, shows_pending=self._shows_pending
        )
        live.begin(run, message)
        self._keep(live)
        return live

    async def _restore(self, message: types.Message, context: ServerCallContext) -> tuple[LiveTask, bool]:
        """Rebuilds a waiting task from its stored session: after a restart, or on another replica.

        Also returns whether the open question is certainly the one that the client saw. If not, the task asks it again.
        """
        service = self._service
        try:
            session = await read_session(service.runtime, message.context_id, _user(context), context.state[CALLER])
        except ApiError:
            raise errors.TaskNotFoundError from None
        outcome, is_same_turn = session.outcome(), message.task_id.endswith(turn_id(session.turn.start))
        if outcome.status != "suspended":
            raise errors.UnsupportedOperationError(_NOT_WAITING) if is_same_turn else errors.TaskNotFoundError
        is_same_question = is_same_turn and session.has_waited_once
        ask = TurnRequest(outcome.query, user=session.turn.start.get("user"))
        live = LiveTask(message.task_id, message.context_id, ask, session.name, shows_pending=self._shows_pending)
        live.settle(outcome, note="" if is_same_question else _ASKING_AGAIN)
        if message.task_id not in self._tasks:  # A concurrent request may have restored it meanwhile.
            self._keep(live)
        return live, is_same_question

    async def _answer(
        self, message: types.Message, context: ServerCallContext, caller: Caller, run: LiveRun
    ) -> LiveTask:
        """Resumes a waiting task with the decision or the answer in the message."""
        known = self._tasks.get(message.task_id)
        seen = known and known.outcome
        live = await self._find(message.task_id, context)
        # As over REST, a message that names no user cannot answer for a user's turn.
        if _user(context) != live.user and not caller.is_approver:
            raise errors.InvalidParamsError("that task belongs to a user. Send the metadata.user that it began with.")
        if message.context_id not in ("", live.task.context_id):
            raise errors.InvalidParamsError("that task is in another context.")
        if live.is_waiting and seen and seen.session and seen.approval_id:
            only = seen.question["id"] if seen.question else None
            answering = seen.approval_id, _as_reply(message) if only else _as_answer(message)
            run = self._service.resume(seen.session, live.user, answering, caller, "a2a", run, only)
        elif run.key:
            run = self._service.repeat_or_refuse(ApiError(409, "not_pending", _NOT_WAITING), caller, "a2a", run)
        else:
            raise errors.UnsupportedOperationError(_NOT_WAITING)
        run.cancel_on_disconnect(caller)
        await run.begun()
        live.begin(run, message)
        self._keep(live)
        return live

    async def _find(self, task_id: str, context: ServerCallContext) -> LiveTask:
        """Looks up a task in memory. Another user's task is refused like one that does not exist."""
        live = self._tasks.get(task_id)
        if live is None or not _may_see(live, context):
            raise errors.TaskNotFoundError
        with self._as_a2a_errors(context):
            await self.refresh(live)
        return live

    async def refresh(self, live: LiveTask) -> None:
        """Updates a waiting task whose question was answered meanwhile over REST, or with `mas-ctl resume`."""
        if live.is_waiting and (before := live.outcome) and before.session:
            with contextlib.suppress(ApiError):
                now = (await read_session(self._service.runtime, before.session, live.user, Caller())).outcome()
                moved = now.status != "running" and now.approval_id != before.approval_id
                if now.turn == before.turn and moved and live.is_waiting:
                    live.settle(now)

    def _in_context(self, context_id: str) -> list[LiveTask]:
        return [each for each in self._tasks.values() if each.task.context_id == context_id] if context_id else []

    def _keep(self, live: LiveTask) -> None:
        """Stores a task, and evicts the oldest ones that are not running while there are too many."""
        self._tasks[live.task.id] = live
        while len(self._tasks) > _KEPT_TASKS or sum(each.size for each in self._tasks.values()) > _KEPT_BYTES:
            oldest = next((key for key, each in self._tasks.items() if not each.is_working), None)
            if oldest is None:
                break
            del self._tasks[oldest]


def _user(context: ServerCallContext) -> str | None:
    """The user that the token or the request names, if any."""
    caller: Caller = context.state[CALLER]
    if caller.user:
        return caller.user
    named = [each for each in context.state[_USERS] if each not in (None, "")]
    if not all(isinstance(each, str) and len(each) <= MAX_NAME for each in named):
        raise errors.InvalidParamsError(f"metadata.user must be text of up to {MAX_NAME} characters.")
    if len(set(named)) > 1:
        raise errors.InvalidParamsError("the URL and the metadata name different users. Name one.")
    return named[0] if named else None


def _may_see(live: LiveTask, context: ServerCallContext) -> bool:
    """Whether the caller may read a task. If the request names no user, knowing the task's id is enough.

    GetTask and ListTasks have no field for a user.
    """
    return _user(context) in (None, live.user) or context.state[CALLER].is_approver


def _users_in(request: Request, body: Json) -> list[object]:
    """Every user that the request names. Read from the raw JSON, since the SDK drops some metadata of A2A 0.3."""

    def field(holder: object, name: str) -> object:
        return holder.get(name) if isinstance(holder, dict) else None

    params = body.get("params")
    return [*request.query_params.getlist("user"), field(field(field(params, "message") or params, "metadata"), "user")]


async def _as_ask(message: types.Message, user: str | None) -> TurnRequest:
    if any(part.HasField("url") for part in message.parts):
        raise errors.ContentTypeNotSupportedError("this agent fetches no file by URL. Send its bytes as a raw part.")
    files = [(part.filename or "file", part.raw) for part in message.parts if part.HasField("raw")]
    return TurnRequest(_text_of(message), user=user, attachments=await as_parts(files))


def _text_of(message: types.Message) -> str:
    """The message's text parts, and its data parts as JSON."""
    return "\n".join(
        part.text if part.HasField("text") else json.dumps(MessageToDict(part.data), ensure_ascii=False, sort_keys=True)
        for part in message.parts
        if part.HasField("text") or part.HasField("data")
    )


def _as_history(tasks: list[LiveTask]) -> list[Message]:
    history: list[Message] = []
    for each in tasks:
        if each.outcome and each.outcome.status == "ok":
            history += [{"role": "user", "content": each.query}, {"role": "assistant", "content": each.outcome.answer}]
    return history


def _as_reply(message: types.Message) -> Answer:
    """The answer to a tool's question. Any text may be one, even "deny", so declining takes a data part."""
    if any(part.HasField("raw") or part.HasField("url") for part in message.parts):
        raise errors.ContentTypeNotSupportedError("the task waits for an answer, which can only be text or data.")
    if [MessageToDict(part.data) for part in message.parts] == [{"decision": "deny"}]:
        return {"decision": "deny"}
    return {"decision": "answer", "text": _text_of(message)}


def _as_answer(message: types.Message) -> Answer:
    """Parses `DECISION` or `DECISION: REASON`. Anything else, such as "Yes, but only half", is refused."""
    word, _, reason = " ".join(part.text for part in message.parts).partition(":")
    word = word.strip().rstrip(".!").lower()
    decision = _DECISION_SYNONYMS.get(word, word)
    if decision not in APPROVAL_DECISIONS:
        raise errors.InvalidParamsError(f"the task waits for a decision. Send one of: {', '.join(APPROVAL_DECISIONS)}.")
    if len(reason.strip()) > MAX_REASON:
        raise errors.InvalidParamsError(f"the reason is over the limit of {MAX_REASON} characters. Shorten it.")
    return {"decision": decision, "reason": reason.strip()}


class _WithCaller(DefaultServerCallContextBuilder):
    """Adds the `Caller`, the named users and the protocol version to the SDK's call context."""

    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state[CALLER], context.state[_USERS] = request.scope[CALLER], request.scope[_USERS]
        # The SDK takes a request without the header for 0.3, and then refuses the methods that only 1.0 has.
        if not request.headers.get(_VERSION):
            context.state["headers"][_VERSION] = request.scope[_VERSION]
        return context


async def _body_error(request: Request) -> tuple[int, str] | None:
    """The JSON-RPC error code and message for a malformed body, or None.

    Python's JSON parser accepts NaN and lone surrogates, with which the SDK could not write its response.
    """
    try:
        body = await request.json()  # Starlette caches this, so the SDK can read it again.
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return _PARSE_ERROR, "the body is not JSON in UTF-8, or is nested too deeply."
    if not isinstance(body, dict) or body.get("jsonrpc") != "2.0" or not isinstance(body.get("method"), str):
        return _INVALID_REQUEST, 'the body must be one JSON-RPC request: an object with "jsonrpc": "2.0" and a method.'
    return None


@contextlib.asynccontextmanager
async def endpoint(service: AgentService) -> AsyncIterator[ASGIApp]:
    """Yields the ASGI app for `/a2a`."""
    route = create_jsonrpc_routes(A2aHandler(service), "/a2a", _WithCaller(), enable_v0_3_compat=True)[0]

    async def reply(request: Request) -> Response:
        if fault := await _body_error(request):
            return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": fault[0], "message": fault[1]}}, 400)
        body = await request.json()
        request.scope[_VERSION] = "0.3" if "/" in body["method"] else "1.0"
        request.scope[_USERS] = _users_in(request, body)
        for named in request.scope[_USERS]:
            request.scope[CALLER].acting_as(named)  # Before the SDK, which gives every error the status 200.
        return cast(Response, await route.endpoint(request))

    yield request_response(reply)

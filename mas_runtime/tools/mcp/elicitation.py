"""Passes an MCP server's questions (elicitation) to the user, by pausing the call as `ask_user` does.

Up to protocol 2025-11-25, a server sends `elicitation/create` and holds the call open. That call is kept in a task of
this process until the answer comes. From 2026-07-28, the server ends the request with an `input_required` result, and
is sent the answers together with that result's `requestState`, which any process can do.
"""

from __future__ import annotations

import asyncio
import dataclasses
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any

from mas_runtime.core.messages import Json, digest
from mas_runtime.core.tools import PAUSED, Ask, ToolInput, ToolResult, UserReply

MAX_WAIT_S = 3600
"""How long an open call is kept while nobody answers."""
_INVALID_PARAMS = -32602
_CANCEL = {"action": "cancel"}
_EMPTY_RESULT = {"resultType": "complete", "content": []}
_CANNOT_CONTINUE: ToolResult = {"status": "ok", "content": PAUSED, "cannot_continue": True}
_TOO_LATE = "\n[The call had ended before the user's answer reached it.]"
_KEPT_KEYWORDS = {"title": str, "description": str, "format": str, "minimum": int | float, "maximum": int | float}

_CURRENT: ContextVar[_Call | None] = ContextVar("mcp_call", default=None)


class _Call:
    """One tool call, with what passes between it and the user."""

    def __init__(self, server: str, replies: list[UserReply], continuation: Json | None) -> None:
        self.by, self.continuation = f"mcp:{server}", continuation
        self.replies = list(replies)
        """Answers that the user has already given for this call. Each is used once."""
        self.outcome: ToolResult | None = None
        """Takes the place of the call's result, if it has to pause or cannot go on."""
        self.was_cancelled = False
        self.asked = asyncio.Event()
        self.form: tuple[Ask, asyncio.Future[Json]] | None = None
        """The question that the server holds the call open for, and where its answer goes."""

    def take_response(self, form: str) -> Json | None:
        """The MCP response to the form with this digest, if the user has answered it."""
        reply = next((each for each in self.replies if each["to"] == form), None)
        if reply is None:
            return None
        self.replies.remove(reply)
        value = reply.get("value", False)
        return (
            {"action": "decline"} if value is False else {"action": "accept", "content": {} if value is True else value}
        )


class PausableCalls:
    """Runs calls so that they can pause for the user, and keeps those that a server holds open meanwhile."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[_Call, asyncio.Task[ToolResult], asyncio.TimerHandle]] = {}

    async def run(
        self, server: str, given: ToolInput | None, send: Callable[[], Coroutine[Any, Any, ToolResult]]
    ) -> ToolResult:
        """Makes the call with `send`, or continues the one that `given` names. Returns its result or its question."""
        replies, continuation = (given["replies"], given.get("continuation")) if given else ([], None)
        if continuation and "open_call" in continuation:
            return await self._continue(continuation["open_call"], replies[-1:])
        call = _Call(server, replies[-len(continuation["forms"]) :] if continuation else replies, continuation)

        async def send_as_call() -> ToolResult:
            _CURRENT.set(call)
            return await send()

        return await self._result_or_question(call, asyncio.create_task(send_as_call()))

    async def _continue(self, key: str, replies: list[UserReply]) -> ToolResult:
        if key not in self._open:
            return _CANNOT_CONTINUE
        call, task, expiry = self._open.pop(key)
        expiry.cancel()
        call.replies = replies
        if call.form and not task.done() and (response := call.take_response(digest(call.form[0]))):
            call.form[1].set_result(response)
            call.form = None
            return await self._result_or_question(call, task)
        result = await self._result_or_question(call, task)
        if result.get("no_reply"):
            return _CANNOT_CONTINUE
        return result if "asks" in result else result | {"content": result["content"] + _TOO_LATE}

    async def _result_or_question(self, call: _Call, task: asyncio.Task[ToolResult]) -> ToolResult:
        task.add_done_callback(lambda _: call.asked.set())
        try:
            while not task.done() and not call.form:
                call.asked.clear()
                await call.asked.wait()
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])  # The SDK tells the server that the call is cancelled.
            raise
        if task.done() or not call.form:
            return call.outcome or task.result()
        key = os.urandom(16).hex()
        expiry = asyncio.get_running_loop().call_later(MAX_WAIT_S, lambda: self._open.pop(key)[1].cancel())
        self._open[key] = call, task, expiry
        return {"status": "ok", "content": PAUSED, "asks": [call.form[0]], "continuation": {"open_call": key}}


class Elicitations:
    """The SDK client's elicitation callback and middleware, for one session."""

    def __init__(self) -> None:
        _CURRENT.set(None)  # The session's task has a copy of the context of whichever call restarted the server.
        self._running: list[_Call] = []
        self._unclaimed = 0
        self._changed = asyncio.Event()

    async def middleware(self, message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
        """Tracks the running calls, adds the user's answers to a continued one, and stops at `input_required`."""
        from mcp.shared.exceptions import MCPError

        call = _CURRENT.get()
        if call is None or message.method != "tools/call":
            return await call_next(message)
        if continuation := call.continuation:
            responses = {key: call.take_response(form) for key, form in continuation["forms"].items()}
            params = {**message.params, **continuation["params"], "inputResponses": responses}
            message, call.continuation = dataclasses.replace(message, params=params), None
        self._running.append(call)
        try:
            result = await call_next(message)
        except asyncio.CancelledError:
            call.was_cancelled = True
            raise
        except MCPError as error:
            # This is how a server refuses a state that has expired, or that it gave out before a restart.
            if not continuation or error.code != _INVALID_PARAMS:
                raise
            call.outcome = _CANNOT_CONTINUE
        finally:
            self._running.remove(call)
            self._changed.set()
        call.outcome = call.outcome or _pause_for(call, result)
        return _EMPTY_RESULT if call.outcome else result

    async def callback(self, context: object, params: Any) -> Any:
        """Answers `elicitation/create`, with an answer that the user has given already or else once they have."""
        from mcp import types

        call = _CURRENT.get() or await self._asking_call()
        if call is None or call.form:
            return types.ElicitResult.model_validate(_CANCEL)
        ask = _as_ask(call.by, params.model_dump(by_alias=True))
        if (response := call.take_response(digest(ask))) is None:
            call.form = form = ask, asyncio.get_running_loop().create_future()
            call.asked.set()
            try:
                response = await form[1]
            finally:
                call.form = None if call.form is form else call.form
        return types.ElicitResult.model_validate(response)

    async def _asking_call(self) -> _Call | None:
        """The call that a question belongs to, or None if that cannot be told.

        Over stdio and SSE, a question does not name its call, and a wrong guess could show it to another user. The call
        that asks cannot end without its answer, so this waits until it is the only one left.
        """
        possible = [each for each in self._running if not each.form]
        self._unclaimed += 1
        try:
            while not any(each.was_cancelled for each in possible):  # The question may have been that call's.
                left = [each for each in possible if each in self._running and not each.form]
                if len(left) <= self._unclaimed:  # With as many questions as calls, none of them will end.
                    return left[0] if len(left) == 1 else None
                self._changed.clear()
                await self._changed.wait()
            return None
        finally:
            self._unclaimed -= 1
            self._changed.set()


def _pause_for(call: _Call, result: Json) -> ToolResult | None:
    """The pause for an `input_required` result. None for any other, and for one that the SDK can answer itself."""
    requests = result.get("inputRequests") if result.get("resultType") == "input_required" else None
    match requests:
        case dict() if all(map(_is_form, requests.values())):
            asks = {key: _as_ask(call.by, request["params"]) for key, request in requests.items()}
        case _:
            return None
    forms = {key: digest(ask) for key, ask in asks.items()}
    if set(forms.values()) <= {reply["to"] for reply in call.replies}:
        return None
    continuation = {"forms": forms, "params": {key: result[key] for key in ("requestState",) if key in result}}
    return {"status": "ok", "content": PAUSED, "asks": list(asks.values()), "continuation": continuation}


def _is_form(request: object) -> bool:
    match request:
        case {"method": "elicitation/create", "params": {"message": str(), "requestedSchema": dict()}}:
            return True
    return False


def _as_ask(by: str, params: Json) -> Ask:
    """Reduces the server's form to the few keywords of JSON Schema that `core/answers.py` reads."""
    schema = params["requestedSchema"]
    properties, required = schema.get("properties"), schema.get("required")
    fields = {name: _as_field(each) for name, each in properties.items()} if isinstance(properties, dict) else {}
    required = [name for name in fields if isinstance(required, list) and name in required]
    return {
        "by": by,
        "text": params["message"],
        "schema": {"type": "object", "properties": fields, "required": required},
    }


def _as_field(schema: object) -> Json:
    if not isinstance(schema, dict):
        return {"type": "string"}
    kind = next((each for each in ("boolean", "integer", "number", "array") if each == schema.get("type")), "string")
    field: Json = {"type": kind} | {k: schema[k] for k, of in _KEPT_KEYWORDS.items() if isinstance(schema.get(k), of)}
    if schema.get("default") is not None:
        field["default"] = schema["default"]
    if kind == "array":
        return field | {"items": _as_field(schema.get("items"))}
    values, titles = schema.get("enum"), schema.get("enumNames")
    if isinstance(titled := schema.get("oneOf") or schema.get("anyOf"), list):
        choices = [each for each in titled if isinstance(each, dict) and "const" in each]
        values, titles = [each["const"] for each in choices], [each.get("title", each["const"]) for each in choices]
    if kind == "string" and isinstance(values, list) and values:
        field["enum"] = list(map(str, values))
        if isinstance(titles, list) and len(titles) == len(values):
            field["enumNames"] = list(map(str, titles))
    return field

"""Runs a tool call that may pause to ask the user something, as `ask_user` and MCP elicitation do.

Such a tool returns `asks` in place of a result. The pause and the answers are recorded, and the tool is then called
with them, to continue. So the turn can suspend in between, and another process can finish it.
"""

from __future__ import annotations

import asyncio
from typing import cast

from mas_runtime.core.answers import read_answer
from mas_runtime.core.effects import CancelledAfterWrite, InterruptedWriteError
from mas_runtime.core.events import ToolCallPause, ToolCallResume, WarningEvent
from mas_runtime.core.messages import Json, digest
from mas_runtime.core.tools import Ask, ToolResult, UserReply
from mas_runtime.kernel.approval import approve, make_question
from mas_runtime.kernel.turn import Scope

MAX_QUESTIONS_PER_CALL = 20


async def execute_tool(scope: Scope, effect_id: str, request: Json) -> ToolResult:
    """Has the executor make the call, or continue it if it is paused, and returns its final result.

    If a paused call cannot be continued, as after its server has restarted, it starts again with the answers given so
    far. A write does not: it raises InterruptedWriteError, so that a person decides.
    """
    log = scope.turn.log
    while True:
        given: Json = {}
        if pause := log.paused.get(effect_id):
            if len(log.replies.get(effect_id, ())) + len(pause["asks"]) > MAX_QUESTIONS_PER_CALL:
                cause = f"Error: the tool asked more than the limit of {MAX_QUESTIONS_PER_CALL} questions in one call."
                return {"status": "error", "content": cause, "no_reply": True}
            await _collect_replies(scope, effect_id, request, pause["asks"])
            given["continuation"] = pause["continuation"]
        if effect_id in log.replies:
            given["replies"] = list(log.replies[effect_id])
        result = await _execute(scope, effect_id, request | {"input": given} if given else request)
        if result.get("cannot_continue") and request["writes"]:
            cause = f"{request['name']} can no longer be continued: its server has restarted or stopped waiting."
            scope.emit(effect_id, WarningEvent(event="warning", message=f"{cause} A retry will use your answer."))
            raise InterruptedWriteError
        if _is_final(result):
            return result


async def _execute(scope: Scope, effect_id: str, request: Json) -> ToolResult:
    try:
        result = cast(ToolResult, await scope.execute("tool", effect_id, request))
    except CancelledAfterWrite as stop:
        if _is_final(result := cast(ToolResult, stop.result)):
            raise
        _record_pause(scope, effect_id, request, result)
        raise asyncio.CancelledError from None
    _record_pause(scope, effect_id, request, result)
    return result


def _is_final(result: ToolResult) -> bool:
    return "asks" not in result and "cannot_continue" not in result


def _record_pause(scope: Scope, effect_id: str, request: Json, result: ToolResult) -> None:
    if "asks" in result:
        asks, continuation = result["asks"], result.get("continuation", {})
        scope.emit(
            effect_id,
            ToolCallPause(event="tool_call_pause", tool=request["name"], asks=asks, continuation=continuation),
        )


async def _collect_replies(scope: Scope, effect_id: str, request: Json, asks: list[Ask]) -> None:
    """Asks each question, and records that the call goes on. From then on, a crash leaves a write in doubt again."""
    replies: list[UserReply] = []
    for number, ask in enumerate(asks, len(scope.turn.log.replies.get(effect_id, ())) + 1):
        shown = {"tool": request["name"], "args": request["arguments"]} | {k: v for k, v in ask.items() if k != "by"}
        question = make_question(scope, f"{effect_id}!question{number}", "question", ask["by"], "", shown)
        answer = await approve(scope, question, "question")
        if answer["decision"] == "deny":
            replies.append({"to": digest(ask), "declined": answer.get("reason", "")})
        else:
            replies.append({"to": digest(ask), "value": read_answer(question, answer["text"])})
    if scope.turn.halt:
        raise scope.turn.halt
    scope.emit(effect_id, ToolCallResume(event="tool_call_resume", tool=request["name"], replies=replies))

"""The one gate. Every model call and tool call is decided, recorded and handed to the executor here."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

from mas_runtime.core.effects import CancelledAfterWrite, EffectKind, InterruptedWriteError
from mas_runtime.core.errors import ContextOverflowError, MasError
from mas_runtime.core.events import Event
from mas_runtime.core.messages import Json, Message, assistant, digest, estimate_tokens, text_of
from mas_runtime.core.models import ModelRequest
from mas_runtime.core.tools import ToolResult
from mas_runtime.kernel import doubt, policy
from mas_runtime.kernel.approval import approve, question
from mas_runtime.kernel.budget import admit, check_budget, reserved, take_step, wait_for_room
from mas_runtime.kernel.context_window import fit
from mas_runtime.kernel.toolset import Call
from mas_runtime.kernel.turn import Scope

_OVERFLOW_RETRIES = 3
_CONSULTED = {"recall": "memory_recall", "remember": "memory_write", "provide": "context_provided"}
_SKIPPED = "This call was interrupted, and a person chose not to run it again. It may have taken effect."


async def call_model(
    scope: Scope,
    effect_id: str,
    request: ModelRequest,
    task: Message | None,
    event_fields: Json,
    *,
    streams_answer: bool,
) -> Event:
    """The `llm_call_end` event, as governance leaves it: with `rejected` when the reply may not be used."""
    take_step(scope, effect_id)
    ended = scope.turn.recorded("llm_call_end", effect_id)
    if ended is None or ended["status"] != "ok":
        ended = await _ask_model(scope, effect_id, request, task, event_fields, streams_answer)
    if not ended.get("held"):
        return ended
    review = scope.turn.recorded("review", effect_id)
    if review is None:
        refused = await policy.enforce(scope, effect_id, ("llm_output",), (), {"text": text_of(ended["message"])})
        verdict: Json = {"message": ended["message"]}
        if refused:
            verdict = {"message": assistant(refused.text)} if refused.skip else {"rejected": refused.text}
        review = scope.emit("review", effect_id, **verdict)
    return ended | review


async def _ask_model(
    scope: Scope, effect_id: str, request: ModelRequest, task: Message | None, event_fields: Json, streams_answer: bool
) -> Event:
    await wait_for_room(scope, "llm")
    check_budget(scope, effect_id, "llm")
    await policy.check_thresholds(scope, effect_id)
    await wait_for_room(scope, "llm")  # Again, since others may have started while a person was asked.
    admit(scope, effect_id, "llm")
    held = policy.watches(scope, "llm_output")
    model = scope.agent.endpoint.shown_name(request["model"])
    scope.emit(
        "llm_call_start", effect_id, model=model, messages=len(request["messages"]), dp_state=event_fields["dp_state"]
    )
    started = scope.turn.executor.now()
    try:
        with reserved(scope, request) as book:
            streams = streams_answer and not (held or scope.quiet)
            book(reply := await _fit_and_send(scope, effect_id, {**request, "speaks": streams}, task))
    except MasError as error:
        failure = {"status": "error", "error": str(error), "tokens": {"in": 0, "out": 0}}
        scope.emit("llm_call_end", effect_id, model=model, duration_ms=scope.milliseconds_since(started), **failure)
        raise
    fields = reply | event_fields | ({"held": True} if held else {})
    return scope.emit("llm_call_end", effect_id, status="ok", duration_ms=scope.milliseconds_since(started), **fields)


async def _fit_and_send(scope: Scope, effect_id: str, request: Json, task: Message | None) -> Json:
    whole, retries = request["messages"], 0
    while True:
        limits = [limit for limit in (request["token_limit"], scope.token_limit) if limit is not None]
        sent = fit(whole, min(limits), task) if limits else whole
        try:
            return await scope.execute("llm", effect_id, request | {"messages": sent})
        except ContextOverflowError:
            size = sum(map(estimate_tokens, sent))
            scope.token_limit, retries = size // 2, retries + 1
            if retries > _OVERFLOW_RETRIES or sum(map(estimate_tokens, fit(whole, size // 2, task))) >= size:
                raise
            scope.emit("warning", effect_id, message="The request was too long for the model; sending less of it.")


async def call_tool(
    scope: Scope, effect_id: str, call: Call, event_fields: Json, run: Callable[[], Awaitable[ToolResult]] | None = None
) -> Event:
    """The `tool_call_end` event, as governance leaves it. `run` stands in for the executor: delegation is ours."""
    ended = scope.turn.recorded("tool_call_end", effect_id) or await _run_tool(
        scope, effect_id, call, event_fields, run
    )
    if ended["status"] != "denied":
        for owner in scope.chain:
            owner.failure_streaks[call.name] = owner.failure_streaks[call.name] + 1 if ended["status"] == "error" else 0
    if ended["status"] == "error":
        policy.after_failure(scope, effect_id, call)
    if not ended.get("held"):
        return ended
    review = scope.turn.recorded("review", effect_id)
    if review is None:
        refused = await policy.after_call(scope, effect_id, call, ended)
        verdict = {"status": "denied", "result": refused.text} if refused else {"result": ended["result"]}
        review = scope.emit(
            "review", effect_id, tool=call.name, sources=[] if refused else ended.get("sources", []), **verdict
        )
    return ended | review


async def _run_tool(
    scope: Scope, effect_id: str, call: Call, event_fields: Json, run: Callable[[], Awaitable[ToolResult]] | None
) -> Event:
    # A delegation that was let in goes on. Judged again, it would answer for what its member has spent since.
    goes_on = run and "effect" in (scope.turn.recorded("tool_call_start", effect_id) or ())
    result = None if goes_on else await _reason_not_to_run(scope, effect_id, call)
    runs = result is None
    if runs:
        admit(scope, effect_id, "tool")
    # `effect` is there only if the call really starts: a write with a start and no end is in doubt.
    effect = {"effect": call.spec["effect"]} if runs and call.spec else {}
    opening: Json = {"tool": call.name, "args": call.arguments, "dp_state": event_fields["dp_state"], **effect}
    scope.emit("tool_call_start", effect_id, **opening)
    started, cancelled = scope.turn.executor.now(), False
    while result is None:
        request = {"name": call.name, "arguments": call.arguments, "writes": call.writes}
        try:
            result = await run() if run else cast(ToolResult, await scope.execute("tool", effect_id, request))
        except CancelledAfterWrite as stop:
            result, cancelled = cast(ToolResult, stop.result), True
        except InterruptedWriteError:
            scope.turn.starts[effect_id] += 1
            result = await _skipped_in_doubt(scope, effect_id, call)
            if runs := result is None:
                scope.emit("tool_call_start", effect_id, **opening)
    fields: Json = {key: value for key, value in result.items() if key != "content"} | event_fields
    if "sources" in result:
        fields["sources"] = [_numbered(scope, dict(source)) for source in result["sources"]]
    if call.writes and (result.get("timed_out") or result.get("no_reply")):
        fields["doubt"] = digest([call.name, call.arguments])
    if runs:
        fields |= {"ran": True, "held": True} if policy.reviews_result(scope, call) else {"ran": True}
    duration = scope.milliseconds_since(started)
    ended = scope.emit(
        "tool_call_end", effect_id, tool=call.name, result=result["content"], duration_ms=duration, **fields
    )
    if cancelled:
        raise asyncio.CancelledError
    return ended


async def run_context_effect(scope: Scope, effect_id: str, kind: EffectKind, request: Json) -> Event:
    """Memory and context providers. They cost no budget and need no approval, but are recorded like all else."""
    if recorded := scope.turn.recorded(_CONSULTED[kind], effect_id):
        return recorded
    started = scope.turn.executor.now()
    found = await scope.execute(kind, effect_id, request)
    named = {"provider": request["provider"]} if kind == "provide" else {}
    return scope.emit(_CONSULTED[kind], effect_id, duration_ms=scope.milliseconds_since(started), **named, **found)


async def _reason_not_to_run(scope: Scope, effect_id: str, call: Call) -> ToolResult | None:
    if scope.turn.halt:
        raise scope.turn.halt
    # First, so that a person hears of an interrupted write even if today's tool would refuse the call.
    if skipped := await _skipped_in_doubt(scope, effect_id, call):
        return skipped
    if call.fault:
        return {"status": "error", "content": f"Error: {call.fault}"}
    await wait_for_room(scope, "tool")
    check_budget(scope, effect_id, "tool")
    await policy.check_thresholds(scope, effect_id)
    refused = await policy.before_call(scope, effect_id, call)
    return {"status": "denied", "content": refused.text} if refused else None


async def _skipped_in_doubt(scope: Scope, effect_id: str, call: Call) -> ToolResult | None:
    """Asks about a call that was interrupted, if its tool was a write then or is one now."""
    turn, earlier = scope.turn, scope.turn.log.running.get(effect_id)
    attempts = turn.starts[effect_id] if call.writes or effect_id in turn.starts else 0
    if attempts or (earlier and call.writes):
        reason = "The run was interrupted while this call was under way, so it may have taken effect."
        shown = {"tool": earlier["tool"], "args": earlier["args"]} if earlier else call.shown
        asked = question(scope, doubt.question_id(effect_id, attempts), "interrupted_write", "resume", reason, **shown)
        if (await approve(scope, asked, "tool_input"))["decision"] == "skip":
            return {"status": "denied", "content": _SKIPPED}
    return None


def _numbered(scope: Scope, source: Json) -> Json:
    """A result that comes from a recording keeps its numbers, in whatever order results arrive this time."""
    numbers = scope.turn.source_numbers
    return source | {"n": numbers.setdefault(source["url"], source.get("n") or len(numbers) + 1)}

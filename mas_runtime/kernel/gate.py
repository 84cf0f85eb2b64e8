"""The gate: every model call and tool call is checked against the rules, recorded, and handed to the executor here.

On resume, a call that the journal already holds is returned from there and not made again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

from mas_runtime.core.effects import CancelledAfterWrite, InterruptedWriteError
from mas_runtime.core.errors import ContextOverflowError, MasError
from mas_runtime.core.events import (
    Citation,
    LlmCallEnd,
    LlmCallStart,
    Review,
    StepFields,
    ToolCallEnd,
    ToolCallStart,
    WarningEvent,
)
from mas_runtime.core.marks import Mark
from mas_runtime.core.messages import Json, Message, assistant, digest, estimate_tokens, text_of
from mas_runtime.core.models import ModelReply, ModelRequest
from mas_runtime.core.tools import Source, ToolResult, source_key, source_label
from mas_runtime.kernel import doubt, policy, untrusted
from mas_runtime.kernel.approval import approve, make_question
from mas_runtime.kernel.budget import (
    admit,
    check_budget,
    execute_within_user_budget,
    reserve_budget,
    take_step,
    wait_for_budget,
)
from mas_runtime.kernel.context_window import fit_messages
from mas_runtime.kernel.session import reviewed_result
from mas_runtime.kernel.tool_questions import execute_tool
from mas_runtime.kernel.toolset import Call
from mas_runtime.kernel.turn import Scope

KernelTool = Callable[[], Awaitable[ToolResult]]
"""Runs a tool that the kernel implements itself, such as a delegation, in place of the executor."""

_OVERFLOW_RETRIES = 3
_SKIPPED = "This call was interrupted, and a person chose not to run it again. It may have taken effect."


async def call_model(
    scope: Scope,
    effect_id: str,
    request: ModelRequest,
    step: StepFields,
    *,
    token_limit: int | None,
    turn_opening: Message | None,
    streams_answer: bool,
    mark: Mark = (),
) -> LlmCallEnd | policy.Denial:
    """Asks the model, and returns the reply as policies leave it, or the denial to send back to the model.

    A request over `token_limit` is shortened. `turn_opening` marks where this turn starts among its messages.
    """
    take_step(scope, effect_id)
    end = scope.turn.recorded(LlmCallEnd, effect_id)
    if end is None or end["status"] != "ok":
        needs_review = policy.has_policy(scope, "llm_output")
        streams = streams_answer and not (needs_review or scope.quiet)
        # The key `speaks` is stored in Temporal's histories.
        payload = {**request, "token_limit": token_limit, "speaks": streams}
        step = step | {"held": True} if needs_review else step
        end = await _ask_model(scope, effect_id, payload, turn_opening, step, mark)
    if not end.get("held"):
        return end
    review = scope.turn.recorded(Review, effect_id) or await _review_reply(scope, effect_id, end["message"])
    return policy.Denial(review["rejected"]) if "rejected" in review else end | {"message": review["message"]}


async def _ask_model(
    scope: Scope, effect_id: str, payload: Json, turn_opening: Message | None, step: StepFields, mark: Mark
) -> LlmCallEnd:
    await wait_for_budget(scope, "llm")
    check_budget(scope, effect_id, "llm")
    await policy.check_thresholds(scope, effect_id)
    await wait_for_budget(scope, "llm")  # Again, since other calls may have started while a person was asked.
    admit(scope, effect_id, "llm")
    model, size = scope.agent.endpoint.shown_name(payload["model"]), len(payload["messages"])
    start = LlmCallStart(event="llm_call_start", model=model, messages=size, dp_state=step["dp_state"])
    if mark:
        start["untrusted"] = list(mark)
    sent = _fitted(scope, payload, turn_opening)
    scope.emit(effect_id, start | {"request": _stored(scope, step, sent)})
    started = scope.turn.executor.now()
    try:
        with reserve_budget(scope, cast(ModelRequest, payload)) as charge:
            reply = await _send(scope, effect_id, payload, sent, turn_opening, step)
            charge(reply)
    except MasError as error:
        failed: LlmCallEnd = {
            "event": "llm_call_end",
            "model": model,
            "duration_ms": scope.milliseconds_since(started),
            "status": "error",
            "error": str(error),
            "tokens": {"in": 0, "out": 0},
        }
        scope.emit(effect_id, failed)
        raise
    duration = scope.milliseconds_since(started)
    end = cast(LlmCallEnd, {"event": "llm_call_end", "status": "ok", "duration_ms": duration, **reply, **step})
    return scope.emit(effect_id, end)


def _fitted(scope: Scope, payload: Json, turn_opening: Message | None) -> Json:
    limits = [limit for limit in (payload["token_limit"], scope.token_limit) if limit is not None]
    return payload | {"messages": fit_messages(payload["messages"], min(limits), turn_opening)} if limits else payload


def _stored(scope: Scope, step: StepFields, sent: Json) -> Json:
    return scope.turn.session.requests.compact(scope.agent.name, step["dp_state"]["phase"], sent)


async def _send(
    scope: Scope, effect_id: str, payload: Json, sent: Json, turn_opening: Message | None, step: StepFields
) -> ModelReply:
    """If the provider says that `sent` is too long, halves it and tries again."""
    retries = 0
    while True:
        try:
            return cast(ModelReply, await execute_within_user_budget(scope, effect_id, sent))
        except ContextOverflowError:
            size = sum(map(estimate_tokens, sent["messages"]))
            scope.token_limit, retries = size // 2, retries + 1
            sent = _fitted(scope, payload, turn_opening)
            if retries > _OVERFLOW_RETRIES or sum(map(estimate_tokens, sent["messages"])) >= size:
                raise
            warning = "The request was too long for the model; sending less of it."
            scope.emit(effect_id, WarningEvent(event="warning", message=warning, request=_stored(scope, step, sent)))


async def _review_reply(scope: Scope, effect_id: str, message: Message) -> Review:
    denial = await policy.enforce(scope, effect_id, ("llm_output",), policy.Subject(text=text_of(message)))
    if denial and not denial.replaces:
        return scope.emit(effect_id, Review(event="review", rejected=denial.text))
    return scope.emit(effect_id, Review(event="review", message=assistant(denial.text) if denial else message))


async def call_tool(
    scope: Scope, effect_id: str, call: Call, step: StepFields, kernel_tool: KernelTool | None = None
) -> ToolCallEnd:
    """Runs the tool if the rules allow it, and returns its result as policies and people leave it."""
    end = scope.turn.recorded(ToolCallEnd, effect_id) or await _run_tool(scope, effect_id, call, step, kernel_tool)
    if end["status"] != "denied":
        for owner in scope.chain:
            owner.failure_streaks[call.name] = owner.failure_streaks[call.name] + 1 if end["status"] == "error" else 0
    if end["status"] == "error":
        policy.after_failure(scope, effect_id, call)
    if not end.get("held"):
        return end
    review = scope.turn.recorded(Review, effect_id)
    if review is None:
        review = Review(event="review", tool=call.name, sources=end.get("sources", []), result=end["result"])
        if denial := await policy.after_call(scope, effect_id, call, end):
            review |= {"sources": [], "status": "denied", "result": denial.text}
        elif "untrusted" in end:
            review["untrusted"] = end["untrusted"]
        review = scope.emit(effect_id, review)
    return reviewed_result(end, review)


async def _run_tool(
    scope: Scope, effect_id: str, call: Call, step: StepFields, kernel_tool: KernelTool | None
) -> ToolCallEnd:
    # On resume, skip the checks for a delegation that already started: what its member has spent could now fail them.
    already_admitted = kernel_tool and "effect" in (scope.turn.recorded(ToolCallStart, effect_id) or ())
    result = None if already_admitted else await _reason_not_to_run(scope, effect_id, call)
    start = ToolCallStart(event="tool_call_start", tool=call.name, args=call.arguments, dp_state=step["dp_state"])
    if runs := result is None:
        admit(scope, effect_id, "tool")
        assert call.spec is not None
        start["effect"] = call.spec["effect"]
    scope.emit(effect_id, start)
    started, cancelled = scope.turn.executor.now(), False
    while result is None:
        request = {"name": call.name, "arguments": call.arguments, "writes": call.writes}
        request |= scope.result_options(call)
        request |= untrusted.for_memory(scope, call)
        try:
            result = await (kernel_tool() if kernel_tool else execute_tool(scope, effect_id, request))
        except CancelledAfterWrite as stop:
            result, cancelled = cast(ToolResult, stop.result), True
        except InterruptedWriteError:
            scope.turn.starts[effect_id] += 1
            result = await _ask_about_interrupted_write(scope, effect_id, call)
            if runs := result is None:
                scope.emit(effect_id, start)
    end = scope.emit(effect_id, _end_event(scope, effect_id, call, result, step, started, ran=runs))
    if cancelled:
        raise asyncio.CancelledError
    return end


def _end_event(
    scope: Scope, effect_id: str, call: Call, result: ToolResult, step: StepFields, started: float, *, ran: bool
) -> ToolCallEnd:
    head = {"event": "tool_call_end", "tool": call.name, "result": result["content"]}
    # All of a result's other fields go into the event, also those that only an executor knows of, such as `redo`.
    rest = {key: value for key, value in result.items() if key != "content"}
    end = cast(ToolCallEnd, {**head, "duration_ms": scope.milliseconds_since(started), **rest, **step})
    if "sources" in result:
        end["sources"] = [_numbered(scope, source) for source in result["sources"]]
        for source in end["sources"]:
            end["result"] = end["result"].replace(source_label(source), source_label(source, source["n"]))
    if call.writes and (result.get("timed_out") or result.get("no_reply")):
        end["doubt"] = digest([call.name, call.arguments])
    if ran:
        end["ran"] = True
        if scope.turn.keeps_marks and (
            mark := untrusted.mark_of_result(scope, effect_id, call, result.get("untrusted", ()))
        ):
            end["untrusted"] = mark
        if policy.reviews_result(scope, call):
            end["held"] = True
    return end


async def _reason_not_to_run(scope: Scope, effect_id: str, call: Call) -> ToolResult | None:
    """The result that the model gets in place of the tool's, or None if the call may run."""
    if scope.turn.halt:
        raise scope.turn.halt
    # This comes first, so that a person hears of an interrupted write even if today's tool would refuse the call.
    if skipped := await _ask_about_interrupted_write(scope, effect_id, call):
        return skipped
    if call.error:
        return {"status": "error", "content": f"Error: {call.error}"}
    await wait_for_budget(scope, "tool")
    check_budget(scope, effect_id, "tool")
    await policy.check_thresholds(scope, effect_id)
    denial = await policy.before_call(scope, effect_id, call)
    return {"status": "denied", "content": denial.text} if denial else None


async def _ask_about_interrupted_write(scope: Scope, effect_id: str, call: Call) -> ToolResult | None:
    """If this call was interrupted, and its tool was a write then or is one now, a person chooses retry or skip.

    Returns the result of a skipped call, and otherwise None.
    """
    turn, earlier = scope.turn, scope.turn.log.running.get(effect_id)
    attempts = turn.starts[effect_id] if call.writes or effect_id in turn.starts else 0
    if (attempts or (earlier and call.writes)) and effect_id not in turn.log.paused:
        reason = "The run was interrupted while this call was under way, so it may have taken effect."
        shown = (
            {"tool": earlier["tool"], "args": earlier["args"]}
            if earlier
            else {"tool": call.name, "args": call.arguments}
        )
        question = make_question(
            scope, doubt.question_id(effect_id, attempts), "interrupted_write", "resume", reason, shown
        )
        if (await approve(scope, question, "tool_input"))["decision"] == "skip":
            return {"status": "denied", "content": _SKIPPED}
    return None


def _numbered(scope: Scope, source: Source) -> Citation:
    """Gives a source its citation number. One from a recording keeps the number that it had there."""
    numbers, citation = scope.turn.source_numbers, cast(Citation, source)
    return citation | {"n": numbers.setdefault(source_key(source), citation.get("n") or len(numbers) + 1)}

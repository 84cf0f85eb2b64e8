"""Enforces the limits on a turn: calls, tokens, cost, time and `max_steps`."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, Literal

from mas_runtime.core.errors import StoppedError
from mas_runtime.core.messages import Json, estimate_tokens
from mas_runtime.core.models import ModelReply, ModelRequest
from mas_runtime.kernel.session import Usage
from mas_runtime.kernel.turn import Scope

_REMEDY = "Raise it in the manifest if the task needs more."
_ASSUMED_REPLY_TOKENS = 4096
_CALLS_AT_AN_UNKNOWN_PRICE = 4


class OutOfStepsError(StoppedError):
    """Raised at `max_steps` in a pattern that has a draft, which then becomes the answer."""


def check_budget(scope: Scope, effect_id: str, kind: Literal["llm", "tool"]) -> None:
    """Stops the turn if a budget is used up. Tokens and cost are known only after a call, which may pass the limit."""
    if scope.turn.halt:
        raise scope.turn.halt
    for owner in scope.chain:
        budget, spent = owner.agent.budget, owner.usage
        if kind == "llm":
            calls = ("max_llm_calls", budget.max_llm_calls, spent.llm_calls)
        else:
            calls = ("max_tool_calls", budget.max_tool_calls, spent.tool_calls)
        for name, limit, used in (
            calls,
            ("max_tokens", budget.max_tokens, spent.tokens),
            ("max_cost_usd", _cost_limit(owner), spent.cost_usd),
        ):
            if limit is not None and used is None:
                raise owner.stop(effect_id, f"budget.{name}", "a call had no known price.")
            if limit is not None and used is not None and used >= limit:
                raise owner.stop(
                    effect_id, f"budget.{name}", f"{plain_number(used)} of {plain_number(limit)} used. {_REMEDY}"
                )


async def wait_for_budget(scope: Scope, kind: Literal["llm", "tool"]) -> None:
    """Holds a model call back while those under way may use up a token or cost budget.

    Once a budget is used up, any call waits for them, so that the turn stops with its true total.
    """
    while not (scope.turn.halt or scope.turn.first_release) and any(
        _may_be_used_up(owner, kind) for owner in scope.chain
    ):
        scope.turn.model_call_ended.clear()
        await scope.turn.model_call_ended.wait()


@contextlib.contextmanager
def reserve_budget(scope: Scope, request: ModelRequest) -> Iterator[Callable[[ModelReply], None]]:
    """Sets aside what a model call may spend while it runs. Yields a function that charges for its reply."""
    turn, holds = scope.turn, []
    for owner in scope.chain:
        if owner.agent.budget.max_tokens is not None or _cost_limit(owner) is not None:
            holds.append((owner, _expected_usage(owner, request)))
            owner.in_flight.append(holds[-1][1])

    def charge(reply: ModelReply) -> None:
        for owner in scope.chain:
            owner.usage.add_reply(reply)
        tokens, model = reply["tokens"], request["model"]
        turn.longest_reply = max(turn.longest_reply, tokens["out"])
        if reply["cost_usd"] is not None and (total := tokens["in"] + tokens["out"]):
            turn.cost_per_token[model] = max(turn.cost_per_token.get(model, 0.0), reply["cost_usd"] / total)

    try:
        yield charge
    finally:
        for owner, expected in holds:
            owner.in_flight.remove(expected)
        turn.model_call_ended.set()


async def execute_within_user_budget(scope: Scope, effect_id: str, request: Json) -> Json:
    """Has the executor make a model call. Only it can read the ledger, so it is told whose `per_user` applies."""
    owners = [owner.key for owner in scope.chain if owner.agent.budget.per_user]
    try:
        return await scope.execute("llm", effect_id, request | {"per_user": owners} if owners else request)
    except StoppedError as error:
        raise scope.stop(effect_id, "budget.per_user", str(error)) from None


def expected_tokens(request: Mapping[str, Any], longest_reply: int = 0) -> tuple[int, int]:
    """The input and output tokens to set aside for a model call."""
    sent = sum(map(estimate_tokens, request["messages"])) + len(str(request["tools"])) // 3
    return sent, request["params"].get("max_tokens") or max(_ASSUMED_REPLY_TOKENS, longest_reply)


def _expected_usage(owner: Scope, request: ModelRequest) -> Usage:
    turn = owner.turn
    sent, reply = expected_tokens(request, turn.longest_reply)
    price = turn.cost_per_token.get(request["model"])
    cost = (_cost_limit(owner) or 0.0) / _CALLS_AT_AN_UNKNOWN_PRICE if price is None else price * (sent + reply)
    return Usage(tokens_in=sent, tokens_out=reply, cost_usd=cost)


def _may_be_used_up(owner: Scope, kind: Literal["llm", "tool"]) -> bool:
    if not owner.in_flight:
        return False
    counted = [owner.usage, *(owner.in_flight if kind == "llm" else ())]
    tokens, cost = sum(each.tokens for each in counted), sum(each.cost_usd or 0.0 for each in counted)
    limits = ((tokens, owner.agent.budget.max_tokens), (cost, _cost_limit(owner)))
    return any(limit is not None and used >= limit for used, limit in limits)


def _cost_limit(owner: Scope) -> float | None:
    """The lower of the agent's own limit and that of today's `require`."""
    own, required = owner.agent.budget.max_cost_usd, owner.turn.required.get(owner.key)
    if required is None or required["max_cost_usd"] is None:
        return own
    return required["max_cost_usd"] if own is None else min(own, required["max_cost_usd"])


def admit(scope: Scope, effect_id: str, kind: Literal["llm", "tool"]) -> None:
    """Checks the budget and counts the call. Counting at the start keeps parallel calls from passing a limit."""
    check_budget(scope, effect_id, kind)
    for owner in scope.chain:
        if kind == "llm":
            owner.usage.llm_calls += 1
        else:
            owner.usage.tool_calls += 1


def take_step(scope: Scope, effect_id: str) -> None:
    """Counts a model call against `max_steps`."""
    limit = scope.agent.pattern.max_steps
    if scope.steps >= limit + scope.extra_steps:
        if scope.draft and not scope.turn.halt:
            raise OutOfStepsError(
                f"{scope.agent.name} reached max_steps ({limit}), so its answer is the last draft. "
                "Raise design_pattern.params.max_steps to let it finish."
            )
        remedy = "Raise design_pattern.params.max_steps if the task needs more."
        raise scope.stop(effect_id, "max_steps", f"no answer after {limit} model calls. {remedy}")
    scope.steps += 1


def cumulative(scope: Scope) -> Json:
    """The figures that a policy's condition can read under `cumulative`."""
    spent = scope.usage
    return {
        "total_cost_usd": spent.cost_usd,
        "total_tokens": spent.tokens,
        "input_tokens": spent.tokens_in,
        "output_tokens": spent.tokens_out,
        "llm_calls": spent.llm_calls,
        "tool_calls": spent.tool_calls,
        "seconds": scope.seconds_worked(),
    }


@contextlib.asynccontextmanager
async def time_limit(scope: Scope) -> AsyncIterator[None]:
    """Enforces the agent's `max_seconds`, less the time that it worked before a resume."""
    limit = scope.agent.budget.max_seconds
    if limit is None:
        yield
        return
    left, reason = limit - scope.seconds_worked(), f"{plain_number(limit)} seconds have passed. {_REMEDY}"
    if left <= 0:
        raise scope.stop(scope.path, "budget.max_seconds", reason)
    timer = asyncio.timeout(left)
    try:
        async with timer:
            scope.turn.timers.append(timer)
            try:
                yield
            finally:
                scope.turn.timers.remove(timer)
    except TimeoutError:
        if not timer.expired():
            raise
        raise scope.stop(scope.path, "budget.max_seconds", reason) from None


@contextlib.contextmanager
def clock_stopped(scope: Scope) -> Iterator[None]:
    """Pauses every `max_seconds` timer while a person decides."""
    turn = scope.turn
    running = [(timer, when) for timer in turn.timers if not timer.expired() and (when := timer.when())]
    turn.waiting_since = stopped_at = turn.executor.now()
    for timer, _ in running:
        timer.reschedule(None)
    try:
        yield
    finally:
        waited = turn.executor.now() - stopped_at
        turn.seconds_waited, turn.waiting_since = turn.seconds_waited + waited, None
        for timer, when in running:
            if timer in turn.timers:
                timer.reschedule(when + waited)


def plain_number(number: float) -> str:
    return f"{number:.8f}".rstrip("0").rstrip(".")

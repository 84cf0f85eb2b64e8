"""ReAct: ask the model, run its tool calls, repeat until it answers. Other patterns act through the same loop."""

from __future__ import annotations

import itertools
from typing import Any

from mas_runtime.core.messages import Message, assistant, user
from mas_runtime.kernel.context import Context, Reply
from mas_runtime.patterns.prompting import tool_results
from mas_runtime.patterns.text_guards import TextGuards


async def react(ctx: Context, task: str, on_parse_error: str = "retry", stop_guard: bool = True) -> str:
    guards = TextGuards(ctx, on_parse_error, stop_guard)
    return (await act(ctx, ctx.conversation(task), guards=guards, phase="think", answer=True)).text


async def act(
    ctx: Context, messages: list[Message], *, guards: TextGuards | None = None, limit: int | None = None, **options: Any
) -> Reply:
    """The first reply that calls no tool. `messages` gains all that led to it. Move number `limit` gets no tools."""
    guards, start = guards or TextGuards(ctx), len(messages)
    for _ in range(limit - 1) if limit else itertools.count():
        reply = await next_move(ctx, messages, guards, **options)
        if not reply.calls:
            return reply
        messages += [reply.message, *await ctx.run_calls(reply)]
    return await conclude(ctx, messages, start, **options)


async def next_move(ctx: Context, messages: list[Message], guards: TextGuards, **options: Any) -> Reply:
    while True:
        reply = await ctx.llm(messages, tools=guards.allow_tools, **options)
        if not reply.text_protocol or not (objection := guards.objection(reply)):
            return reply
        messages += [assistant(reply.text), user(objection)] if reply.text.strip() else [user(objection)]


async def conclude(ctx: Context, messages: list[Message], start: int, **options: Any) -> Reply:
    """Answer from the results since `start`. They go as plain text: a model that sees its calls tends to make more."""
    results = tool_results(ctx, messages[start:])
    closing = [user(results + ctx.prompt("patterns-conclude"))] if results else []
    return await ctx.llm([*messages[:start], *closing], **options)


async def respond(ctx: Context, messages: list[Message], *, use_tools: bool, **options: Any) -> str:
    reply = await (act(ctx, messages, **options) if use_tools else ctx.llm(messages, **options))
    return reply.text

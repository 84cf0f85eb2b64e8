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
    """Runs the tool loop, and returns the first reply that calls no tool. Calls and results are added to `messages`.

    With `limit`, the model call of that number is offered no tools, and so has to answer.
    """
    guards, start = guards or TextGuards(ctx), len(messages)
    for _ in range(limit - 1) if limit else itertools.count():
        reply = await next_move(ctx, messages, guards, **options)
        if not reply.calls:
            return reply
        messages += [reply.message, *await ctx.run_calls(reply)]
    return await conclude(ctx, messages, start, **options)


async def next_move(ctx: Context, messages: list[Message], guards: TextGuards, **options: Any) -> Reply:
    """The model's next tool calls or its answer. Text-protocol replies that the guards reject are asked for again."""
    while True:
        reply = await ctx.llm(messages, tools=guards.allow_tools, **options)
        if not reply.text_protocol or not (correction := guards.correction(reply)):
            return reply
        messages += [assistant(reply.text), user(correction)] if reply.text.strip() else [user(correction)]


async def conclude(ctx: Context, messages: list[Message], start: int, **options: Any) -> Reply:
    """Asks for an answer from the tool results in `messages[start:]`.

    The results are sent as plain text, since a model that sees its own calls tends to make more.
    """
    results = tool_results(ctx, messages[start:])
    closing = [user(results + ctx.prompt("patterns-conclude"))] if results else []
    return await ctx.llm([*messages[:start], *closing], **options)


async def respond(ctx: Context, messages: list[Message], *, use_tools: bool, **options: Any) -> str:
    """The text of one reply, or with `use_tools` of the reply that ends the tool loop."""
    reply = await (act(ctx, messages, **options) if use_tools else ctx.llm(messages, **options))
    return reply.text

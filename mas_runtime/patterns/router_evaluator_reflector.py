"""A router makes one move at a time, an evaluator judges each, and a reflector changes course when it is stuck."""

from __future__ import annotations

from functools import partial

from mas_runtime.core.messages import Message, assistant, user
from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import parse_list
from mas_runtime.patterns.prompting import (
    ask_and_parse,
    ask_for_verdict,
    numbered,
    tool_names,
    tool_results,
    with_prompt,
)
from mas_runtime.patterns.react import conclude, next_move
from mas_runtime.patterns.text_guards import TextGuards

_PROMPT = "router-evaluator-reflector-"


async def router_evaluator_reflector(
    ctx: Context, task: str, plan: bool = False, max_iterations: int = 8, max_reflections: int = 2
) -> str:
    messages = await _planned(ctx, task, max_iterations) if plan else ctx.conversation(task)
    start, guards, reflections = len(messages), TextGuards(ctx), 0
    for number in range(1, max_iterations + 1):
        move = await next_move(ctx, messages, guards, phase="router")
        messages += [move.message, *await ctx.run_calls(move)] if move.calls else [assistant(move.text or "-")]
        ctx.fall_back_on("" if move.calls else move.text)
        progress = {"evidence": tool_results(ctx, messages[start:]), "answer": "-" if move.calls else move.text}
        question = with_prompt(ctx, _PROMPT + "evaluate", task, **progress)
        verdict, _ = await ask_for_verdict(ctx, question, ("DONE", "CONTINUE", "STUCK"), phase="evaluator")
        ctx.note("evaluator", verdict=verdict)
        if verdict == "CONTINUE" and move.calls:
            continue
        if verdict == "DONE" or reflections == max_reflections or number == max_iterations:
            break
        reflections += 1
        question = with_prompt(ctx, _PROMPT + "reflect", task, tools=tool_names(ctx), **progress)
        advice = await ctx.llm(question, phase="reflector")
        messages.append(user(ctx.prompt(_PROMPT + "retry", task=task, advice=advice.text)))
    if not move.calls:
        return move.text
    return (await conclude(ctx, messages, start, phase="answer", answer=True)).text


async def _planned(ctx: Context, task: str, most: int) -> list[Message]:
    question = with_prompt(ctx, _PROMPT + "plan", task, most=most, tools=tool_names(ctx))
    steps = await ask_and_parse(ctx, "plan", question, partial(parse_list, most=most), phase="planner")
    ctx.note("planner", steps=steps)
    return with_prompt(ctx, _PROMPT + "follow", task, plan=numbered(steps))

"""Write a plan, carry out its steps in order, and answer from their results."""

from __future__ import annotations

from functools import partial

from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import parse_list
from mas_runtime.patterns.prompting import ask_and_parse, tool_names, with_prompt
from mas_runtime.patterns.react import act
from mas_runtime.patterns.workers import numbered_results


async def plan_execute(ctx: Context, task: str, max_plan_steps: int = 6, max_iterations: int = 4) -> str:
    question = with_prompt(ctx, "plan-execute-plan", task, most=max_plan_steps, tools=tool_names(ctx))
    steps = await ask_and_parse(ctx, "plan", question, partial(parse_list, most=max_plan_steps), phase="plan")
    ctx.note("plan", steps=steps)
    results: list[str] = []
    for step in steps:
        messages = with_prompt(
            ctx, "plan-execute-step", task, step=step, results=numbered_results(steps, results) or "-"
        )
        results.append((await act(ctx, messages, limit=max_iterations, phase="execute")).text)
    messages = with_prompt(ctx, "plan-execute-answer", task, results=numbered_results(steps, results))
    return (await ctx.llm(messages, phase="answer", answer=True)).text

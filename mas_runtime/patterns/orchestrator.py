"""Split the task, give each part to a worker, and join their answers."""

from __future__ import annotations

from functools import partial

from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import parse_list
from mas_runtime.patterns.prompting import ask_and_parse, tool_names, with_prompt
from mas_runtime.patterns.workers import numbered_results, run_workers


async def orchestrator(
    ctx: Context, task: str, max_subtasks: int = 6, max_workers: int = 4, max_iterations: int = 5
) -> str:
    question = with_prompt(ctx, "orchestrator-plan", task, most=max_subtasks, tools=tool_names(ctx))
    listed = await ask_and_parse(
        ctx, "list of subtasks", question, partial(parse_list, most=max_subtasks), phase="plan"
    )
    subtasks = list(dict.fromkeys(listed))
    ctx.note("plan", subtasks=subtasks)
    conversations = [with_prompt(ctx, "orchestrator-worker", task, subtask=subtask) for subtask in subtasks]
    results = await run_workers(ctx, conversations, phase="worker", at_once=max_workers, max_iterations=max_iterations)
    messages = with_prompt(ctx, "orchestrator-answer", task, results=numbered_results(subtasks, results))
    return (await ctx.llm(messages, phase="answer", answer=True)).text

"""Split the task, give each part to a worker, and join their answers."""

from __future__ import annotations

from functools import partial

from mas_runtime.kernel.context import Context
from mas_runtime.patterns.parsing import read_list
from mas_runtime.patterns.prompting import ask_for, posed, tool_names
from mas_runtime.patterns.workers import paired, run_workers


async def orchestrator(
    ctx: Context, task: str, max_subtasks: int = 6, max_workers: int = 4, max_iterations: int = 5
) -> str:
    asking = posed(ctx, "orchestrator-plan", task, most=max_subtasks, tools=tool_names(ctx))
    listed = await ask_for(ctx, "list of subtasks", asking, partial(read_list, most=max_subtasks), phase="plan")
    subtasks = list(dict.fromkeys(listed))
    ctx.note("plan", subtasks=subtasks)
    briefs = [posed(ctx, "orchestrator-worker", task, subtask=subtask) for subtask in subtasks]
    results = await run_workers(ctx, briefs, phase="worker", at_once=max_workers, max_iterations=max_iterations)
    messages = posed(ctx, "orchestrator-answer", task, results=paired(subtasks, results))
    return (await ctx.llm(messages, phase="answer", answer=True)).text
